"""Noticing values that are not finite, without making the host wait for the device at every step."""

import torch
from torch import Tensor

from cloakbench.errors import BrokenRun

LOOK_EVERY = 100  # values


class FiniteCheck:
    """Fails soon after a bad value was added, and at the latest when its block ends."""

    def __init__(self, problem: str) -> None:
        self._problem = problem
        self._waiting: list[Tensor] = []

    def add(self, value: Tensor) -> None:
        self._waiting.append(value.detach().float().sum())
        if len(self._waiting) >= LOOK_EVERY:
            self.look()

    def look(self) -> None:
        waiting, self._waiting = self._waiting, []
        if waiting and not torch.stack(waiting).isfinite().all():
            raise BrokenRun(self._problem)

    def __enter__(self) -> "FiniteCheck":
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is None:
            self.look()
