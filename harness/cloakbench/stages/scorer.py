"""Measuring protected and generated images."""

import math
from dataclasses import replace
from functools import partial
from itertools import combinations
from statistics import fmean
from typing import TYPE_CHECKING, Any

from cloakbench.catalog import CONSISTENCY, METRICS, PRIMARY, QUALITY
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
        """And the probes."""
        return self._score(self.metrics(subject, generation=False), protected.images["protected"], subject)

    def generation(self, generated: Output, subject: Subject) -> Output:
        metrics, images = self.metrics(subject, generation=True), generated.images["generated"]
        whole = self._score(metrics, images, subject)
        primary = [name for name in PRIMARY if name in metrics and self.settings.sample.images > 1]
        halves = {name: tuple(self.entry(name, images, subject, half).value for half in (0, 1)) for name in primary}
        return replace(whole, halves=halves)

    def training_set(self, subject: Subject) -> Output:
        """The traits of the images to protect, by those of the run's metrics that can tell."""

        def between_pairs(metric: str) -> Entry:
            measure, pairs = self.measure(metric, subject), combinations(self.cache.get(subject.originals), 2)
            return Entry(value=fmean(measure(a[None], b[None]) for a, b in pairs))

        traits = {name: self.entry(name, subject.originals, subject) for name in QUALITY if name in self._weights}
        for name in filter(self._weights.__contains__, CONSISTENCY):
            inputs = [name, "pairs", subject.originals, self._weights[name], self._arguments(name, subject)]
            traits[name] = self.cache.once("score", metric_code(name), inputs, partial(between_pairs, name))
        return Output({}, fresh=False, training_set={name: entry.value for name, entry in traits.items()})

    def metrics(self, subject: Subject, *, generation: bool) -> list[str]:
        measurable = (name for name in self.settings.metrics_of(subject.dataset) if name in self._weights)
        return [name for name in measurable if (METRICS[name].kind == "generation") == generation]

    def entry(self, metric: str, images: str, subject: Subject, half: int | None = None) -> Entry:
        spec = METRICS[metric]
        originals = spec.kind != "generation" or (
            spec.follows_compare_with and self.settings.compare_with == "originals"
        )
        against = subject.originals if originals else subject.references
        network = self.worker.plan.model if spec.kind == "probe" else self._weights[metric]
        inputs = [metric, spec.own and spec.own.key, images, half, against, network, self._arguments(metric, subject)]
        return self.cache.once(
            "score", metric_code(metric), inputs, partial(self._compute, metric, images, half, against, subject)
        )

    def measure(self, metric: str, subject: Subject) -> "Measure":
        self.worker.get_ready()
        from cloakbench.metrics.build import build

        arguments = self._arguments(metric, subject)
        if (key := key_of(metric, arguments)) not in self._measures:
            networks = [self.worker.model] if METRICS[metric].kind == "probe" else self.worker.plan.metrics[metric]
            self._measures[key] = build(metric, networks, **arguments)
        return self._measures[key]

    def _score(self, metrics: list[str], images: str, subject: Subject) -> Output:
        entries = {metric: self.entry(metric, images, subject) for metric in metrics}
        return Output(
            seconds={"score": sum(entry.seconds["score"] for entry in entries.values())} if entries else {},
            fresh=all(entry.fresh for entry in entries.values()),
            scores={metric: entry.value for metric, entry in entries.items()},
        )

    def _arguments(self, metric: str, subject: Subject) -> dict[str, Any]:
        available = dict(self.settings) | self.settings.dataset[subject.dataset].prompts
        # The metrics' networks would take 2 GB from training.
        available["device"] = "cpu" if self.settings.low_memory else self.worker.plan.model["device"]
        return {name: available[name] for name in METRICS[metric].settings}

    def _compute(self, metric: str, images: str, half: int | None, against: str, subject: Subject) -> Entry:
        entry, measure = Entry(), self.measure(metric, subject)
        with self.worker.timing("score", entry.seconds):
            entry.value = measure(
                self.cache.get(images)[slice(None) if half is None else slice(half, None, 2)], self.cache.get(against)
            )
        if not math.isfinite(entry.value):
            raise BrokenRun(f"metric {metric} came out as {entry.value}")
        return entry
