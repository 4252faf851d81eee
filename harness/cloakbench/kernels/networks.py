"""Making a metric's network ready to be run."""

from typing import TypeVar

import torch
from torch import nn

from cloakbench.kernels.linear import Linear

Network = TypeVar("Network", bound=nn.Module)


def frozen_on(device: str, network: Network) -> Network:
    network.to(device).requires_grad_(False).eval()
    if device == "cpu":
        network.to(memory_format=torch.channels_last)
        for module in network.modules():
            if type(module) is nn.Linear:
                module.__class__ = Linear
    return network
