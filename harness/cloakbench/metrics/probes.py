"""What a perturbation does to the base model, under draws that are the same for every method and run.

They are cheap, need no fine-tuning, and tell a changed protection from a weakened one.
"""

from statistics import fmean

import torch

from cloakbench.data.images import Pixels
from cloakbench.diffusion.draws import Draws
from cloakbench.diffusion.model import Model, Posterior
from cloakbench.diffusion.pixels import to_tensor
from cloakbench.metrics.measure import Measure, paired

TIMESTEPS = 8  # evenly spaced, per image


def loss_gain(model: Model, *, instance_prompt: str) -> Measure:
    """The rise in the denoising loss."""
    text = model.embed([instance_prompt])
    timesteps = {str(k): [(2 * k + 1) * model.timesteps // (2 * TIMESTEPS)] for k in range(TIMESTEPS)}

    def loss(picture: Pixels, index: int) -> float:
        posterior, draws = _encode(model, picture)[[0] * TIMESTEPS], Draws(0, "", str(index), "probe").of(timesteps)
        return float(model.denoising_loss(posterior, text, draws, timesteps).mean())

    return lambda images, originals: fmean(
        loss(a, index) - loss(b, index) for index, (a, b) in enumerate(zip(images, originals, strict=True))
    )


def latent_shift(model: Model) -> Measure:
    """How far the latent's mean moved: root mean square, over the clean latent's standard deviation."""

    def shift(picture: Pixels, original: Pixels) -> torch.Tensor:
        moved, clean = _encode(model, picture).mean, _encode(model, original).mean
        return (moved - clean).square().mean().sqrt() / clean.std()

    return paired(shift)


def _encode(model: Model, picture: Pixels) -> Posterior:
    return model.encode(to_tensor(picture[None], model.device))
