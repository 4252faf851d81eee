"""BRISQUE (Mittal et al. 2012), after the study's resize."""

from pathlib import Path

import pyiqa
import torch
from PIL import Image

from cloakbench.metrics.measure import Measure, each, resized, unit_tensor


def brisque(svm: Path, *, side: int | None = 256) -> Measure:
    """Scores below 0 occur, and are kept."""
    torch.load(svm, weights_only=True)  # pyiqa would run whatever code the file holds
    metric = pyiqa.create_metric("brisque", device="cpu", pretrained_model_path=str(svm))
    return each(lambda p: metric(unit_tensor(resized(p, side, Image.Resampling.BILINEAR) if side else p)))
