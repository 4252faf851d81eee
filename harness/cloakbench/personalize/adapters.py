"""Small sets of weights to train in place of the whole model."""

import torch
from peft import LoraConfig, inject_adapter_in_model
from torch import Tensor, nn

from cloakbench.diffusion.draws import Draws
from cloakbench.diffusion.model import Model
from cloakbench.errors import BrokenRun
from cloakbench.personalize.optimizer import Learned

ATTENTION = ("to_q", "to_k", "to_v", "to_out.0")
GEGLU = ("ff.net.0.proj",)


def linear_layers(model: Model, endings: tuple[str, ...]) -> dict[str, nn.Linear]:
    """Of the UNet."""
    return {name: layer for name, layer in model.unet.named_modules() if name.endswith(endings)}


def keys_and_values(model: Model) -> Learned:
    """The projections through which the UNet reads the prompt."""
    return Learned([layer.weight for layer in linear_layers(model, ("attn2.to_k", "attn2.to_v")).values()], [])


def add_lora(model: Model, rank: int, draws: Draws, layers: tuple[str, ...] = ATTENTION) -> Learned:
    """To a copy's UNet, as diffusers' example does. They change nothing until they are trained."""
    if not model.is_copy:
        raise BrokenRun("the shared base model must not get adapters; give them to model.copy()")
    config = LoraConfig(r=rank, lora_alpha=rank, init_lora_weights="gaussian", target_modules=list(layers))
    with draws.as_global("adapters"):
        inject_adapter_in_model(config, model.unet)
    model.unet.requires_grad_(False).eval()
    return Learned([weight for name, weight in model.unet.named_parameters() if ".lora_" in name], [])


class Kronecker(nn.Module):
    """weight + A ⊗ B, where A is rows × columns and B starts at 0."""

    def __init__(self, weight: Tensor, rows: int, columns: int, generator: torch.Generator) -> None:
        super().__init__()
        self.A = nn.Parameter((torch.randn(rows, columns, generator=generator) / rows).to(weight), False)
        self.B = nn.Parameter(weight.new_zeros(weight.shape[0] // rows, weight.shape[1] // columns), False)

    def forward(self, weight: Tensor) -> Tensor:
        return weight + torch.kron(self.A, self.B)


class NewToken(nn.Module):
    """An embedding table with one more row, kept apart so that weight decay cannot touch the others."""

    def __init__(self, table: nn.Module, token: int, start: Tensor) -> None:
        super().__init__()
        self.table, self.token, self.vector = table, token, nn.Parameter(start.clone(), False)

    def forward(self, tokens: Tensor) -> Tensor:
        is_new = tokens == self.token
        return torch.where(is_new[..., None], self.vector, self.table(tokens.masked_fill(is_new, 0)))
