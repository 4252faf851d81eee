"""LPIPS (Zhang et al. 2018), version 0.1."""

import warnings
from pathlib import Path
from typing import Literal

import torch
from lpips import LPIPS
from safetensors.torch import load_file

from cloakbench.kernels.networks import frozen_on
from cloakbench.metrics.features import shared
from cloakbench.metrics.measure import Measure, paired, unit_tensor


def lpips(alexnet: Path, *, device: str = "cpu") -> Measure:
    network = lpips_network("alex", alexnet, device)
    return paired(lambda a, b: network(unit_tensor(a, device), unit_tensor(b, device), normalize=True))


@shared
def lpips_network(backbone: Literal["alex", "vgg"], file: Path, device: str) -> torch.nn.Module:
    """`file` has torchvision's weights. The linear heads come with the lpips package."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # it calls torchvision in a deprecated way
        network = LPIPS(net=backbone, pnet_rand=True, verbose=False)
    weights = load_file(file) if backbone == "vgg" else torch.load(file, map_location="cpu", weights_only=True)
    # lpips names torchvision's "features.3.bias" as "slice2.3.bias".
    network.net.load_state_dict({key: weights[f"features.{key.partition('.')[2]}"] for key in network.net.state_dict()})
    return frozen_on(device, network)
