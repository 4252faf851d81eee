"""Matrix products through oneDNN. torch sends fp32 ones to MKL, which runs at half speed on AMD's AVX-512 cores."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

AVAILABLE = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
FEWEST_PRODUCTS = 3_000_000  # below this, the call costs more than it saves


def suits(x: Tensor) -> bool:
    plain = x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return AVAILABLE and plain and not torch.compiler.is_compiling()


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x·weightᵀ + bias, without a gradient. This is the operator that torch.compile emits for it."""
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if x.numel() * weight.shape[0] < FEWEST_PRODUCTS or not suits(x):
        return functional.linear(x, weight, bias)
    return _Product.apply(x, weight, bias) if torch.is_grad_enabled() else product(x, weight, bias)


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class Frozen:
    """A linear layer that will not change, so that its weight can be laid out for oneDNN once."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self._packed, self._bias = suits(weight), bias
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous()) if self._packed else weight

    def __call__(self, x: Tensor) -> Tensor:
        return (product if self._packed else functional.linear)(x, self._weight, self._bias)

    def then_silu(self, x: Tensor) -> Tensor:
        if self._packed:
            return torch.ops.mkldnn._linear_pointwise.default(x, self._weight, self._bias, "swish", [], "")
        return functional.silu(self(x))


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x if weight.requires_grad else None, weight)
        return product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (for_x, for_weight, for_bias) = ctx.saved_tensors, ctx.needs_input_grad
        rows, of_weight = grad.flatten(0, -2), None
        if for_weight:  # the first factor has to be copied, so it is the narrower one
            x = x.flatten(0, -2)
            of_weight = linear(rows.T, x.T) if rows.shape[1] <= x.shape[1] else linear(x.T, rows.T).T
        return linear(grad, weight.T) if for_x else None, of_weight, rows.sum(0) if for_bias else None
