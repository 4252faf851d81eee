"""What all metrics share."""

from collections.abc import Callable
from statistics import fmean

import torch
from torch import Tensor

from cloakbench.data.images import Pixels

Measure = Callable[[Pixels, Pixels], float]


def paired(score: Callable[[Pixels, Pixels], float | Tensor]) -> Measure:
    """The mean score of each picture against its own original."""
    return lambda images, originals: fmean(float(score(a, b)) for a, b in zip(images, originals, strict=True))


def unit_tensor(picture: Pixels) -> Tensor:
    """1 × 3 × H × W in [0, 1]."""
    return torch.tensor(picture).permute(2, 0, 1)[None].contiguous() / 255
