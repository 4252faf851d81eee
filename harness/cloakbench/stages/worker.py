"""What the stages of one process share: the plan, the cache, and the model once somebody needs it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from cloakbench.catalog import METRICS
from cloakbench.stages.plan import Plan
from cloakbench.stages.priors import Priors
from cloakbench.stages.progress import Progress
from cloakbench.store.cache import Cache
from cloakbench.store.code import import_unchanged

if TYPE_CHECKING:
    from cloakbench.diffusion.model import Model

SHARED_MODULES = (
    "diffusion.load",
    "diffusion.sample",
    "metrics.build",
    "personalize.divergence",
    "personalize.dreambooth",
)


@dataclass(frozen=True)
class Output:
    """What a stage adds to a record."""

    seconds: dict[str, float]
    fresh: bool  # the seconds were spent in this run
    images: dict[str, str] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)
    training_set: dict[str, float] = field(default_factory=dict)
    perturbation: str | None = None


@dataclass
class Worker:
    plan: Plan
    progress: Progress
    device: str
    workers: int = 1
    _ready: bool = False

    @cached_property
    def cache(self) -> Cache:
        return Cache(self.plan.store)

    @cached_property
    def model(self) -> "Model":
        self.get_ready()
        from cloakbench.diffusion.hardware import Hardware
        from cloakbench.diffusion.load import load_model

        return load_model(self.plan.checkpoint, self.device, Hardware.of(self.plan.settings))

    @cached_property
    def priors(self) -> Priors:
        return Priors(self.plan.settings, self.cache, self.progress, lambda: self.model, self.plan.model)

    def get_ready(self) -> None:
        """Before the first computation: fix the code, and take this worker's share of the hardware."""
        if not self._ready:
            modules = [self.plan.settings.catalog_entry(name).module for name in self.plan.settings.methods]
            modules += [f"metrics.{METRICS[name].module}" for name in self.plan.metrics]
            import_unchanged([*modules, *SHARED_MODULES])
            from cloakbench.diffusion.device import take

            take(self.device, self.plan.settings.threads, self.workers)
            self._ready = True

    @contextmanager
    def timing(self, stage: str, seconds: dict[str, float]) -> Iterator[None]:
        from cloakbench.diffusion.device import synchronize

        start = time.perf_counter()
        yield
        synchronize(self.device)
        seconds[stage] = time.perf_counter() - start
