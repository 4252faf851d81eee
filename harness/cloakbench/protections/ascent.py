"""The projected sign-gradient loop under every method."""

from collections.abc import Callable

import torch
from torch import Tensor

from cloakbench.config.schema import Positive, Section, Steps
from cloakbench.diffusion.draws import Draws
from cloakbench.diffusion.pixels import LEVEL, batches
from cloakbench.errors import BrokenRun
from cloakbench.protections.task import Task

# Images and their draws in, one value per image out.
Objective = Callable[[Tensor, Draws], Tensor]


class Ascent(Section):
    steps: Steps
    step_levels: Positive


def ascend(task: Task, objective: Objective, x: Tensor, settings: Ascent) -> Tensor:
    """Raise the objective from `x` by sign steps within the budget. Returns the last iterate, not the best."""
    for step in range(settings.steps):
        x = project(task, x + settings.step_levels * LEVEL * gradient(task, objective, x).sign())
        task.on_step(step + 1, settings.steps)
    return x


def random_start(task: Task) -> Tensor:
    return project(task, task.clean + task.budget * LEVEL * task.draws.uniform("start", task.clean))


def project(task: Task, x: Tensor) -> Tensor:
    radius = task.budget * LEVEL
    return x.clamp(task.clean - radius, task.clean + radius).clamp(-1, 1)


@torch.enable_grad()
def gradient(task: Task, objective: Objective, x: Tensor) -> Tensor:
    parts = []
    for rows in batches(len(x), task.micro_batch):
        images = x[rows].detach().requires_grad_()
        # A sum, so that an image's gradient does not depend on how many share its batch.
        value = objective(images, task.draws[rows]).sum()
        (part,) = torch.autograd.grad(value, images)
        if not (value.isfinite() & part.isfinite().all()):
            raise BrokenRun("the attack's loss or gradient is not finite")
        parts.append(part)
    return torch.cat(parts)
