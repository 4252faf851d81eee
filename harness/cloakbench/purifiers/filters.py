"""What any image editor can do."""

from typing import Annotated

import numpy as np
import torch
from PIL import Image
from pydantic import Field
from scipy.ndimage import gaussian_filter

from cloakbench.config.schema import Count, NonNegative, Positive
from cloakbench.data.images import Pixels, through_jpeg
from cloakbench.purifiers.job import Job


def jpeg(images: Pixels, job: Job, *, quality: Annotated[int, Field(ge=1, le=100, strict=True)]) -> Pixels:
    """Pillow's, which halves the colour's resolution."""
    return np.stack([through_jpeg(image, quality) for image in images])


def blur(images: Pixels, job: Job, *, sigma: Positive, radius: Count) -> Pixels:
    """MetaCloak is optimized against a blur of radius 3 and σ up to 2, which favours it here."""
    return _rounded(gaussian_filter(images.astype(np.float32), sigma, radius=radius, mode="mirror", axes=(1, 2)))


def gauss(images: Pixels, job: Job, *, sigma_levels: NonNegative) -> Pixels:
    """Independent for every value (Hönig et al. 2025, arXiv:2406.12027)."""
    return _rounded(images + sigma_levels * job.draws.normal("noise", torch.empty(images.shape)).numpy())


def rescale(images: Pixels, job: Job, *, factor: Annotated[float, Field(ge=1, strict=True)]) -> Pixels:
    """Down by `factor` and up again, with Lanczos' filter."""
    side, lanczos = images.shape[1], Image.Resampling.LANCZOS
    small = (Image.fromarray(image).resize((max(1, round(side / factor)),) * 2, lanczos) for image in images)
    return np.stack([np.asarray(image.resize((side, side), lanczos)) for image in small])


def _rounded(levels: np.ndarray) -> Pixels:
    return levels.round().clip(0, 255).astype(np.uint8)
