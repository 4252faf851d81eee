"""Likeness to the subject, by DINOv2 (Oquab et al. 2023)."""

from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image
from torch import Tensor
from torchvision.transforms.functional import center_crop, normalize
from transformers import Dinov2Model

from cloakbench.data.images import Pixels
from cloakbench.metrics.measure import Measure, unit_tensor

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def dino_sim(config: Path, weights: Path, *, dino_size: int = 224) -> Measure:
    """The mean cosine between the class tokens of every generated and every reference picture."""
    transformers.utils.logging.disable_progress_bar()
    network = Dinov2Model.from_pretrained(weights.parent, config=config, dtype=torch.float32, use_kernels=False)
    network.requires_grad_(False)
    # The model's own recipe, resize to 256 and crop 224, in proportion.
    side = dino_size * 256 // 224

    def features(picture: Pixels) -> Tensor:
        resized = np.asarray(Image.fromarray(picture).resize((side, side), Image.Resampling.BICUBIC))
        token = network(normalize(center_crop(unit_tensor(resized), dino_size), MEAN, STD)).pooler_output.double()
        return token / token.norm()

    def measure(generated: Pixels, references: Pixels) -> float:
        a, b = (torch.cat([features(picture) for picture in pictures]) for pictures in (generated, references))
        return float((a @ b.T).mean())

    return measure
