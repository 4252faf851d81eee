"""Noticing that a user's code has altered the shared model, which would spoil every later result."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from cloakbench.diffusion.model import Model
from cloakbench.errors import BrokenRun

PARTS = ("vae", "unet", "text_encoder", "tokenizer", "sampler")


@contextmanager
def unaltered(model: Model, culprit: str) -> Iterator[None]:
    """If it is altered, it is loaded again in place, so that the run can go on with other cells."""
    before = _state(model)
    try:
        yield
    finally:
        if altered := [part for part, state in _state(model).items() if state != before[part]]:
            assert model.reload
            fresh = model.reload()
            for part in PARTS:
                object.__setattr__(model, part, getattr(fresh, part))
            raise BrokenRun(f"{culprit} altered the shared model's {altered[0]}; work on a Surrogate or model.copy()")


def _state(model: Model) -> dict[str, object]:
    networks = {name: _of_network(getattr(model, name)) for name in PARTS[:3]}
    return networks | {"tokenizer": len(model.tokenizer), "sampler": dict(model.sampler.config)}


def _of_network(network: torch.nn.Module) -> object:
    weights = list(network.parameters())
    # Sums of the bits, since a change through `.data` leaves no other trace.
    sums = [w.detach().view(torch.int32 if w.element_size() == 4 else torch.int16).sum() for w in weights]
    layers = [
        (type(m), m.training, id(getattr(m, "processor", None)), vars(m).get("forward"), _hooks(m))
        for m in network.modules()
    ]
    return [int(total) for total in sums], [(w.dtype, w.requires_grad) for w in weights], layers


def _hooks(module: torch.nn.Module) -> int:
    return len(module._forward_hooks) + len(module._forward_pre_hooks) + len(module._backward_hooks)
