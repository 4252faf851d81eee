"""How a model adapts to its machine. None of it changes what is computed, beyond float rounding."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cloakbench.config.schema import Compile, Settings


class Hardware(NamedTuple):
    low_memory: bool = False
    compile: Compile = "off"

    @classmethod
    def of(cls, settings: Settings) -> "Hardware":
        return cls(bool(settings.low_memory), settings.compile)


@cache
def caller(mode: Compile) -> Callable[..., Any]:
    """Calls a network. One compiled function serves all copies of it, so that a new subject compiles nothing."""
    if mode == "off":
        return _call
    torch._dynamo.config.skip_nnmodule_hook_guards = False  # by default, a hook added later would never be called
    torch._dynamo.config.recompile_limit = 64  # one for each network, batch size and set of learning weights
    return torch.compile(_call, mode=mode, dynamic=False)


def _call(network: torch.nn.Module, *inputs: Tensor) -> Any:
    return network(*inputs)
