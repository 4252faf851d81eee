"""Making a metric's network ready to be run."""

from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from cloakbench.kernels.linear import Linear, linear

Network = TypeVar("Network", bound=nn.Module)


def frozen_on(device: str, network: Network) -> Network:
    network.to(device).requires_grad_(False).eval()
    if device == "cpu":
        network.to(memory_format=torch.channels_last)
        for module in network.modules():
            if type(module) is nn.Linear:
                module.__class__ = Linear
            elif type(module) is nn.MultiheadAttention and not module.batch_first:
                module.__class__ = _SelfAttention
    return network


class _SelfAttention(nn.MultiheadAttention):
    def forward(self, query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Any:  # type: ignore[override]
        mask = options.get("attn_mask")
        if not (query is key is value) or options.get("need_weights", True):
            return super().forward(query, key, value, **options)
        projected = linear(query, self.in_proj_weight, self.in_proj_bias).unflatten(2, (3, self.num_heads, -1))
        q, k, v = projected.permute(2, 1, 3, 0, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, mask).permute(2, 0, 1, 3).flatten(2)
        return linear(mixed, self.out_proj.weight, self.out_proj.bias), None
