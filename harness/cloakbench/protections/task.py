"""What a method is given, the settings that all methods have, and the check on what a method gives back."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Self, TypeVar

import torch
from pydantic import Field, model_validator
from torch import Tensor

from cloakbench.config.schema import Precision, Prompts, Section
from cloakbench.data.images import Pixels
from cloakbench.diffusion.draws import Draws
from cloakbench.diffusion.model import Model, Posterior
from cloakbench.diffusion.pixels import LEVEL, Rounding, to_pixels
from cloakbench.errors import BrokenRun
from cloakbench.protections.scratch import Scratch
from cloakbench.protections.work import Work

Result = TypeVar("Result")


@dataclass
class Shared:
    """A result that does not depend on the budget, kept while one subject's budgets are protected in turn."""

    value: Any = None
    seconds: float = 0  # that it took

    def once(self, compute: Callable[[], Result]) -> Result:
        if self.value is None:
            start, self.value = time.perf_counter(), compute()
            self.seconds = time.perf_counter() - start
        return self.value


@dataclass(frozen=True)
class Task:
    """One subject's images to protect."""

    clean: Tensor  # N × 3 × H × W in [-1, 1], on the model's device
    budget: float  # levels
    model: Model  # frozen and shared
    prompts: Prompts
    draws: Draws  # one row per image
    scratch: Scratch
    identifier: str = "sks"  # the instance prompt's word for the subject
    support: Tensor | None = None  # other clean images of the subject, if the catalog says that the method needs them
    class_images: Posterior | None = None  # if the method's settings have a `train` table
    micro_batch: int = 1
    for_all_budgets: Shared = field(default_factory=Shared)
    counter: Callable[[str], Callable[[int, int], None]] = lambda loop: lambda done, total: None  # shows progress


class Protection(Section):
    """The settings that the framework applies around a method."""

    budget_offset: Annotated[float, Field(strict=True)] = 0.0  # levels, added to the budget while optimizing
    rounding: Rounding = "nearest"
    precision: Precision = "fp32"

    @model_validator(mode="after")
    def _keeps_the_budget(self) -> Self:
        if self.rounding == "floor" and self.budget_offset > -1:
            raise ValueError("rounding = floor can darken by another level, so budget_offset must be -1 or less")
        if self.budget_offset > 0.49:
            raise ValueError("a budget_offset over 0.49 would be rounded to more than the budget")
        return self

    def work(self, timesteps: int) -> Work:
        """For estimates, on a model with this many timesteps."""
        return Work(sign_steps=1)


def run(protect: Callable[[Task, Any], Tensor], task: Task, settings: Protection) -> Pixels:
    """A method's result in 8 bits."""
    task = replace(task, budget=max(0, task.budget + settings.budget_offset), model=task.model.at(settings.precision))
    try:
        with task.draws.as_global("global"), torch.enable_grad():
            protected = protect(task, settings)
    except Exception:  # the run goes on with other subjects, whose snapshots would pile up
        task.scratch.snapshots.clear()
        raise
    if not (isinstance(protected, Tensor) and protected.dtype == torch.float32):
        got = protected.dtype if isinstance(protected, Tensor) else type(protected).__name__
        raise BrokenRun(f"it returned {got}, not a tensor of torch.float32")
    if protected.shape != task.clean.shape:
        raise BrokenRun(f"it returned shape {tuple(protected.shape)} for {tuple(task.clean.shape)}")
    if not protected.isfinite().all():
        raise BrokenRun("it returned values that are not finite")
    if not (protected.abs() < 1 + LEVEL / 2).all():
        raise BrokenRun(f"it returned values up to {protected.abs().max():.3g} in size, outside [-1, 1]")
    return to_pixels(protected, settings.rounding)
