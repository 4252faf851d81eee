"""The trainers. Each prepares a copy of the model for the one training loop, and says which of its weights learn."""

from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.parametrize import register_parametrization

from cloakbench.config.prompts import VictimPrompts
from cloakbench.config.schema import Tuning
from cloakbench.diffusion.draws import Draws
from cloakbench.diffusion.model import Model
from cloakbench.errors import InputError
from cloakbench.personalize.adapters import ATTENTION, Kronecker, NewToken, add_lora, keys_and_values, linear_layers
from cloakbench.personalize.dreambooth import everything
from cloakbench.personalize.optimizer import Learned

NEW_WORD = "<subject>"


class Trainee(NamedTuple):
    model: Model
    learned: Learned
    prompts: VictimPrompts


def dreambooth(model: Model, prompts: VictimPrompts, settings: Tuning, draws: Draws) -> Trainee:
    """Ruiz et al. 2023, arXiv:2208.12242: the whole UNet and text encoder."""
    return Trainee(model, everything(model), prompts)


def lora(model: Model, prompts: VictimPrompts, settings: Tuning, draws: Draws) -> Trainee:
    """Hu et al. 2022, arXiv:2106.09685: a low-rank update of each projection in the UNet's attention."""
    return Trainee(model, add_lora(model, settings.rank, draws), prompts)


def krona(model: Model, prompts: VictimPrompts, settings: Tuning, draws: Draws) -> Trainee:
    """DiffuseKronA (Marjit et al. 2025, arXiv:2402.17412): the same projections get an update A ⊗ B.

    Not peft's LoKr, which splits inputs and outputs by one factor, and so cannot have the authors' 64 × 8 for A.
    """
    (rows, columns), updates = settings.factors, []
    for name, layer in linear_layers(model, ATTENTION).items():
        if layer.out_features % rows or layer.in_features % columns:
            raise InputError(
                f"DiffuseKronA's factors {rows} and {columns} do not divide {name}'s shape. Choose others."
            )
        updates.append(Kronecker(layer.weight, rows, columns, draws.common("adapters")))
        register_parametrization(layer, "weight", updates[-1])
    return Trainee(model, Learned([factor for update in updates for factor in update.parameters()], []), prompts)


def textual_inversion(model: Model, prompts: VictimPrompts, settings: Tuning, draws: Draws) -> Trainee:
    """Gal et al. 2023, arXiv:2208.01618: only the embedding of a new word, which starts as the class word's."""
    model, embedding = _with_new_word(model, prompts.class_word)
    return Trainee(model, Learned([], [embedding]), prompts.naming(NEW_WORD))


def custom_diffusion(model: Model, prompts: VictimPrompts, settings: Tuning, draws: Draws) -> Trainee:
    """Kumari et al. 2023, arXiv:2212.04488: cross-attention's keys and values, and a word that starts as a rare one."""
    model, embedding = _with_new_word(model, prompts.identifier)
    return Trainee(model, Learned(keys_and_values(model).unet, [embedding]), prompts.naming(NEW_WORD))


def prepare(trainer: str, base: Model, prompts: VictimPrompts, settings: Tuning, draws: Draws) -> Trainee:
    trainers = {f.__name__: f for f in (dreambooth, lora, krona, textual_inversion, custom_diffusion)}
    return trainers[trainer](base.copy(), prompts, settings, draws)


def _with_new_word(model: Model, like: str) -> tuple[Model, Tensor]:
    tokenizer, table = deepcopy(model.tokenizer), model.text_encoder.get_input_embeddings()
    start = table(torch.tensor(tokenizer.encode(like, add_special_tokens=False), device=model.device)).mean(dim=0)
    tokenizer.add_tokens(NEW_WORD)
    extended = NewToken(table, tokenizer.convert_tokens_to_ids(NEW_WORD), start)
    model.text_encoder.set_input_embeddings(extended)
    return replace(model, tokenizer=tokenizer), extended.vector
