"""Mist (Liang and Wu 2023, arXiv:2305.12683), fused mode: AdvDM's loss and PhotoGuard's together.

Maximizes w·D − T from a random start, where D is the denoising loss and T the squared distance from a target pattern's
latent. D is a mean and T a sum, so w grows with the latent: the `full` preset's weight per element gives the reference
code's w = 10⁴ at 512 px. Its 100 steps of 1 level are the study's.

Departures: the target is our own drawing. Except under `paper`, the whole budget is used with rounding, instead of
budget − 1 with truncation. T is squared, as in the reference code.
"""

from torch import Tensor

from cloakbench.config.schema import NonNegative, Positive
from cloakbench.diffusion.draws import Draws
from cloakbench.protections.ascent import Ascent, Objective, ascend, random_start
from cloakbench.protections.losses import denoising_loss, texture_loss
from cloakbench.protections.task import Task


class Settings(Ascent):
    target_zoom: Positive
    denoising_weight: NonNegative  # per latent element


def objective(task: Task, settings: Settings) -> Objective:
    D, T = denoising_loss(task, task.prompts.attack_prompt), texture_loss(task, settings.target_zoom)

    def fused(x: Tensor, draws: Draws) -> Tensor:
        posterior = task.model.encode(x)
        w = settings.denoising_weight * posterior.mean[0].numel()
        return w * D(posterior, draws) - T(posterior, draws)

    return fused


def protect(task: Task, settings: Settings) -> Tensor:
    return ascend(task, objective(task, settings), random_start(task), settings)
