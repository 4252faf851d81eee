"""Purifying through the adversary's own model. Its encoder may be the very one that was attacked."""

from collections.abc import Callable

import numpy as np
import torch
from diffusers import DDIMScheduler
from torch import Tensor

from cloakbench.config.schema import Count, Share
from cloakbench.data.images import Pixels
from cloakbench.diffusion.draws import Draws
from cloakbench.diffusion.model import Posterior
from cloakbench.diffusion.pixels import batches, to_pixels, to_tensor
from cloakbench.diffusion.sample import denoise
from cloakbench.purifiers.job import Job


def vae(images: Pixels, job: Job) -> Pixels:
    """Decode the posterior's mean."""
    return _through_latents(images, job, lambda posterior, draws: posterior.mean)


def sdedit(images: Pixels, job: Job, *, strength: Share, steps: Count) -> Pixels:
    """Meng et al. 2022, arXiv:2108.01073: noise the latent to `strength` of the schedule, and denoise it unprompted.

    `steps` is the DDIM grid over the whole schedule. This is not DiffPure, whose model works on pixels.
    """
    model, sampler = job.model, DDIMScheduler.from_config(job.model.sampler.config)
    no_text = model.embed([""])
    sampler.set_timesteps(steps)
    sampler.timesteps = sampler.timesteps[steps - max(1, round(strength * steps)) :]

    def edit(posterior: Posterior, draws: Draws) -> Tensor:
        noised = model.add_noise(posterior, draws, dict.fromkeys(draws.images, sampler.timesteps[:1].tolist()))
        return denoise(model, noised.z_t, no_text, no_text, 1, sampler, draws)

    return _through_latents(images, job, edit)


@torch.no_grad()
def _through_latents(images: Pixels, job: Job, latents: Callable[[Posterior, Draws], Tensor]) -> Pixels:
    model, x = job.model, to_tensor(images, job.model.device)
    parts = (latents(model.encode(x[rows]), job.draws[rows]) for rows in batches(len(x), job.micro_batch))
    return np.concatenate([to_pixels(model.decode(z)) for z in parts])
