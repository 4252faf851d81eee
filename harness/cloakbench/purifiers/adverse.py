"""AdverseCleaner (Zhang 2023): smooth with a bilateral filter, then bring edges back with a guided filter."""

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter

from cloakbench.config.schema import Steps
from cloakbench.data.images import Pixels
from cloakbench.purifiers.job import Job

DIAMETER, COLOUR_SIGMA, SPACE_SIGMA = 5, 8, 8
RADIUS, REGULARIZER = 4, 16  # in levels squared

Levels = NDArray[np.floating]


def adverse(images: Pixels, job: Job, *, bilateral_passes: Steps, guided_passes: Steps) -> Pixels:
    def cleaned(image: Pixels) -> Pixels:
        smooth: Levels = image.astype(np.float32)
        for _ in range(bilateral_passes):
            smooth = cv2.bilateralFilter(smooth, DIAMETER, COLOUR_SIGMA, SPACE_SIGMA)
        # Its author truncates. The margin keeps a flat 200 from becoming 199.
        return (guided_filter(image.astype(np.float64), smooth, guided_passes) + 1e-3).clip(0, 255).astype(np.uint8)

    return np.stack([cleaned(image) for image in images])


def guided_filter(guide: Levels, picture: Levels, passes: int) -> Levels:
    """He et al. 2013: in each window, the picture's best linear fit to the guide's colours."""

    def mean(values: Levels) -> Levels:
        return uniform_filter(values.astype(np.float64), 2 * RADIUS + 1, axes=(0, 1))

    def covariance(other: Levels) -> Levels:
        return mean(guide[..., :, None] * other[..., None, :]) - centre[..., :, None] * mean(other)[..., None, :]

    centre = mean(guide)
    inverse = np.linalg.inv(covariance(guide) + REGULARIZER * np.eye(3))
    for _ in range(passes):
        slope = inverse @ covariance(picture)
        offset = mean(picture) - np.einsum("hwi,hwij->hwj", centre, slope)
        picture = np.einsum("hwi,hwij->hwj", guide, mean(slope)) + mean(offset)
    return picture
