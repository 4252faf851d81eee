"""CLIP's two transformers on pyiqa's weights, without the tokens whose output nobody reads."""

import torch
from pyiqa.archs.clip_imports import clip
from pyiqa.archs.clip_model import CLIP, ResidualAttentionBlock, VisionTransformer
from torch import Tensor
from torch.nn.functional import normalize, scaled_dot_product_attention, silu

from cloakbench.kernels.linear import linear

QUICK_GELU = 1.702  # x·sigmoid(1.702x)


def patch_tokens(visual: VisionTransformer, images: Tensor) -> Tensor:
    """N × rows × columns × width. Crops at multiples of the patch's side can share them."""
    side = visual.conv1.stride[0]
    patches = images.unfold(2, side, side).unfold(3, side, side).permute(0, 2, 3, 4, 5, 1).flatten(3)
    return linear(patches, visual.conv1.weight.permute(0, 2, 3, 1).flatten(1))


def image_features(visual: VisionTransformer, patches: Tensor) -> Tensor:
    """Of unit length, from the 7 × 7 patch tokens of each image."""
    x = torch.cat([visual.class_embedding.expand(len(patches), 1, -1), patches.flatten(1, 2)], dim=1)
    x, (*blocks, last) = visual.ln_pre(x + visual.positional_embedding), visual.transformer.resblocks
    for block in blocks:
        x = _block(block, x)
    return normalize(visual.ln_post(_block(last, x, tokens=1)[:, 0]) @ visual.proj)


@torch.no_grad()
def text_features(network: CLIP, prompts: list[str]) -> Tensor:
    """Of unit length. No token sees a later one, so the padding can go."""
    tokens = clip.tokenize(prompts).to(network.logit_scale.device)
    ends = tokens.argmax(dim=1)
    x = (network.token_embedding(tokens) + network.positional_embedding)[:, : int(ends.max()) + 1]
    for block in network.transformer.resblocks:
        x = _block(block, x, causal=True)
    return normalize(network.ln_final(x[range(len(x)), ends]) @ network.text_projection)


def _block(block: ResidualAttentionBlock, x: Tensor, tokens: int | None = None, causal: bool = False) -> Tensor:
    """Its output for the first `tokens`."""
    layer, mlp = block.attn, block.mlp
    projected = linear(block.ln_1(x), layer.in_proj_weight, layer.in_proj_bias)
    q, k, v = projected.unflatten(2, (3, layer.num_heads, -1)).permute(2, 0, 3, 1, 4)
    mixed = scaled_dot_product_attention(q[:, :, :tokens], k, v, is_causal=causal).transpose(1, 2).flatten(2)
    x = linear(mixed, layer.out_proj.weight, layer.out_proj.bias).add_(x[:, :tokens])
    # The activation's factor is applied on the narrow sides of the wide layer.
    wide = silu(linear(block.ln_2(x).mul_(QUICK_GELU), mlp.c_fc.weight, QUICK_GELU * mlp.c_fc.bias), inplace=True)
    return x.add_(linear(wide, mlp.c_proj.weight, QUICK_GELU * mlp.c_proj.bias), alpha=1 / QUICK_GELU)
