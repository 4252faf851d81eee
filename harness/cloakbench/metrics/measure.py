"""What all metrics share."""

from collections.abc import Callable
from statistics import fmean

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cloakbench.data.images import Pixels

Measure = Callable[[Pixels, Pixels], float]


def paired(score: Callable[[Pixels, Pixels], float | Tensor]) -> Measure:
    """The mean score of each picture against its own original."""
    return lambda images, originals: fmean(float(score(a, b)) for a, b in zip(images, originals, strict=True))


def unit_tensor(picture: Pixels) -> Tensor:
    """1 × 3 × H × W in [0, 1]."""
    return torch.tensor(picture).permute(2, 0, 1)[None].contiguous() / 255


def each(score: Callable[[Pixels], float | Tensor]) -> Measure:
    """The mean score of the pictures, for a metric that needs no reference."""
    return lambda images, _: fmean(float(score(picture)) for picture in images)


def resized(picture: Pixels, side: int, resampling: Image.Resampling) -> Pixels:
    return np.asarray(Image.fromarray(picture).resize((side, side), resampling))
