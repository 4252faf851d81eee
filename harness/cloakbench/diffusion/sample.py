"""Text to images."""

from collections.abc import Callable

import numpy as np
import torch
from diffusers import StableDiffusionPipeline

from cloakbench.data.images import Pixels
from cloakbench.diffusion.draws import Draws
from cloakbench.diffusion.model import Model
from cloakbench.diffusion.pixels import batches, to_pixels
from cloakbench.errors import BrokenRun


@torch.no_grad()
def sample(
    model: Model,
    prompt: str,
    draws: Draws,
    *,
    size: int,
    steps: int,
    guidance: float,
    micro_batch: int = 1,
    on_step: Callable[[int, int], None] = lambda done, total: None,
) -> Pixels:
    """One picture per image of `draws`, each from its own seed."""
    pipeline = StableDiffusionPipeline(
        vae=model.vae,
        text_encoder=model.text_encoder,
        tokenizer=model.tokenizer,
        unet=model.unet,
        scheduler=model.sampler.from_config(model.sampler.config),  # schedulers keep state
        safety_checker=None,  # it would replace pictures by black frames
        feature_extractor=None,
        requires_safety_checker=False,
    )
    pipeline.set_progress_bar_config(disable=True)
    text, no_text = model.embed([prompt, ""]).chunk(2)
    pictures: list[Pixels] = []
    for rows in batches(len(draws.images), micro_batch):
        generators = draws[rows].generators("sampling")
        with model.autocast():
            latents = pipeline(
                prompt_embeds=text,
                negative_prompt_embeds=no_text,
                num_images_per_prompt=len(generators),
                generator=generators,
                height=size,
                width=size,
                num_inference_steps=steps,
                guidance_scale=guidance,
                output_type="latent",
            ).images
            images = model.vae.decode(latents / model.vae.config.scaling_factor).sample
        if not images.isfinite().all():
            raise BrokenRun("sampling gave values that are not finite")
        pictures.extend(to_pixels(images))
        on_step(len(pictures), len(draws.images))
    _require_variety(pictures)
    return np.stack(pictures)


def _require_variety(pictures: list[Pixels]) -> None:
    """To within a level: a decoder's output is never exactly constant."""
    if any(picture.std(axis=(0, 1)).max() < 1 for picture in pictures):
        raise BrokenRun("a generated image is one flat colour")
    if len(pictures) > 1 and np.std(pictures, axis=0, dtype=np.float32).mean() < 1:
        raise BrokenRun("all generated images are the same")
