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
from cloakbench.store.files import key_of

if TYPE_CHECKING:
    from cloakbench.metrics.measure import Measure


class Scorer:
    def __init__(self, worker: Worker) -> None:
        self.worker, self.cache, self.settings = worker, worker.cache, worker.plan.settings
        self._measures: dict[str, Measure] = {}
        self._weights = {
            metric: [self.cache.file_hash(file) for file in files] for metric, files in worker.plan.metrics.items()
        }

    def perceptibility(self, protected: Output, subject: Subject) -> Output:
        return self._score("perceptibility", protected.images["protected"], subject)

    def generation(self, generated: Output, subject: Subject) -> Output:
        return self._score("generation", generated.images["generated"], subject)

    def _score(self, kind: str, images: str, subject: Subject) -> Output:
        entries = {
            metric: self._entry(metric, images, subject)
            for metric in self.settings.metrics_of(subject.dataset)
            if metric in self._weights and METRICS[metric].kind == kind
        }
        return Output(
            seconds={"score": sum(entry.seconds["score"] for entry in entries.values())} if entries else {},
            fresh=all(entry.fresh for entry in entries.values()),
            scores={metric: entry.value for metric, entry in entries.items()},
        )

    def _entry(self, metric: str, images: str, subject: Subject) -> Entry:
        spec, settings = METRICS[metric], self.settings
        originals = spec.kind == "perceptibility" or (
            spec.follows_compare_with and settings.compare_with == "originals"
        )
        against = subject.originals if originals else subject.references
        available = dict(settings) | settings.dataset[subject.dataset].prompts
        arguments = {name: available[name] for name in spec.settings}
        inputs = [metric, images, against, self._weights[metric], arguments, metric_code(metric)]
        return self.cache.once("score", inputs, partial(self._compute, metric, arguments, images, against))

    def _compute(self, metric: str, arguments: dict[str, Any], images: str, against: str) -> Entry:
        from cloakbench.metrics.build import build

        if (key := key_of(metric, arguments)) not in self._measures:
            self.worker.get_ready()
            self._measures[key] = build(metric, self.worker.plan.metrics[metric], **arguments)
        entry = Entry()
        with self.worker.timing("score", entry.seconds):
            entry.value = self._measures[key](self.cache.get(images), self.cache.get(against))
        if not math.isfinite(entry.value):
            raise BrokenRun(f"{metric} came out as {entry.value}")
        return entry
