"""What a method is given, and the check on what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from cloakbench.data.images import Pixels
from cloakbench.diffusion.draws import Draws
from cloakbench.diffusion.model import Model
from cloakbench.diffusion.pixels import LEVEL, to_pixels
from cloakbench.errors import BrokenRun


@dataclass(frozen=True)
class Task:
    """One subject's images to protect."""

    clean: Tensor  # N × 3 × H × W in [-1, 1], on the model's device
    budget: int  # levels
    model: Model  # frozen and shared
    prompt: str
    draws: Draws  # one row per image
    micro_batch: int = 1
    on_step: Callable[[int, int], None] = lambda done, total: None


def quantize(task: Task, protected: Tensor) -> Pixels:
    if protected.shape != task.clean.shape:
        raise BrokenRun(f"the method returned shape {tuple(protected.shape)} for {tuple(task.clean.shape)}")
    if not (protected.abs() < 1 + LEVEL / 2).all():
        raise BrokenRun("the method returned values that are not finite, or outside [-1, 1]")
    return to_pixels(protected)
