"""Which records stand together, and in what order."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from cloakbench.catalog import CONTROLS, METHODS, METRICS, PRIMARY_METRIC, Cell
from cloakbench.store.code import cell_code
from cloakbench.store.records import Cohort, Record

COLUMNS = ["preset", "dataset", "method", "budget", "adversary", "subject", "metric", "value"]


@dataclass(frozen=True)
class Row:
    """One cell over all its subjects."""

    cell: Cell
    cohort: Cohort
    records: list[Record]
    metrics: list[str]  # those that the report shows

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
        return "older code" if any(record.code != cell_code(self.cell.method) for record in self.records) else ""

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
    """The methods at one dataset and budget, strongest first, and the controls."""

    dataset: str
    budget: int
    cohort: Cohort
    methods: list[Row]
    controls: list[Row]

    def rank(self, row: Row) -> int | None:
        """None for a control, and for a row without the primary metric: no other metric stands in for it."""
        if row.cell.method in CONTROLS or PRIMARY_METRIC not in row.means:
            return None
        return 1 + sum(_weakness(other) < _weakness(row) for other in self.methods)


@dataclass(frozen=True)
class Leaderboard:
    preset: str
    metrics: list[str]
    rows: list[Row]

    @classmethod
    def of(
        cls,
        records: list[Record],
        *,
        preset: str,
        metrics: list[str],
        method_settings: Mapping[str, Mapping[str, Any]],
        cohorts: Mapping[str, Cohort],
        selected: Collection[Cell],
    ) -> "Leaderboard":
        """Every recorded cell with these method settings and cohorts, and every selected one even without a record.

        `records` are oldest first. A dataset that `cohorts` does not name is shown as it was last run.
        """
        cohorts = {record.cell.dataset: record.cohort for record in records} | dict(cohorts)
        by_cell: dict[Cell, list[Record]] = defaultdict(list, {cell: [] for cell in selected})
        for record in records:
            method, cohort = record.cell.method, cohorts[record.cell.dataset]
            comparable = record.cohort.key == cohort.key and record.method_settings == method_settings.get(method, {})
            if comparable and (method in METHODS or method in CONTROLS):
                by_cell[record.cell].append(record)
        return cls(
            preset, metrics, [Row(cell, cohorts[cell.dataset], by_cell[cell], metrics) for cell in sorted(by_cell)]
        )

    @cached_property
    def tables(self) -> list[Table]:
        groups = defaultdict(list)
        for row in self.rows:
            if row.cell.method not in CONTROLS:
                groups[row.cell.dataset, row.cell.budget].append(row)
        controls = [row for row in self.rows if row.cell.method in CONTROLS and any(map(row.applies, self.metrics))]
        return [
            Table(
                dataset,
                budget,
                rows[0].cohort,
                sorted(rows, key=_weakness),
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
                for metric in filter(row.applies, set(self.metrics) - record.scores.keys()):
                    left_out = "The run that made those cells did not ask for it. Run them again."
                    reasons[record.time, metric] = record.not_measured.get(metric, left_out)
        newest = {metric: reason for (_, metric), reason in sorted(reasons.items())}
        return {metric: newest[metric] for metric in self.metrics if metric in newest}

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


def _weakness(row: Row) -> float:
    sign = 1 if METRICS[PRIMARY_METRIC].better == "lower" else -1
    return sign * row.means[PRIMARY_METRIC] if PRIMARY_METRIC in row.means else float("inf")
