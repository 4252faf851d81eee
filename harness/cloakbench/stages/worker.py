"""What the stages of one process share: the plan, the cache, and the model once somebody needs it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from cloakbench.stages.plan import Plan
from cloakbench.stages.progress import Progress
from cloakbench.store.cache import Cache

if TYPE_CHECKING:
    from cloakbench.diffusion.model import Model


@dataclass(frozen=True)
class Output:
    """What a stage adds to a record."""

    seconds: dict[str, float]
    fresh: bool  # the seconds were spent in this run
    images: dict[str, str] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)


@dataclass
class Worker:
    plan: Plan
    progress: Progress
    device: str
    workers: int = 1

    @cached_property
    def cache(self) -> Cache:
        return Cache(self.plan.store)

    @cached_property
    def model(self) -> "Model":
        from cloakbench.diffusion.load import load_model

        self.take_hardware()
        return load_model(self.plan.checkpoint, self.device)

    def take_hardware(self) -> None:
        from cloakbench.diffusion.device import take

        take(self.device, self.plan.settings.threads, self.workers)

    @contextmanager
    def timing(self, stage: str, seconds: dict[str, float]) -> Iterator[None]:
        from cloakbench.diffusion.device import synchronize

        start = time.perf_counter()
        yield
        synchronize(self.device)
        seconds[stage] = time.perf_counter() - start
