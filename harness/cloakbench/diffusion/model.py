"""A latent diffusion model: encode, noise, predict."""

from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from diffusers import AutoencoderKL, DDPMScheduler, UNet2DConditionModel
from torch import Tensor
from transformers import CLIPTextModel, CLIPTokenizer

from cloakbench.diffusion.draws import Draws
from cloakbench.errors import InputError


@dataclass(frozen=True)
class Posterior:
    """The VAE's Gaussian over the latents of some images, in the scale that the UNet works in."""

    mean: Tensor
    std: Tensor

    def sample(self, draws: Draws, purpose: str) -> Tensor:
        return self.mean + self.std * draws.normal(purpose, self.mean)

    def __getitem__(self, rows: slice | list[int]) -> "Posterior":
        return Posterior(self.mean[rows], self.std[rows])

    @staticmethod
    def join(parts: "list[Posterior]") -> "Posterior":
        return Posterior(torch.cat([part.mean for part in parts]), torch.cat([part.std for part in parts]))


@dataclass(frozen=True)
class Model:
    """Images are N × 3 × H × W in [-1, 1]. The base model is frozen and shared: train a `copy`."""

    vae: AutoencoderKL
    unet: UNet2DConditionModel
    text_encoder: CLIPTextModel
    tokenizer: CLIPTokenizer
    sampler: Any  # the checkpoint's own scheduler

    @property
    def device(self) -> torch.device:
        return self.unet.device

    @property
    def timesteps(self) -> int:
        return self.sampler.config.num_train_timesteps

    @cached_property
    def _alpha_bar(self) -> Tensor:
        # Not the sampler's: several samplers alter the schedule that the model was trained on.
        return DDPMScheduler.from_config(self.sampler.config).alphas_cumprod.to(self.device)

    def copy(self) -> "Model":
        """With a UNet and a text encoder of its own."""
        return replace(self, unet=deepcopy(self.unet), text_encoder=deepcopy(self.text_encoder))

    def encode(self, images: Tensor) -> Posterior:
        posterior, scale = self.vae.encode(images).latent_dist, self.vae.config.scaling_factor
        return Posterior(scale * posterior.mean.float(), scale * posterior.std.float())

    def tokenize(self, prompts: list[str]) -> Tensor:
        limit = self.text_encoder.config.max_position_embeddings
        rows = self.tokenizer(prompts, padding="max_length", max_length=limit, verbose=False).input_ids
        for prompt, row in zip(prompts, rows, strict=True):
            if len(row) > limit:  # cutting it could drop the identifier
                raise InputError(f"The prompt {prompt!r} has {len(row)} tokens; this model reads {limit}. Shorten it.")
        return torch.tensor(rows, device=self.device)

    def embed(self, prompts: list[str]) -> Tensor:
        return self.text_encoder(self.tokenize(prompts)).last_hidden_state

    def predict(self, noisy: Tensor, t: Tensor, text: Tensor) -> Tensor:
        """The UNet's own output: the noise, or v."""
        return self.unet(noisy, t, text.expand(len(noisy), -1, -1)).sample.float()

    def denoising_loss(self, posterior: Posterior, text: Tensor, draws: Draws) -> Tensor:
        """Each image's mean squared prediction error, at a fresh latent sample, timestep and noise."""
        z = posterior.sample(draws, "denoising latent")
        t, noise = draws.integers("timestep", self.timesteps, z), draws.normal("noise", z)
        alpha_bar = self._alpha_bar[t].view(-1, 1, 1, 1)
        signal, spread = alpha_bar.sqrt(), (1 - alpha_bar).sqrt()
        target = noise if self.sampler.config.prediction_type == "epsilon" else signal * noise - spread * z
        return (self.predict(signal * z + spread * noise, t, text) - target).square().mean(dim=(1, 2, 3))
