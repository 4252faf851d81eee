"""diffusers' layers without the copies and passes that a CPU can do without. Weights and names stay as they are."""

from typing import Any

import torch
from diffusers import Transformer2DModel
from diffusers.models.attention_processor import Attention
from diffusers.models.resnet import ResnetBlock2D
from diffusers.models.upsampling import Upsample2D
from torch import Tensor, nn
from torch.nn import functional

from cloakbench.kernels.attention import attention
from cloakbench.kernels.linear import Linear, linear, suits

# Which of a 3×3 filter's taps each of the 4×4 filter's adds up.
_SIDE = torch.tensor([[0.0, 0, 1], [0, 1, 1], [1, 1, 0], [1, 0, 0]])
FOLD = torch.kron(_SIDE, _SIDE)


def tune_for_cpu(unet: nn.Module, vae: nn.Module, text_encoder: nn.Module) -> None:
    # Not the VAE: in this layout torch's group norm loses two digits on a whole picture.
    unet.to(memory_format=torch.channels_last)
    for module in (*unet.modules(), *vae.modules(), *text_encoder.modules()):
        for library, ours, applies in REPLACEMENTS:
            if type(module) is library and applies(module):
                module.__class__ = ours


class _Residual(ResnetBlock2D):  # type: ignore[misc]
    def forward(self, x: Tensor, temb: Tensor | None) -> Tensor:
        h = self.conv1(self.nonlinearity(self.norm1(x)))
        if temb is not None and self.time_emb_proj is not None:
            h = h + self.time_emb_proj(self.nonlinearity(temb))[:, :, None, None]
        h = self.conv2(self.nonlinearity(self.norm2(h)))
        return h + (x if self.conv_shortcut is None else self.conv_shortcut(x))


def _is_plain_residual(block: ResnetBlock2D) -> bool:
    extras = block.up or block.down or block.skip_time_act or block.dropout.p
    return not extras and block.time_embedding_norm == "default" and block.output_scale_factor == 1


class _Attention(Attention):  # type: ignore[misc]
    def forward(self, hidden_states: Tensor, encoder_hidden_states: Tensor | None = None, **more: Any) -> Tensor:
        if type(self.processor).__name__ != "AttnProcessor2_0" or any(value is not None for value in more.values()):
            return super().forward(hidden_states, encoder_hidden_states, **more)
        x = hidden_states
        if is_picture := x.ndim == 4:  # the VAE's, which brings its own norm and skip connection
            x = self.group_norm(x).flatten(2).mT
        context = x if encoder_hidden_states is None else encoder_hidden_states
        projections = self.to_q(x), self.to_k(context), self.to_v(context)
        mixed = attention(*(p.view(*p.shape[:2], self.heads, -1).transpose(1, 2) for p in projections))
        out = self.to_out[0](mixed.transpose(1, 2).flatten(2))
        return hidden_states + out.mT.reshape(hidden_states.shape) if is_picture else out


def _is_plain_attention(layer: Attention) -> bool:
    extras = layer.spatial_norm or layer.norm_cross or layer.norm_q or layer.norm_k or layer.dropout
    as_in_a_vae_or_unet = layer.residual_connection == (layer.group_norm is not None)
    return not extras and as_in_a_vae_or_unet and layer.rescale_output_factor == 1


class _Pointwise(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        """On one thread torch would take a slow path for a 1×1 filter."""
        if input.stride(1) != 1 or not suits(input):
            return super().forward(input)
        return linear(input.permute(0, 2, 3, 1), self.weight.flatten(1), self.bias).permute(0, 3, 1, 2)


def _is_pointwise(layer: nn.Conv2d) -> bool:
    return (layer.kernel_size, layer.stride, layer.padding, layer.groups) == ((1, 1), (1, 1), (0, 0), 1)


class _Transformer(Transformer2DModel):  # type: ignore[misc]
    def _get_output_for_continuous_inputs(self, hidden_states: Tensor, residual: Tensor, **shape: int) -> Tensor:
        """Tokens are channels-last already; diffusers would copy them to the other layout."""
        h = hidden_states.unflatten(1, residual.shape[2:])
        if self.use_linear_projection:
            return residual + self.proj_out(h).permute(0, 3, 1, 2)
        return residual + self.proj_out(h.permute(0, 3, 1, 2))


class _Upsample(Upsample2D):  # type: ignore[misc]
    def forward(self, x: Tensor, output_size: Any = None) -> Tensor:
        """Doubling each pixel and then a 3×3 filter is one transposed 4×4 filter, with 4 products in place of 9."""
        if output_size is not None or type(self.conv) is not nn.Conv2d or not suits(x):
            return super().forward(x, output_size)
        taps = self.conv.weight.permute(1, 2, 3, 0).flatten(1, 2)
        kernel = (FOLD.to(taps) @ taps).unflatten(1, (4, 4)).permute(0, 3, 1, 2)
        return functional.conv_transpose2d(x, kernel, self.conv.bias, stride=2, padding=1)


def _is_plain_upsample(layer: Upsample2D) -> bool:
    return layer.use_conv and layer.interpolate and layer.name == "conv" and layer.norm is None


REPLACEMENTS: list[tuple[type, type[nn.Module], Any]] = [
    (nn.Linear, Linear, lambda layer: True),
    (nn.Conv2d, _Pointwise, _is_pointwise),
    (ResnetBlock2D, _Residual, _is_plain_residual),
    (Attention, _Attention, _is_plain_attention),
    (Transformer2DModel, _Transformer, lambda layer: True),
    (Upsample2D, _Upsample, _is_plain_upsample),
]
