"""LPIPS (Zhang et al. 2018), version 0.1 on AlexNet."""

import warnings
from pathlib import Path

import torch
from lpips import LPIPS

from cloakbench.kernels.networks import frozen_on
from cloakbench.metrics.measure import Measure, paired, unit_tensor


def lpips(alexnet: Path, *, device: str = "cpu") -> Measure:
    """`alexnet` is torchvision's file. The linear heads come with the lpips package."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # it calls torchvision in a deprecated way
        network = LPIPS(net="alex", pnet_rand=True, verbose=False)
    weights = torch.load(alexnet, map_location="cpu", weights_only=True)
    # lpips names torchvision's "features.3.bias" as "slice2.3.bias".
    network.net.load_state_dict({key: weights[f"features.{key.partition('.')[2]}"] for key in network.net.state_dict()})
    frozen_on(device, network)
    return paired(lambda a, b: network(unit_tensor(a, device), unit_tensor(b, device), normalize=True))
