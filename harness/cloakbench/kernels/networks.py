"""Making a metric's network ready to be run."""

from itertools import pairwise
from typing import TypeVar

import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from cloakbench.kernels.linear import Linear

Network = TypeVar("Network", bound=nn.Module)


def frozen_on(device: str, network: Network) -> Network:
    """A batch norm is folded into the convolution that is defined just before it, which must also run just before."""
    for module in list(network.eval().modules()):
        for (first, conv), (second, norm) in pairwise(list(module.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                module.add_module(first, fuse_conv_bn_eval(conv, norm))
                module.add_module(second, nn.Identity())
    network.to(device).requires_grad_(False)
    if device == "cpu":
        network.to(memory_format=torch.channels_last)
        for module in network.modules():
            if type(module) is nn.Linear:
                module.__class__ = Linear
    return network
