"""Timing one kind of step in steady state, in a process of its own, so that neither side inherits the other's setup."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from cloakbench.kernels.cores import cores

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["cloakbench.diffusion.load", "cloakbench.personalize.dreambooth", "pyiqa"])


class Rig(NamedTuple):
    folder: Path  # a checkpoint, or the metrics' weights
    device: str
    size: int
    settings: tuple[str, ...] = ()  # for our side, as after --set


class Step(NamedTuple):
    """`side(rig).name(tick, *arguments)` works without end, and ticks after each step."""

    side: type
    name: str
    arguments: tuple = ()


class Timed(NamedTuple):
    seconds: list[float]
    flops: int
    peak_bytes: int


class Flops(TorchDispatchMode):
    """Of matrix products and convolutions. Attention counts as in the fused kernels, which recompute their scores."""

    total = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        out, name = operator(*args, **(kwargs or {})), operator.name()
        if "_linear_pointwise" in name:
            self.total += 2 * args[0].numel() * args[1].shape[0]
        elif "flash_attention_for_cpu" in name:
            q, k = args[1:3] if "backward" in name else args[:2]
            self.total += (10 if "backward" in name else 4) * q.numel() * k.shape[2]
        elif formula := flop_registry.get(operator.overloadpacket):
            self.total += formula(*args, **(kwargs or {}), out_val=out)
        return out


class Enough(Exception):
    pass


@cache
def timed(step, rig, rounds):
    # Importing bitsandbytes starts CUDA, which does not survive a fork.
    with ProcessPoolExecutor(1, FORKS if rig.device == "cpu" else multiprocessing.get_context("spawn")) as process:
        return process.submit(_time, step, rig, rounds).result()


def _time(step, rig, rounds):
    """The first tick ends the setup. Two steps warm up, and the first has its FLOPs counted."""
    from cloakbench.diffusion.device import peak_memory, synchronize

    ticks, flops = [], Flops()
    compiles = any(setting.startswith("compile=") for setting in rig.settings)  # counting would turn that off

    def tick(*_):
        synchronize(rig.device)
        ticks.append(time.perf_counter())
        if len(ticks) == 1 and not compiles:
            counting.enter_context(flops)
        elif len(ticks) == 2:
            counting.close()
        elif len(ticks) == 3 + rounds:
            raise Enough

    with suppress(Enough), ExitStack() as counting:
        getattr(step.side(rig), step.name)(tick, *step.arguments)
    seconds = [after - before for before, after in pairwise(ticks[2:])]
    assert len(seconds) == rounds
    return Timed(seconds, flops.total, next(iter(peak_memory(rig.device).values())))


def forever(tick, action):
    while True:
        tick()
        action()


def peak_rate(device):
    """FLOP/s of a large convolution: the most that this hardware gives torch, in the precision that our side uses."""
    torch.set_num_threads(cores())
    dtype = torch.float32 if device == "cpu" else torch.bfloat16
    shapes, best = ((2 if device == "cpu" else 64, 256, 64, 64), (256, 256, 3, 3)), float("inf")
    x, weight = (torch.randn(s, dtype=dtype, device=device).to(memory_format=torch.channels_last) for s in shapes)
    for _ in range(20):
        start = time.perf_counter()
        torch.conv2d(x, weight, padding=1)[0, 0, 0, 0].item()
        best = min(best, time.perf_counter() - start)
    return 2 * x.numel() * 256 * 9 / best
