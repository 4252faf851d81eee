"""SDS (Xue et al. 2024, arXiv:2311.12832): AdvDM's gradient without the UNet's Jacobian, by score distillation.

Maximizes λ·S − w·T from the clean image, where S is the squared error of the predicted noise and T the squared distance
from a target pattern's latent. No backward pass reaches the UNet.

    λ = −1, w = 0    SDS(−), the default of the reference code and of the `full` preset: it lowers the denoising loss
    λ = +1, w = 0    SDS(+), which approximates AdvDM
    λ = −5, w = 1    the reference code's SDST
    λ = +1, w = 1    what the study ran as "SDS", and the `paper` preset

Departure: the target is our own drawing.
"""

from typing import Annotated

from pydantic import Field
from torch import Tensor

from cloakbench.config.schema import NonNegative, Positive
from cloakbench.diffusion.draws import Draws
from cloakbench.protections.ascent import Ascent, Objective, ascend
from cloakbench.protections.losses import score_loss, texture_loss
from cloakbench.protections.task import Task


class Settings(Ascent):
    score_weight: Annotated[float, Field(strict=True)]
    texture_weight: NonNegative
    target_zoom: Positive


def objective(task: Task, settings: Settings) -> Objective:
    S, T = score_loss(task, task.prompts.attack_prompt), texture_loss(task, settings.target_zoom)

    def weighted(x: Tensor, draws: Draws) -> Tensor:
        posterior = task.model.encode(x)
        return settings.score_weight * S(posterior, draws) - settings.texture_weight * T(posterior, draws)

    return weighted


def protect(task: Task, settings: Settings) -> Tensor:
    return ascend(task, objective(task, settings), task.clean, settings)
