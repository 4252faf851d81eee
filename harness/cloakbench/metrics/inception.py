"""FID (Heusel et al. 2017) on pyiqa's Inception, with the study's resize. pyiqa's own `fid` resizes differently."""

import warnings
from pathlib import Path
from unittest.mock import patch

import torch
from pyiqa.archs import inception
from torch import Tensor
from torchvision.transforms.functional import resize

from cloakbench.data.images import Pixels
from cloakbench.kernels.networks import frozen_on
from cloakbench.metrics.features import batched, frechet_distance
from cloakbench.metrics.measure import Measure


def fid(weights: Path, *, device: str = "cpu") -> Measure:
    def load(network: torch.nn.Module, url: str) -> None:
        network.load_state_dict(torch.load(weights, map_location="cpu", weights_only=True))

    # pyiqa has no argument for the weights' place, and calls torchvision in a deprecated way.
    with patch.object(inception, "load_pretrained_network", load), warnings.catch_warnings(action="ignore"):
        network = frozen_on(device, inception.InceptionV3())

    @batched
    def pooled(pictures: Pixels) -> Tensor:
        levels = resize(torch.tensor(pictures).permute(0, 3, 1, 2), [299, 299], antialias=True)
        return network((levels.to(device).float() - 128) / 128)[0].flatten(1)

    return lambda generated, real: frechet_distance(pooled(generated), pooled(real))
