"""Which records stand together, and in what order."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from cloakbench.analysis import labels
from cloakbench.analysis.view import View
from cloakbench.catalog import CONTROLS, METRICS, Cell
from cloakbench.config.methods import base_of
from cloakbench.store.code import cell_code
from cloakbench.store.records import Cohort, Record

COLUMNS = ["preset", "dataset", "method", "budget", "adversary", "subject", "metric", "value"]


@dataclass(frozen=True)
class Row:
    """One cell over all its subjects."""

    cell: Cell
    cohort: Cohort
    settings: dict[str, Any]  # the method's
    records: list[Record]
    metrics: list[str]  # those that the report shows for its dataset

    @property
    def title(self) -> str:
        return labels.title(self.cell.method)

    @property
    def qualifier(self) -> str:
        return labels.qualifier(self.cell.method, self.settings)

    @property
    def description(self) -> str:
        return labels.description(self.cell.method, self.settings)

    @property
    def problems(self) -> list[str]:
        """Why the cell has no result. A mean over the other subjects could not be compared with the other rows."""
        failures = [f"{record.subject}: {record.failure}" for record in self.records if record.failure]
        missing = [name for name in self.cohort.subjects if name not in {record.subject for record in self.records}]
        return failures + ([f"no result for {', '.join(missing)}"] if missing else [])

    @property
    def status(self) -> str:
        if any(record.failure for record in self.records):
            return "failed"
        if self.problems:
            return "unfinished"
        code = cell_code(base_of(self.cell.method, self.settings))
        return "older code" if any(record.code != code for record in self.records) else ""

    @cached_property
    def scores(self) -> pd.DataFrame:
        """Subjects by metrics, of the metrics that every subject has."""
        by_subject = {} if self.problems else {record.subject: record.scores for record in self.records}
        return (
            pd.DataFrame.from_dict(by_subject, orient="index").reindex(columns=self.metrics).dropna(axis=1).sort_index()
        )

    @cached_property
    def means(self) -> dict[str, float]:
        return self.scores.mean().dropna().to_dict()

    def applies(self, metric: str) -> bool:
        """The controls change no pixel, so they have no perceptibility."""
        return self.cell.method not in CONTROLS or METRICS[metric].kind == "generation"


@dataclass(frozen=True)
class Table:
    """The methods at one dataset and budget, and the controls."""

    dataset: str
    budget: int
    cohort: Cohort
    rows: list[Row]
    controls: list[Row]

    @property
    def metrics(self) -> list[str]:
        return self.rows[0].metrics

    @cached_property
    def primary(self) -> str:
        """The metric that orders the methods."""
        finished = [row for row in self.rows if "dino_sim" in row.means or "face_sim" in row.means]
        identity = finished and not self.cohort.drawn and all("face_sim" in row.means for row in finished)
        return "face_sim" if identity else "dino_sim"

    @property
    def methods(self) -> list[Row]:
        """Strongest first."""
        return sorted(self.rows, key=self._likeness)

    @property
    def doubt(self) -> str | None:
        """A protection can only take away what fine-tuning would have gained."""
        control = {row.cell.method: self._likeness(row) for row in self.controls if self.primary in row.means}
        if len(control) == len(CONTROLS) and control["clean"] <= control["untuned"]:
            return "Fine-tuning on clean images did not beat the untuned model, so this ranking means little."
        return None

    def rank(self, row: Row) -> int | None:
        """None for a control, and for a row without the primary metric: no other metric stands in for it."""
        if row.cell.method in CONTROLS or self.primary not in row.means:
            return None
        return 1 + sum(self._likeness(other) < self._likeness(row) for other in self.rows)

    def _likeness(self, row: Row) -> float:
        return row.means.get(self.primary, float("inf"))


@dataclass(frozen=True)
class Leaderboard:
    setup: dict[str, Any]
    view: View
    rows: list[Row]

    @classmethod
    def of(cls, setup: dict[str, Any], records: list[Record], view: View, selected: Collection[Cell]) -> "Leaderboard":
        """Every cell that the view shows, and every selected one even without a record. `records` are oldest first."""
        newest: dict[Cell, dict[str, Record]] = {cell: {} for cell in selected}
        for record in filter(view.shows, records):
            newest.setdefault(record.cell, {})[record.subject] = record
        if any(METRICS[metric].kind == "generation" for metric in view.metrics):
            newest = {Cell(name, cell.dataset): {} for cell in selected for name in CONTROLS} | newest
        rows = [
            Row(
                cell,
                view.cohorts[cell.dataset],
                view.methods[cell.method],
                list(newest[cell].values()),
                view.metrics_of(cell.dataset),
            )
            for cell in sorted(newest)
        ]
        return cls(
            setup, view, [row for row in rows if row.cell.method not in CONTROLS or any(map(row.applies, row.metrics))]
        )

    @property
    def preset(self) -> str:
        return self.setup["preset"]

    @cached_property
    def metrics(self) -> list[str]:
        return [metric for metric in self.view.metrics if any(metric in row.metrics for row in self.rows)]

    @cached_property
    def tables(self) -> list[Table]:
        groups = defaultdict(list)
        for row in self.rows:
            if row.cell.method not in CONTROLS:
                groups[row.cell.dataset, row.cell.budget].append(row)
        controls = [row for row in self.rows if row.cell.method in CONTROLS]
        return [
            Table(
                dataset,
                budget,
                rows[0].cohort,
                rows,
                [c for c in controls if c.cell.dataset == dataset],
            )
            for (dataset, budget), rows in sorted(groups.items())
        ]

    @cached_property
    def not_measured(self) -> dict[str, str]:
        """For each metric that some finished cell lacks, why."""
        reasons = {}
        for row in self.rows:
            for record in [] if row.problems else row.records:
                for metric in filter(row.applies, set(row.metrics) - record.scores.keys()):
                    left_out = "The run that made those cells did not ask for it. Run them again."
                    reasons[record.time, metric] = record.not_measured.get(metric, left_out)
        newest = {metric: reason for (_, metric), reason in sorted(reasons.items())}
        return {metric: newest[metric] for metric in self.metrics if metric in newest}

    @cached_property
    def notes(self) -> list[str]:
        records = (record for row in self.rows for record in row.records if record.note)
        return sorted({f"{record.cell.dataset}, {record.subject}: {record.note}." for record in records})

    def long(self) -> pd.DataFrame:
        """One row per subject and metric."""
        lines = [
            (
                self.preset,
                row.cell.dataset,
                row.cell.method,
                row.cell.budget,
                row.cell.adversary,
                subject,
                metric,
                value,
            )
            for row in self.rows
            for (subject, metric), value in row.scores.stack().items()
        ]
        return pd.DataFrame(lines, columns=COLUMNS).sort_values(COLUMNS[:-1], ignore_index=True)
