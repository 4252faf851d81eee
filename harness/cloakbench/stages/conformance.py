"""A user's method on trial: one drawn face, the pocket model, and the method's own defaults."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from cloakbench.config.load import load_settings
from cloakbench.config.options import Options
from cloakbench.data.drawn import draw_subject
from cloakbench.data.images import Pixels
from cloakbench.diffusion.checkpoint import locate
from cloakbench.diffusion.load import load_model
from cloakbench.diffusion.pixels import to_tensor
from cloakbench.stages.method import ConfiguredMethod
from cloakbench.stages.priors import Priors
from cloakbench.stages.progress import Progress
from cloakbench.store.cache import Cache

BUDGET = 8
PROBES = 8  # draws of the objective


class Trial:
    def __init__(self, name: str, folder: Path) -> None:
        self.name, self._folder, self._runs = name, folder, 0
        self._settings = load_settings(Options.of(preset="pocket", method=name))
        self._model, self._subject = (
            load_model(locate(self._settings.model)),
            draw_subject("faces", 0, self._settings.size),
        )
        self._method = ConfiguredMethod(name, "faces", self._settings)
        self._images = {str(index): image for index, image in enumerate(self._subject.protect)}
        self.clean, self.budget = self._subject.protect, BUDGET
        self.has_objective = self._method.entry.load().objective is not None

    def protect(self, name: str | None = None) -> Pixels:
        """Afresh at each call."""
        self._runs += 1
        cache, method = Cache(self._folder / str(self._runs)), replace(self._method, name=name or self.name)
        priors = Priors(self._settings, cache, Progress(print), lambda: self._model, None)
        digest = method.protect(self._subject.name, self._images, self._subject.support, BUDGET, priors).images
        assert digest
        return cache.get(digest)

    def objective(self, images: Pixels) -> float:
        """Under the same draws at each call, which the method has not seen."""
        task = self._method.task("probe", self._images, BUDGET, self._model, self._folder)
        objective = self._method.entry.load().objective(task, self._method.settings)
        with task.draws.as_global("global"), torch.no_grad():
            return float(np.mean([objective(to_tensor(images), task.draws).mean() for _ in range(PROBES)]))
