"""Likeness to the subject, by the class token of DINOv2 (Oquab et al. 2023)."""

from collections.abc import Callable
from pathlib import Path

import torch
import transformers
from PIL import Image
from torch import Tensor
from torchvision.transforms.functional import center_crop, normalize
from transformers import Dinov2Model

from cloakbench.data.images import Pixels
from cloakbench.kernels.networks import frozen_on
from cloakbench.metrics.features import batched, frechet_distance, mean_cosine, shared
from cloakbench.metrics.measure import Measure, resized, unit_tensor

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def dino_sim(config: Path, weights: Path, *, dino_size: int = 224, device: str = "cpu") -> Measure:
    token = _class_token(config, weights, dino_size, device)
    return lambda generated, real: mean_cosine(token(generated), token(real))


def fd_dino(config: Path, weights: Path, *, dino_size: int = 224, device: str = "cpu") -> Measure:
    token = _class_token(config, weights, dino_size, device)
    return lambda generated, real: frechet_distance(token(generated), token(real))


@shared
def _class_token(config: Path, weights: Path, size: int, device: str) -> Callable[[Pixels], Tensor]:
    transformers.utils.logging.disable_progress_bar()
    network = Dinov2Model.from_pretrained(weights.parent, config=config, dtype=torch.float32, use_kernels=False)
    frozen_on(device, network)

    def token(pictures: Pixels) -> Tensor:
        # The model's own recipe, resize to 256 and crop 224, in proportion.
        x = center_crop(unit_tensor(resized(pictures, size * 256 // 224, Image.Resampling.BICUBIC), device), size)
        return network(normalize(x, MEAN, STD)).pooler_output

    return batched(token)
