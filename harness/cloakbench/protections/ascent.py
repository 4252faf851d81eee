"""The projected sign-gradient loop under every method."""

from collections.abc import Callable

import torch
from torch import Tensor

from cloakbench.config.schema import Positive, Precision, Steps
from cloakbench.diffusion.draws import Draws
from cloakbench.diffusion.finite import FiniteCheck
from cloakbench.diffusion.pixels import LEVEL, batches
from cloakbench.protections.task import Protection, Task
from cloakbench.protections.work import Work

NOT_FINITE = "the attack's loss or gradient is not finite"

# Images and their draws in, one value per image out.
Objective = Callable[[Tensor, Draws], Tensor]


class Ascent(Protection):
    steps: Steps
    step_levels: Positive

    def work(self, timesteps: int) -> Work:
        return Work(self.steps)


def ascend(task: Task, objective: Objective, x: Tensor, settings: Ascent) -> Tensor:
    """Raise the objective from `x` by sign steps within the budget. Returns the last iterate, not the best."""
    count = task.counter("step")
    with FiniteCheck(NOT_FINITE) as check:
        for step in range(settings.steps):
            x = sign_step(task, objective, x, settings.step_levels)
            check.add(x)
            count(step + 1, settings.steps)
    return x


def sign_step(task: Task, objective: Objective, x: Tensor, levels: float) -> Tensor:
    return step_along(task, x, gradient(task, objective, x), levels)


def step_along(task: Task, x: Tensor, g: Tensor, levels: float | Tensor) -> Tensor:
    """A gradient that is not finite gives NaN, so that it is noticed: torch's sign of NaN is 0."""
    return project(task, x + levels * LEVEL * (g.sign() + 0 * g))


def random_start(task: Task) -> Tensor:
    return project(task, task.clean + task.budget * LEVEL * task.draws.uniform("start", task.clean))


def project(task: Task, x: Tensor) -> Tensor:
    radius = task.budget * LEVEL
    return x.clamp(task.clean - radius, task.clean + radius).clamp(-1, 1)


@torch.enable_grad()
def gradient(task: Task, objective: Objective, x: Tensor) -> Tensor:
    """NaN wherever the objective itself is not finite."""
    parts = []
    for rows in batches(len(x), task.micro_batch):
        images = x[rows].detach().requires_grad_()
        # A sum, so that an image's gradient does not depend on how many share its batch.
        value = objective(images, task.draws[rows]).sum()
        parts.append(differentiate(value, images, task.model.precision, len(x)) + 0 * value.detach())
    return torch.cat(parts)


def differentiate(value: Tensor, images: Tensor, precision: Precision, batch: int, *, again: bool = False) -> Tensor:
    """In fp16 small gradients vanish, so it matters at what scale they are taken."""
    if precision == "fp16":  # the largest loss scale that does not overflow
        for scale in (2**14, 2**7, 1):
            (part,) = torch.autograd.grad(scale * value, images, retain_graph=True)
            if part.isfinite().all():
                break
        return part / scale
    if precision == "pure-fp16":  # as in MetaCloak's code: of the batch's mean loss, per level, unscaled
        (part,) = torch.autograd.grad(value / batch, images, retain_graph=again)
        return (part * LEVEL).half().float() * batch / LEVEL
    return torch.autograd.grad(value, images, retain_graph=again)[0]
