"""What turns gradients into updates."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from torch import Tensor

from cloakbench.config.schema import Optimizing, Precision
from cloakbench.diffusion.model import Model

MOST_JOINED = 200_000_000  # values; joining holds them twice for a moment


class Learned(NamedTuple):
    """The weights that training changes."""

    unet: list[Any]  # at the rate `lr`
    text: list[Any]  # at `text_lr`


class Optimizer:
    """AdamW with its schedule, clipping and loss scale. The weights learn within its block, and are frozen after it."""

    def __init__(self, model: Model, learned: Learned, settings: Optimizing) -> None:
        self._weights = [*learned.unet, *learned.text]
        # On a CPU, fused AdamW takes one tensor at a time, and copies a channels-last one to and fro.
        small = sum(weight.numel() for weight in self._weights) < MOST_JOINED
        self._joined = small and model.device.type == "cpu" and settings.optimizer == "adamw"
        for weight in self._weights:
            weight.requires_grad_()
        unet, text = ([_join(group)] if self._joined and group else group for group in learned)
        self._stepped, self._adamw = [*unet, *text], make_adamw(unet, text, settings)
        self._max_norm = settings.max_grad_norm or math.inf
        self._schedule = torch.optim.lr_scheduler.LambdaLR(self._adamw, lambda step: rate_share(step, settings))
        self._accelerator = make_accelerator(model.device.type, model.precision)
        self._optimizer = self._accelerator.prepare(self._adamw)

    def backward(self, loss: Tensor) -> None:
        self._accelerator.backward(loss)

    def step(self) -> Tensor:
        """Returns the gradient's norm."""
        norm = self._accelerator.clip_grad_norm_(self._stepped, self._max_norm)
        # fp16's loss scale is meant to overflow now and then: the step is skipped and the scale lowered.
        if (scaler := self._accelerator.scaler) is not None and scaler.get_scale() > 1:
            norm = norm.nan_to_num(0, 0, 0)
        self._optimizer.step()
        self._optimizer.zero_grad(set_to_none=not self._joined)
        if not self._optimizer.step_was_skipped:
            self._schedule.step()
        return norm

    def __enter__(self) -> "Optimizer":
        return self

    def __exit__(self, *_: object) -> None:
        # Under fp16 the optimizer is in a reference cycle, and would hold gigabytes until the next garbage collection.
        self._adamw.state.clear()
        self._adamw.param_groups.clear()
        for weight in self._weights:
            weight.requires_grad_(False).grad = None


def _join(weights: list[Tensor]) -> Tensor:
    """One tensor, of which the weights become views; and likewise their gradients."""
    whole = weights[0].new_empty(sum(weight.numel() for weight in weights))
    whole.grad, start = torch.zeros_like(whole), 0
    for weight in weights:
        place = weight.shape, weight.stride(), start
        weight.data, weight.grad = whole.as_strided(*place).copy_(weight.detach()), whole.grad.as_strided(*place)
        start += weight.numel()
    return whole.requires_grad_()


def make_adamw(unet: Iterable[Tensor], text: Iterable[Tensor], settings: Optimizing) -> torch.optim.Optimizer:
    groups: list[dict[str, Any]] = [{"params": list(unet)}, {"params": list(text), "lr": settings.text_lr}]
    if settings.optimizer == "adamw8bit":
        from bitsandbytes.optim import AdamW8bit

        return AdamW8bit(groups, lr=settings.lr, weight_decay=settings.weight_decay)
    return torch.optim.AdamW(groups, lr=settings.lr, weight_decay=settings.weight_decay, fused=True)


def rate_share(step: int, settings: Optimizing) -> float:
    """1, then falling linearly towards 0 over the last `decay_share` of the steps."""
    return min(1.0, (settings.steps - step) / max(1.0, settings.decay_share * settings.steps))


def make_accelerator(device_type: str, precision: Precision) -> Accelerator:
    # accelerate keeps one precision and device per process unless it is reset.
    AcceleratorState._reset_state(reset_partial_state=True)
    accelerator = Accelerator(
        cpu=device_type == "cpu",
        mixed_precision=precision if precision in ("bf16", "fp16") else "no",
        device_placement=False,
    )
    if precision == "fp16" and device_type == "cpu":  # accelerate scales the loss on every other device
        accelerator.scaler, accelerator.native_amp = torch.amp.GradScaler("cpu"), True
    return accelerator
