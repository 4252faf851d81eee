"""The terms that objectives are made of. Each takes a posterior, so that several share one encoder pass."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from cloakbench.diffusion.draws import Draws
from cloakbench.diffusion.model import Posterior, Timesteps, mean_square
from cloakbench.diffusion.pixels import to_tensor
from cloakbench.protections.target import draw_target
from cloakbench.protections.task import Task

Loss = Callable[[Posterior, Draws], Tensor]


def denoising_loss(task: Task, prompt: str, timesteps: Timesteps | None = None) -> Loss:
    """D: the mean squared error of the model's prediction."""
    text = task.model.embed([prompt])
    return lambda posterior, draws: task.model.denoising_loss(posterior, text, draws, timesteps)


def target_posterior(task: Task, zoom: float = 1) -> Posterior:
    return task.model.encode(to_tensor(draw_target(task.clean.shape[-1], zoom)[None], task.clean.device))


def texture_loss(task: Task, zoom: float = 1) -> Loss:
    """T: the summed squared distance from the target pattern's latent. Both latents are sampled afresh."""
    target = target_posterior(task, zoom)

    def loss(posterior: Posterior, draws: Draws) -> Tensor:
        difference = posterior.sample(draws, "texture latent") - target.sample(draws, "target latent")
        return difference.square().sum(dim=(1, 2, 3))

    return loss


def score_loss(task: Task, prompt: str) -> Loss:
    """S: half the summed squared error of the predicted noise, differentiated as if the UNet's Jacobian were 1."""
    text = task.model.embed([prompt])

    def loss(posterior: Posterior, draws: Draws) -> Tensor:
        noised = task.model.add_noise(posterior, draws)
        with torch.no_grad():
            error = task.model.noise_error(noised, text)
        return (error + (noised.z - noised.z.detach())).square().sum(dim=(1, 2, 3)) / 2

    return loss


def denoising_and_feature_loss(task: Task, prompt: str, timesteps: Timesteps | None, weight: float) -> Loss:
    """D + weight · F, from one pass. F is the mean squared distance from the clean image's decoder features."""
    model, text = task.model, task.model.embed([prompt])
    clean = {image: model.encode(x[None]) for image, x in zip(task.draws.images, task.clean, strict=True)}

    def loss(posterior: Posterior, draws: Draws) -> Tensor:
        noised = model.add_noise(posterior, draws, timesteps)
        with model.decoder_features() as features:
            D = mean_square(model.error(noised, text))
        z = Posterior.join([clean[image] for image in draws.images]).sample(draws, "clean latent")
        with model.decoder_features() as clean_features:
            model.error(replace(noised, z=z), text)
        return D + weight * mean_square(torch.cat(features, dim=1) - torch.cat(clean_features, dim=1))

    return loss
