"""Metrics that need no weights, by the study's recipes."""

from itertools import product
from statistics import fmean

import colour
import numpy as np
import pyiqa
from skimage.color import deltaE_ciede2000
from skimage.metrics import structural_similarity

from cloakbench.data.images import Pixels, largest_change
from cloakbench.metrics.measure import Measure, paired, paired_in_threads, unit_tensor


def psnr() -> Measure:
    metric = pyiqa.create_metric("psnr", device="cpu")
    return paired(lambda a, b: metric(unit_tensor(a), unit_tensor(b)))


def gen_psnr() -> Measure:
    """Over all references; the study kept only the last one's."""
    metric = pyiqa.create_metric("psnr", device="cpu")
    return lambda *sets: fmean(float(metric(a, b)) for a, b in product(*(unit_tensor(s).split(1) for s in sets)))


def ssim() -> Measure:
    """scikit-image's. None of pyiqa's variants is the study's, and they differ by more than its methods do."""
    return paired_in_threads(lambda a, b: structural_similarity(a / 255, b / 255, data_range=1, channel_axis=-1))


def ciede2000() -> Measure:
    """The standard formula; the study's has two slips that raise it by up to 1.6%."""
    linear = colour.cctf_decoding(np.arange(256) / 255, "sRGB")
    norm = paired_in_threads(lambda a, b: np.sqrt(np.square(deltaE_ciede2000(a, b)).sum()))

    def lab(pictures: Pixels) -> np.ndarray:
        """Not in the threads, as colour-science keeps its units in a global; one at a time, as it makes many copies."""
        return np.stack([colour.XYZ_to_Lab(colour.sRGB_to_XYZ(linear[p], apply_cctf_decoding=False)) for p in pictures])

    return lambda images, originals: norm(lab(images), lab(originals))


def max_change() -> Measure:
    return largest_change
