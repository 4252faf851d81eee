"""AdvDM (Liang et al. 2023, arXiv:2302.04578): make the images hard for the base model to denoise.

Maximizes the denoising loss D from a random start, differentiating through the UNet and the VAE encoder. The `full`
preset's 100 steps of 1 level are the study's, which ran Diff-Protect's implementation.

Departure, which the `paper` preset undoes: that code optimizes within budget − 1 and truncates to 8 bits.
"""

from torch import Tensor

from cloakbench.protections.ascent import Ascent, Objective, ascend, random_start
from cloakbench.protections.losses import denoising_loss
from cloakbench.protections.task import Task


class Settings(Ascent):
    pass


def objective(task: Task, settings: Settings) -> Objective:
    D = denoising_loss(task, task.prompts.attack_prompt)
    return lambda x, draws: D(task.model.encode(x), draws)


def protect(task: Task, settings: Settings) -> Tensor:
    return ascend(task, objective(task, settings), random_start(task), settings)
