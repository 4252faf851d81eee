"""Differentiable transformations that a perturbation should survive."""

from collections.abc import Callable

import torch
from torch import Tensor
from torchvision.transforms.functional import gaussian_blur

Transform = Callable[[Tensor], Tensor]


def random_blur_and_flip(like: Tensor, generator: torch.Generator) -> Transform:
    """MetaCloak's: σ uniform in [0.1, 2], and a flip half of the time."""
    u, coin = torch.rand(2, generator=generator).tolist()
    return blur_and_flip(like, sigma=0.1 + 1.9 * u, flip=coin < 0.5)


def blur_and_flip(like: Tensor, sigma: float, flip: bool) -> Transform:
    """A 7×7 Gaussian blur with a reflected border, and then perhaps a horizontal flip, for images like `like`."""
    # As matrices, because on CUDA torch has no deterministic gradient for a reflected border.
    down, across = (gaussian_blur(torch.eye(n)[None], [7, 1], [sigma, sigma])[0].to(like) for n in like.shape[-2:])
    across = across.flip(1) if flip else across
    return lambda x: down.T @ x @ across
