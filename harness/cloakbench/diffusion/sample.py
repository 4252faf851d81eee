"""Text to images."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cloakbench.data.images import Pixels
from cloakbench.diffusion.draws import Draws
from cloakbench.diffusion.model import Model
from cloakbench.diffusion.pixels import batches, to_pixels
from cloakbench.errors import BrokenRun


@torch.no_grad()
def sample(
    model: Model,
    prompt: str | list[str],  # or one for each image
    draws: Draws,
    *,
    size: int,
    steps: int,
    guidance: float,
    micro_batch: int = 1,
    on_step: Callable[[int, int], None] = lambda done, total: None,
) -> Pixels:
    """One picture per image of `draws`, each from its own seed, as diffusers' pipeline makes it."""
    side = size // 2 ** (len(model.vae.config.block_out_channels) - 1)
    latent = torch.empty((1, model.unet.config.in_channels, side, side), device=model.device)
    prompts = [prompt] * len(draws.images) if isinstance(prompt, str) else prompt
    texts, pictures = {words: model.embed([words]) for words in {"", *prompts}}, list[Pixels]()
    for rows in batches(len(draws.images), 2 * micro_batch):  # without gradients there is room for more
        sampler = new_sampler(model, steps)
        noise = draws[rows].normal("sampling", latent) * sampler.init_noise_sigma
        text = torch.cat([texts[words] for words in prompts[rows]])
        latents = denoise(model, noise, text, texts[""], guidance, sampler, draws[rows])
        images = torch.cat([model.decode(one) for one in latents.split(1)])
        pictures.extend(to_pixels(images))
        on_step(len(pictures), len(draws.images))
    _require_variety(pictures)
    return np.stack(pictures)


def new_sampler(model: Model, steps: int) -> Any:
    """Schedulers keep state. Their timesteps stay on the host, where they are looked up without waiting for a GPU."""
    sampler = model.sampler.from_config(model.sampler.config)
    sampler.set_timesteps(steps)
    return sampler


def denoise(
    model: Model, z: Tensor, text: Tensor, no_text: Tensor, guidance: float, sampler: Any, draws: Draws
) -> Tensor:
    """Through the sampler's timesteps, with classifier-free guidance."""
    branches = 2 if guidance > 1 else 1
    text = torch.cat([part.expand(len(z), -1, -1) for part in (text, no_text)[:branches]])
    is_random = "generator" in inspect.signature(sampler.step).parameters
    extra = {"generator": draws.generators("sampling")} if is_random else {}
    for t, on_device in zip(sampler.timesteps, sampler.timesteps.to(z.device), strict=True):
        predicted = model.predict(sampler.scale_model_input(torch.cat([z] * branches), t), on_device, text)
        prompted, unprompted = predicted[: len(z)], predicted[-len(z) :]
        z = sampler.step(unprompted + guidance * (prompted - unprompted), t, z, **extra).prev_sample
    return z


def _require_variety(pictures: list[Pixels]) -> None:
    """To within a level: a decoder's output is never exactly constant."""
    if any(picture.std(axis=(0, 1)).max() < 1 for picture in pictures):
        raise BrokenRun("a generated image is one flat colour")
    if len(pictures) > 1 and np.std(pictures, axis=0, dtype=np.float32).mean() < 1:
        raise BrokenRun("all generated images are the same")
