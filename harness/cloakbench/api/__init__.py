"""All that a protection, a metric or a purifier of your own needs. `docs/adding-a-method.md` explains it."""

from cloakbench.api.decorators import metric, protection, purifier
from cloakbench.config.schema import Count, NonNegative, Optimizing, Positive, Section, Share, Steps
from cloakbench.data.images import Pixels
from cloakbench.diffusion.attention import cross_attention, token_positions
from cloakbench.diffusion.draws import Draws
from cloakbench.diffusion.model import Model, Noised, Posterior, Timesteps, mean_square
from cloakbench.diffusion.pixels import LEVEL, batches, to_pixels, to_tensor
from cloakbench.personalize.adapters import ATTENTION, GEGLU, add_lora, keys_and_values
from cloakbench.personalize.optimizer import Learned, Optimizer
from cloakbench.protections.ascent import (
    Ascent,
    Objective,
    ascend,
    gradient,
    project,
    random_start,
    sign_step,
    step_along,
)
from cloakbench.protections.aspl import Settings as Alternating
from cloakbench.protections.aspl import alternate
from cloakbench.protections.losses import Loss, denoising_loss, score_loss, target_posterior, texture_loss
from cloakbench.protections.surrogate import Surrogate, WithSurrogate
from cloakbench.protections.task import Protection, Task
from cloakbench.protections.timesteps import Search, search_timesteps
from cloakbench.protections.transform import random_blur_and_flip
from cloakbench.protections.work import Work
from cloakbench.purifiers.job import Job

__all__ = [
    "ATTENTION",
    "GEGLU",
    "LEVEL",
    "Alternating",
    "Ascent",
    "Count",
    "Draws",
    "Job",
    "Learned",
    "Loss",
    "Model",
    "Noised",
    "NonNegative",
    "Objective",
    "Optimizer",
    "Optimizing",
    "Pixels",
    "Positive",
    "Posterior",
    "Protection",
    "Search",
    "Section",
    "Share",
    "Steps",
    "Surrogate",
    "Task",
    "Timesteps",
    "WithSurrogate",
    "Work",
    "add_lora",
    "alternate",
    "ascend",
    "batches",
    "cross_attention",
    "denoising_loss",
    "gradient",
    "keys_and_values",
    "mean_square",
    "metric",
    "project",
    "protection",
    "purifier",
    "random_blur_and_flip",
    "random_start",
    "score_loss",
    "search_timesteps",
    "sign_step",
    "step_along",
    "target_posterior",
    "texture_loss",
    "to_pixels",
    "to_tensor",
    "token_positions",
]
