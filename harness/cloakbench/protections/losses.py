"""The terms that objectives are made of. Each takes a posterior, so that several share one encoder pass."""

from collections.abc import Callable

from torch import Tensor

from cloakbench.diffusion.draws import Draws
from cloakbench.diffusion.model import Posterior
from cloakbench.diffusion.pixels import to_tensor
from cloakbench.protections.target import draw_target
from cloakbench.protections.task import Task

Loss = Callable[[Posterior, Draws], Tensor]


def denoising_loss(task: Task) -> Loss:
    """D: the mean squared error of the model's prediction under the task's prompt."""
    text = task.model.embed([task.prompt])
    return lambda posterior, draws: task.model.denoising_loss(posterior, text, draws)


def texture_loss(task: Task, zoom: float) -> Loss:
    """T: the summed squared distance from the target pattern's latent. Both latents are sampled afresh."""
    target = task.model.encode(to_tensor(draw_target(task.clean.shape[-1], zoom)[None], task.clean.device))

    def loss(posterior: Posterior, draws: Draws) -> Tensor:
        difference = posterior.sample(draws, "texture latent") - target.sample(draws, "target latent")
        return difference.square().sum(dim=(1, 2, 3))

    return loss
