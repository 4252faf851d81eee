"""CLIP's two transformers on pyiqa's weights, without the tokens whose output nobody reads."""

import torch
from pyiqa.archs.clip_imports import clip
from pyiqa.archs.clip_model import CLIP, ResidualAttentionBlock, VisionTransformer
from torch import Tensor
from torch.nn.functional import normalize, scaled_dot_product_attention

from cloakbench.kernels.linear import Frozen, linear

QUICK_GELU = 1.702


class ImageTower:
    def __init__(self, visual: VisionTransformer) -> None:
        self._visual, self._blocks = visual, [_Block(block) for block in visual.transformer.resblocks]

    def patch_tokens(self, images: Tensor) -> Tensor:
        """N × rows × columns × width. Crops at multiples of the patch's side can share them."""
        side = self._visual.conv1.stride[0]
        patches = images.unfold(2, side, side).unfold(3, side, side).permute(0, 2, 3, 4, 5, 1).flatten(3)
        return linear(patches, self._visual.conv1.weight.permute(0, 2, 3, 1).flatten(1))

    def features(self, patches: Tensor) -> Tensor:
        """Of unit length, from the 7 × 7 patch tokens of each image."""
        visual, (*blocks, last) = self._visual, self._blocks
        x = torch.cat([visual.class_embedding.expand(len(patches), 1, -1), patches.flatten(1, 2)], dim=1)
        x = visual.ln_pre(x + visual.positional_embedding)
        for block in blocks:
            x = block(x)
        return normalize(visual.ln_post(last.first_token(x)) @ visual.proj)


@torch.no_grad()
def text_features(network: CLIP, prompts: list[str]) -> Tensor:
    """Of unit length. No token sees a later one, so the padding can go."""
    tokens = clip.tokenize(prompts).to(network.logit_scale.device)
    ends = tokens.argmax(dim=1)
    x = (network.token_embedding(tokens) + network.positional_embedding)[:, : int(ends.max()) + 1]
    for block in network.transformer.resblocks:
        x = _Block(block)(x, causal=True)
    return normalize(network.ln_final(x[range(len(x)), ends]) @ network.text_projection)


class _Block:
    def __init__(self, block: ResidualAttentionBlock) -> None:
        layer, widen, narrow = block.attn, block.mlp.c_fc, block.mlp.c_proj
        self._heads, self._norms = layer.num_heads, (block.ln_1, block.ln_2)
        self._by_head = [part.unflatten(0, (3, self._heads, -1)) for part in (layer.in_proj_weight, layer.in_proj_bias)]
        self._qkv = Frozen(layer.in_proj_weight, layer.in_proj_bias)
        self._out = Frozen(layer.out_proj.weight, layer.out_proj.bias)
        # x·sigmoid(cx) is silu(cx)/c, and the weights can take both factors.
        self._widen = Frozen(QUICK_GELU * widen.weight, QUICK_GELU * widen.bias)
        self._narrow = Frozen(narrow.weight / QUICK_GELU, narrow.bias)

    def __call__(self, x: Tensor, causal: bool = False) -> Tensor:
        q, k, v = self._qkv(self._norms[0](x)).unflatten(2, (3, self._heads, -1)).permute(2, 0, 3, 1, 4)
        return self._finish(x, scaled_dot_product_attention(q, k, v, is_causal=causal).transpose(1, 2).flatten(2))

    def first_token(self, x: Tensor) -> Tensor:
        """With one query, no key or value need be made: q·(Ky) = (Kᵀq)·y, and Σ a(Vy) = V(Σ ay)."""
        y, ((Q, K, V), (q_bias, _, v_bias)) = self._norms[0](x), self._by_head
        q = torch.einsum("nd,hed->nhe", y[:, 0], Q) + q_bias
        mixed = scaled_dot_product_attention(torch.einsum("nhe,hed->nhd", q, K), y, y, scale=q.shape[2] ** -0.5)
        return self._finish(x[:, 0], (torch.einsum("nhd,hed->nhe", mixed, V) + v_bias).flatten(1))

    def _finish(self, x: Tensor, attended: Tensor) -> Tensor:
        x = self._out(attended).add_(x)
        return x.add_(self._narrow(self._widen.then_silu(self._norms[1](x))))
