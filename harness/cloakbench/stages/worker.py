"""What the stages of one process share: the plan, the cache, and the model once somebody needs it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING

from cloakbench.catalog import METRICS, PURIFIERS
from cloakbench.diffusion.checkpoint import Checkpoint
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
    "personalize.trainers",
)


@dataclass(frozen=True)
class Output:
    """What a stage adds to a record."""

    seconds: dict[str, float]
    fresh: bool  # the seconds were spent in this run
    images: dict[str, str] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)
    halves: dict[str, tuple[float, float]] = field(default_factory=dict)
    training_set: dict[str, float] = field(default_factory=dict)
    perturbation: str | None = None


@dataclass
class Worker:
    plan: Plan
    progress: Progress
    device: str
    workers: int = 1
    _ready: bool = False
    _models: "dict[str, Model]" = field(default_factory=dict)
    _victims: dict[str, Priors] = field(default_factory=dict)

    @cached_property
    def cache(self) -> Cache:
        return Cache(self.plan.store)

    @property
    def model(self) -> "Model":
        """The surrogate."""
        return self._load(self.plan.checkpoint)

    @cached_property
    def priors(self) -> Priors:
        return Priors(self.plan.settings, self.cache, self.progress, lambda: self.model, self.plan.model)

    def victim(self, name: str) -> Priors:
        """An adversary's model, seed and class images."""
        settings, adversary = self.plan.settings, self.plan.settings.adversary[name]
        if adversary.victim is None and adversary.seed is None:
            return self.priors
        if name not in self._victims:
            model = {key: (adversary.victim or {}).get(key, usual) for key, usual in self.plan.model.items()}
            seeded = settings.model_copy(update={"seed": settings.seed if adversary.seed is None else adversary.seed})
            load = partial(self._load, self.plan.victims.get(name, self.plan.checkpoint))
            self._victims[name] = Priors(seeded, self.cache, self.progress, load, model)
        return self._victims[name]

    def _load(self, checkpoint: Checkpoint) -> "Model":
        """The surrogate stays loaded, and so does the last of the other models."""
        self.get_ready()
        from cloakbench.diffusion.hardware import Hardware
        from cloakbench.diffusion.load import load_model

        key, surrogate = checkpoint.model_dump_json(), self.plan.checkpoint.model_dump_json()
        for other in self._models.keys() - {key}:
            self._models[other].park()
            if key not in self._models and key != surrogate != other:
                del self._models[other]
        if key not in self._models:
            self._models[key] = load_model(checkpoint, self.device, Hardware.of(self.plan.settings))
        return self._models[key]

    def get_ready(self) -> None:
        """Before the first computation: fix the code, and take this worker's share of the hardware."""
        if self._ready:
            return
        settings = self.plan.settings
        modules = [settings.catalog_entry(name).module for name in settings.methods if name not in settings.protected]
        modules += [f"metrics.{module}" for name in self.plan.metrics if (module := METRICS[name].module)]
        modules += [f"purifiers.{module}" for name in self.plan.purifiers if (module := PURIFIERS[name].module)]
        import_unchanged([*filter(None, modules), *SHARED_MODULES])
        from cloakbench.diffusion.device import take

        take(self.device, settings.threads, self.workers)
        self._ready = True

    @contextmanager
    def timing(self, stage: str, seconds: dict[str, float]) -> Iterator[None]:
        from cloakbench.diffusion.device import synchronize

        start = time.perf_counter()
        yield
        synchronize(self.device)
        seconds[stage] = time.perf_counter() - start
