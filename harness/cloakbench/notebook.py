"""The benchmark's stages as a library, for notebooks and scripts."""

import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cloakbench.analysis.leaderboard import Leaderboard
from cloakbench.analysis.merge import last_run
from cloakbench.config.load import load_settings
from cloakbench.config.options import Options
from cloakbench.config.tables import flatten
from cloakbench.data.images import Pixels
from cloakbench.errors import InputError, unknown
from cloakbench.stages import Scorer, Subject, Trainer
from cloakbench.stages.method import ConfiguredMethod
from cloakbench.stages.preflight import preflight
from cloakbench.stages.progress import Progress
from cloakbench.stages.surrogate import protect_subject
from cloakbench.stages.worker import Output, Worker
from cloakbench.store.files import make_store


class Bench:
    """Takes the options of `cloakbench run` as keywords: `Bench(dataset="faces", subjects=2, set=["train.steps=20"])`.

    It shares that command's cache, and so gives its numbers, but writes no records.
    """

    def __init__(self, **options: Any) -> None:
        self._given: dict[str, Any] = options | {"method": "noise"}
        parsed = Options.of(**self._given)
        settings = load_settings(parsed)
        make_store(parsed.store)
        plan = preflight(settings, settings.cells, parsed.store)
        self._worker = Worker(plan, Progress(print), plan.device)
        self._scorer = Scorer(self._worker)
        self.subjects: list[Subject] = [subject for data in plan.datasets.values() for subject in data.subjects]
        for metric, reason in plan.not_measured.items():
            warnings.warn(f"{metric} will not be measured. {reason}", stacklevel=2)

    def images(self, subject: Subject) -> Pixels:
        """Those to protect: 4 × H × W × RGB, in 8 bits."""
        return self._worker.cache.get(subject.originals)

    def protect(self, subject: Subject, method: str | Callable[..., Any], budget: int, **settings: Any) -> Pixels:
        """By a method's name, or by a function under `@protection`. `settings` are the method's own."""
        name, usual = method if isinstance(method, str) else method.__name__, self._worker.plan.settings
        options = Options.of(**self._given | {"method": name, "budget": budget})
        chosen = load_settings(options).methods[0]
        changes = [f"method.{chosen}.{key}={json.dumps(value)}" for key, value in flatten(settings).items()]
        options.given["set"] = options.all("set") + changes
        now = load_settings(options)
        configured = ConfiguredMethod(chosen, subject.dataset, usual.model_copy(update={"method": now.method}))
        return self._worker.cache.get(
            protect_subject(self._worker, configured, subject, now.budgets[0]).images["protected"]
        )

    def score(self, subject: Subject, protected: Pixels | None, adversary: str | None = None) -> dict[str, float]:
        """Fine-tune on the images, sample, and measure both. None stands for the clean control."""
        settings, clean, scores = self._worker.plan.settings, self.images(subject), dict[str, float]()
        if (adversary := adversary or settings.adversaries[0]) not in settings.adversaries:
            raise unknown("adversary of this Bench:", adversary, settings.adversaries)
        images = clean if protected is None else np.asarray(protected)
        if (images.dtype, images.shape) != (clean.dtype, clean.shape):
            raise InputError(f"Give uint8 images of shape {clean.shape}, not {images.dtype} of {images.shape}.")
        given = Output({}, fresh=False, images={"protected": self._worker.cache.put(images)})
        if protected is not None:
            scores |= self._scorer.perceptibility(given, subject).scores
        if settings.until != "protect":
            trainer = Trainer(self._worker, adversary)
            generated = trainer.personalize(subject, trainer.purify(subject, given))
            scores |= self._scorer.generation(generated, subject).scores
        return scores


def load_results(store: str | Path = ".cloakbench", setup: str | None = None, split: str = "report") -> pd.DataFrame:
    """A store's records, as in `results.csv`. `setup` chooses between shared settings, as for `cloakbench report`."""
    records, view, left_out = last_run(Path(store).expanduser(), setup, split)
    board = Leaderboard.of(records[0].setup, records, view, ())
    if left_out:
        warnings.warn(left_out, stacklevel=2)
    if troubled := [row.cell.id for row in board.rows if row.problems]:
        warnings.warn(f"These cells failed or are unfinished, and are left out: {', '.join(troubled)}.", stacklevel=2)
    return board.long()
