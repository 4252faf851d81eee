"""Attention over long sequences, a block of queries at a time (Dao et al. 2022), on oneDNN's products."""

from itertools import product as grid
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from cloakbench.kernels.linear import product, suits

FEWEST_KEYS = 1024
BLOCK_SCORES = 1 << 19  # so that a block stays in the processor's cache


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """softmax(q·kᵀ/√d)·v. All are N × heads × tokens × d."""
    # The fused kernels have no second derivative: whoever needs one turns them off with `sdpa_kernel`.
    if k.shape[2] < FEWEST_KEYS or not (suits(q) and torch.backends.cuda.flash_sdp_enabled()):
        return functional.scaled_dot_product_attention(q, k, v)
    return _Blocked.apply((q * q.shape[-1] ** -0.5).contiguous(), k.contiguous(), v.contiguous())


def _blocks(q: Tensor, k: Tensor) -> list[slice]:
    size = max(1, BLOCK_SCORES * torch.get_num_threads() // k.shape[2])
    return [slice(start, start + size) for start in range(0, q.shape[2], size)]


class _Blocked(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        out, vt = torch.empty_like(q), v.mT.contiguous()
        for n, head, rows in grid(range(q.shape[0]), range(q.shape[1]), _blocks(q, k)):
            out[n, head, rows] = product(_weights(q[n, head, rows], k[n, head]), vt[n, head])
        ctx.save_for_backward(q, k, v, out)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        q, k, v, out = ctx.saved_tensors
        kt = k.mT.contiguous()
        dq, dkt, dvt = torch.empty_like(q), torch.zeros_like(kt), torch.zeros_like(kt)
        expected = (grad * out).sum(dim=-1, keepdim=True)
        for n, head, rows in grid(range(q.shape[0]), range(q.shape[1]), _blocks(q, k)):
            own, block = (n, head), (n, head, rows)
            weights = _weights(q[block], k[own])
            dscores = product(grad[block], v[own]).sub_(expected[block]).mul_(weights)
            dq[block] = product(dscores, kt[own])
            dkt[own] += product(q[block].T, dscores.T)
            dvt[own] += product(grad[block].T, weights.T)
        return dq, dkt.mT, dvt.mT


def _weights(q: Tensor, k: Tensor) -> Tensor:
    scores = product(q, k)
    return torch.softmax(scores, dim=-1, out=scores)
