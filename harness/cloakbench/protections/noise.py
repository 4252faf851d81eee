"""The control that a protection has to beat: every value moves up or down by the whole budget, at random."""

from torch import Tensor

from cloakbench.protections.ascent import Ascent, Objective, ascend
from cloakbench.protections.task import Protection, Task


class Settings(Protection):
    pass


def objective(task: Task, settings: Settings) -> Objective:
    """Its gradient is a random direction."""
    return lambda x, draws: (x * draws.normal("direction", x)).sum(dim=(1, 2, 3))


def protect(task: Task, settings: Settings) -> Tensor:
    return ascend(task, objective(task, settings), task.clean, Ascent(steps=1, step_levels=task.budget))
