"""A latent diffusion model: encode, noise, predict."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from diffusers import AutoencoderKL, DDPMScheduler, UNet2DConditionModel
from diffusers.models.autoencoders.vae import DiagonalGaussianDistribution
from torch import Tensor
from transformers import CLIPTextModel, CLIPTokenizer

from cloakbench.config.schema import Precision
from cloakbench.diffusion.draws import Draws
from cloakbench.diffusion.hardware import Hardware, caller
from cloakbench.errors import InputError

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}

Timesteps = Mapping[str, Sequence[int]]  # those to draw from, by image


@dataclass(frozen=True)
class Posterior:
    """The VAE's Gaussian over the latents of some images, in the scale that the UNet works in."""

    mean: Tensor
    std: Tensor

    def sample(self, draws: Draws, purpose: str) -> Tensor:
        return self.mean + self.std * draws.normal(purpose, self.mean)

    def __len__(self) -> int:
        return len(self.mean)

    def __getitem__(self, rows: slice | list[int]) -> "Posterior":
        if isinstance(rows, slice):
            return Posterior(self.mean[rows], self.std[rows])
        return Posterior.join([self[row : row + 1] for row in rows])  # a list of indices would go through the host

    @staticmethod
    def join(parts: "list[Posterior]") -> "Posterior":
        return Posterior(torch.cat([part.mean for part in parts]), torch.cat([part.std for part in parts]))


@dataclass(frozen=True)
class Noised:
    """Latents z, each on its way to pure noise at its timestep t."""

    z: Tensor
    t: Tensor
    noise: Tensor
    signal: Tensor  # √ᾱ
    spread: Tensor  # √(1 − ᾱ)

    @property
    def z_t(self) -> Tensor:
        return self.signal * self.z + self.spread * self.noise


@dataclass(frozen=True)
class Model:
    """Images are N × 3 × H × W in [-1, 1]. The base model is frozen and shared: train a `copy`."""

    vae: AutoencoderKL
    unet: UNet2DConditionModel
    text_encoder: CLIPTextModel
    tokenizer: CLIPTokenizer
    sampler: Any  # the checkpoint's own scheduler
    precision: Precision = "fp32"  # of the networks; losses are always fp32
    hardware: Hardware = field(default_factory=Hardware)
    origin: "Model | None" = None  # that this is a copy of
    reload: "Callable[[], Model] | None" = None  # from its files

    @property
    def is_copy(self) -> bool:
        """So that training it changes nothing that is shared."""
        return self.origin is not None

    @property
    def device(self) -> torch.device:
        return self.vae.post_quant_conv.weight.device

    @property
    def dtype(self) -> torch.dtype:
        """Of the weights. diffusers' own property walks the whole network."""
        return self.vae.post_quant_conv.weight.dtype

    @property
    def timesteps(self) -> int:
        return self.sampler.config.num_train_timesteps

    @property
    def latent_scale(self) -> float:
        return self.vae.config.scaling_factor

    @cached_property
    def _alpha_bar(self) -> Tensor:
        # Not the sampler's: several samplers alter the schedule that the model was trained on.
        return DDPMScheduler.from_config(self.sampler.config).alphas_cumprod.to(self.device)

    @property
    def _predicts_noise(self) -> bool:
        return self.sampler.config.prediction_type == "epsilon"

    def at(self, precision: Precision) -> "Model":
        """The model computing in this precision. It shares the networks, unless their weights have to be converted."""
        dtype = DTYPES[precision.removeprefix("pure-")] if precision.startswith("pure-") else torch.float32
        if dtype != self.dtype:
            self._place(self.device)
        names = () if dtype == self.dtype else ("vae", "unet", "text_encoder")
        # torch's own method: diffusers' warns on every call, although these networks keep no part in fp32.
        converted = {name: torch.nn.Module.to(deepcopy(getattr(self, name)), dtype) for name in names}
        return replace(self, precision=precision, **converted)

    def autocast(self) -> torch.autocast:
        mixed = self.precision in ("bf16", "fp16")
        return torch.autocast(self.device.type, DTYPES[self.precision] if mixed else None, enabled=mixed)

    def copy(self) -> "Model":
        """With a UNet and a text encoder of its own."""
        self._place(self.device)
        return replace(self, unet=deepcopy(self.unet), text_encoder=deepcopy(self.text_encoder), origin=self)

    @contextmanager
    def training(self) -> Iterator[None]:
        """With little memory, activations are recomputed, and the original is parked."""
        if not self.hardware.low_memory:
            yield
            return
        if self.origin:
            self.origin.park()
        self.unet.enable_gradient_checkpointing()
        try:
            yield
        finally:
            self.unet.disable_gradient_checkpointing()

    def park(self) -> None:
        """With little memory, make room: the UNet and the text encoder wait on the host until they are next used."""
        self._place(torch.device("cpu"))

    def _place(self, device: torch.device) -> None:
        if self.hardware.low_memory and self.unet.conv_out.weight.device != device:
            self.unet.to(device)
            self.text_encoder.to(device)

    def _run(self, network: torch.nn.Module, *inputs: Tensor) -> Any:
        with self.autocast():
            return caller(self.hardware.compile)(network, *inputs)

    def encode(self, images: Tensor) -> Posterior:
        moments = self._run(self.vae.encoder, images.to(self.dtype))
        with self.autocast():
            posterior, scale = DiagonalGaussianDistribution(self.vae.quant_conv(moments)), self.latent_scale
        return Posterior(scale * posterior.mean.float(), scale * posterior.std.float())

    def decode(self, latents: Tensor) -> Tensor:
        with self.autocast():
            return self.vae.decode(latents.to(self.dtype) / self.latent_scale).sample.float()

    def tokenize(self, prompts: list[str]) -> Tensor:
        limit = self.text_encoder.config.max_position_embeddings
        rows = self.tokenizer(prompts, padding="max_length", max_length=limit, verbose=False).input_ids
        for prompt, row in zip(prompts, rows, strict=True):
            if len(row) > limit:  # cutting it could drop the identifier
                raise InputError(f"The prompt {prompt!r} has {len(row)} tokens; this model reads {limit}. Shorten it.")
        return torch.tensor(rows, device=self.device)

    def embed(self, prompts: list[str]) -> Tensor:
        return self.embed_tokens(self.tokenize(prompts))

    def embed_tokens(self, tokens: Tensor) -> Tensor:
        self._place(self.device)
        with self.autocast():
            return self.text_encoder(tokens).last_hidden_state

    def predict(self, noisy: Tensor, t: Tensor, text: Tensor) -> Tensor:
        """The UNet's own output: the noise, or v."""
        dtype = self.dtype
        self._place(self.device)
        return self._run(self.unet, noisy.to(dtype), t, text.to(dtype).expand(len(noisy), -1, -1)).sample.float()

    def add_noise(self, posterior: Posterior, draws: Draws, timesteps: Timesteps | None = None) -> Noised:
        """A fresh latent sample, timestep and noise for each image."""
        z = posterior.sample(draws, "denoising latent")
        t = draws.choices("timestep", timesteps, z) if timesteps else draws.integers("timestep", self.timesteps, z)
        alpha_bar = self._alpha_bar[t].view(-1, 1, 1, 1)
        return Noised(z, t, draws.normal("noise", z), alpha_bar.sqrt(), (1 - alpha_bar).sqrt())

    def error(self, noised: Noised, text: Tensor) -> Tensor:
        """The prediction minus what the model was trained to predict."""
        target = noised.noise if self._predicts_noise else noised.signal * noised.noise - noised.spread * noised.z
        return self.predict(noised.z_t, noised.t, text) - target

    def noise_error(self, noised: Noised, text: Tensor) -> Tensor:
        """The noise that the prediction implies, minus the true noise."""
        return self.error(noised, text) * (1 if self._predicts_noise else noised.signal)

    def denoising_loss(
        self, posterior: Posterior, text: Tensor, draws: Draws, timesteps: Timesteps | None = None
    ) -> Tensor:
        """Each image's mean squared prediction error."""
        return mean_square(self.error(self.add_noise(posterior, draws, timesteps), text))

    @contextmanager
    def decoder_features(self) -> Iterator[list[Tensor]]:
        """Collects what each residual block of the UNet's last up block adds to its input, in every prediction."""
        features: list[Tensor] = []
        with ExitStack() as hooks:
            for block in self.unet.up_blocks[-1].resnets:
                hooks.enter_context(block.conv2.register_forward_hook(lambda *call: features.append(call[-1].float())))
            yield features


def mean_square(values: Tensor) -> Tensor:
    """Per image."""
    return values.square().mean(dim=(1, 2, 3))
