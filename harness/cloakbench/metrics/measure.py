"""What all metrics share."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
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


def paired_in_threads(score: Callable[[Pixels, Pixels], float]) -> Measure:
    """The same, for a score in NumPy, which uses one core by itself."""

    def measure(images: Pixels, originals: Pixels) -> float:
        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            return fmean(threads.map(lambda pair: score(*pair), zip(images, originals, strict=True)))

    return measure


def unit_tensor(pictures: Pixels, device: str = "cpu") -> Tensor:
    """N × 3 × H × W in [0, 1], from one picture or a stack."""
    return (
        torch.tensor(pictures, device=device).reshape(-1, *pictures.shape[-3:]).permute(0, 3, 1, 2).contiguous() / 255
    )


def each(score: Callable[[Pixels], float | Tensor]) -> Measure:
    """The mean score of the pictures, for a metric that needs no reference."""
    return lambda images, _: fmean(float(score(picture)) for picture in images)


def resized(pictures: Pixels, side: int, resampling: Image.Resampling) -> Pixels:
    """One picture or a stack."""
    if pictures.ndim == 4:
        return np.stack([resized(picture, side, resampling) for picture in pictures])
    return np.asarray(Image.fromarray(pictures).resize((side, side), resampling))
