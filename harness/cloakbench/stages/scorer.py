"""Measuring protected and generated images."""

import math
from functools import partial
from typing import TYPE_CHECKING, Any

from cloakbench.catalog import METRICS
from cloakbench.errors import BrokenRun
from cloakbench.stages.plan import Subject
from cloakbench.stages.worker import Output, Worker
from cloakbench.store.cache import Entry
from cloakbench.store.code import metric_code

if TYPE_CHECKING:
    from cloakbench.metrics.measure import Measure


class Scorer:
    def __init__(self, worker: Worker) -> None:
        self.worker, self.cache = worker, worker.cache
        self._measures: dict[str, Measure] = {}
        self._weights = {
            metric: [self.cache.file_hash(file) for file in files] for metric, files in worker.plan.metrics.items()
        }

    def perceptibility(self, protected: Output, subject: Subject) -> Output:
        return self._score("perceptibility", protected.images["protected"], subject.originals)

    def generation(self, generated: Output, subject: Subject) -> Output:
        return self._score("generation", generated.images["generated"], subject.references)

    def _score(self, kind: str, images: str, against: str) -> Output:
        entries = {
            metric: self.cache.once(
                "score",
                [metric, images, against, weights, self._settings(metric), metric_code(metric)],
                partial(self._compute, metric, images, against),
            )
            for metric, weights in self._weights.items()
            if METRICS[metric].kind == kind
        }
        return Output(
            seconds={"score": sum(entry.seconds["score"] for entry in entries.values())} if entries else {},
            fresh=all(entry.fresh for entry in entries.values()),
            scores={metric: entry.value for metric, entry in entries.items()},
        )

    def _settings(self, metric: str) -> dict[str, Any]:
        return self.worker.plan.settings.model_dump(include=set(METRICS[metric].settings))

    def _compute(self, metric: str, images: str, against: str) -> Entry:
        from cloakbench.metrics.build import build

        if metric not in self._measures:
            self.worker.get_ready()
            self._measures[metric] = build(metric, self.worker.plan.metrics[metric], **self._settings(metric))
        entry = Entry()
        with self.worker.timing("score", entry.seconds):
            entry.value = float(self._measures[metric](self.cache.get(images), self.cache.get(against)))
        if not math.isfinite(entry.value):
            raise BrokenRun(f"{metric} came out as {entry.value}")
        return entry
