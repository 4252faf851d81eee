"""Comparing sets of pictures by their features, and computing those once for all metrics that use them."""

from collections.abc import Callable
from functools import lru_cache, wraps
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from cloakbench.data.images import Pixels
from cloakbench.errors import BrokenRun

Result = TypeVar("Result")

BATCH = 8
REMEMBERED = 32  # a subject's generations and references, one by one


def shared(load: Callable[..., Result]) -> Callable[..., Result]:
    """Metrics that load the same files get the same object, for as long as one of them is in use."""
    alive: WeakValueDictionary[Any, Any] = WeakValueDictionary()

    @wraps(load)
    def get(*arguments: Any) -> Result:
        key = arguments, tuple(file.stat().st_mtime_ns for file in arguments if isinstance(file, Path))
        loaded = alive[key] = alive.get(key) or load(*arguments)
        return loaded

    return get


def remembering(compute: Callable[[Pixels], Result]) -> Callable[[Pixels], Result]:
    """`compute` without gradients, and not again for pixels that it has just seen."""

    @lru_cache(REMEMBERED)
    def by_content(shape: tuple[int, ...], content: bytes) -> Result:
        with torch.no_grad():
            return compute(np.frombuffer(content, np.uint8).reshape(shape))

    return lambda picture: by_content(picture.shape, picture.tobytes())


def batched(features: Callable[[Pixels], Tensor]) -> Callable[[Pixels], Tensor]:
    """A stack's features, one row per picture, in float64 on the host."""
    return remembering(
        lambda pictures: torch.cat(
            [features(pictures[i : i + BATCH]).cpu() for i in range(0, len(pictures), BATCH)]
        ).double()
    )


def mean_cosine(a: Tensor, b: Tensor) -> float:
    """Over all pairs of rows. A row of zeros is like nothing."""
    return float((normalize(a) @ normalize(b).T).mean())


def frechet_distance(a: Tensor, b: Tensor) -> float:
    """Between the Gaussians fitted to two sets of rows.

    With few rows the covariances AᵀA and BᵀB have low rank, and a matrix square root is slow and unstable. The trace
    of the root of their product is the sum of the singular values of ABᵀ, which is small.
    """
    if min(len(a), len(b)) < 2:
        raise BrokenRun("a Fréchet distance needs two images on each side")
    A, B = ((rows - rows.mean(dim=0)) / (len(rows) - 1) ** 0.5 for rows in (a, b))
    spread = A.square().sum() + B.square().sum() - 2 * torch.linalg.svdvals(A @ B.T).sum()
    return float((a.mean(dim=0) - b.mean(dim=0)).square().sum() + spread)
