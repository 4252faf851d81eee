"""PhotoGuard's encoder attack (Salman et al. 2023, arXiv:2302.06588), as the study ran it: Mist without D.

Minimizes T, the squared distance from a target pattern's latent, from a random start. Only the VAE encoder is used, so
the prompt has no effect. The `full` preset's 100 steps of 1 level are the study's, which ran Diff-Protect's
implementation.

Departures: PhotoGuard's own notebook pulls the posterior mean towards zero, in 1,000 shrinking steps. Against the
study, the target is our own drawing, and the budget is handled as in Mist.
"""

from torch import Tensor

from cloakbench.config.schema import Positive
from cloakbench.protections.ascent import Ascent, Objective, ascend, random_start
from cloakbench.protections.losses import texture_loss
from cloakbench.protections.task import Task


class Settings(Ascent):
    target_zoom: Positive


def objective(task: Task, settings: Settings) -> Objective:
    T = texture_loss(task, settings.target_zoom)
    return lambda x, draws: -T(task.model.encode(x), draws)


def protect(task: Task, settings: Settings) -> Tensor:
    return ascend(task, objective(task, settings), random_start(task), settings)
