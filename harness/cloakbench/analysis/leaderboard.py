"""The records of one experiment, by cell."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

import pandas as pd

from cloakbench.analysis import labels
from cloakbench.analysis.edits import comparable, current_code
from cloakbench.analysis.view import View
from cloakbench.catalog import CONTROLS, METRICS, PLAIN, Cell, plain_first
from cloakbench.config.methods import OUTSIDE, base_of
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
    codes: dict[str, str | None]  # today's, of the users' code on its leaderboard

    @property
    def title(self) -> str:
        return labels.title(self.cell.method)

    @property
    def qualifier(self) -> str:
        measured = self.settings.get(OUTSIDE, {}).get(self.cell.dataset)
        own = (
            f"from another program, {labels.outside(measured)}"
            if measured
            else labels.qualifier(self.cell.method, self.settings)
        )
        return "; ".join(filter(None, [own, self.source and f"records from {self.source}"]))

    @property
    def source(self) -> str | None:
        """The lab that ran it, if not this one."""
        return self.records[0].source if self.records else None

    @property
    def description(self) -> str:
        recorded = (part.description for r in self.records for part in r.own.values() if part.kind == "method")
        return next(recorded, "") or labels.description(self.cell.method, self.settings)

    @cached_property
    def failures(self) -> list[str]:
        return [f"{record.subject}: {record.failure}" for record in self.records if record.failure]

    @cached_property
    def finished(self) -> list[Record]:
        """An interrupted run leaves some subjects with an earlier run's record: of other code, or of fewer metrics."""
        sound = [record for record in self.records if not record.failure]
        code = max(sound, key=lambda record: record.time).fingerprint if sound else None
        current = [record for record in sound if record.fingerprint == code]
        measured = {name for record in current for name in record.scores} & set(self.metrics)
        return [record for record in current if measured <= record.scores.keys()]

    @cached_property
    def problems(self) -> list[str]:
        """Why the cell is not complete."""
        recorded = {record.subject for record in self.records}
        settled = {record.subject for record in self.finished} | {r.subject for r in self.records if r.failure}
        lacking = {
            "no result for {}": [name for name in self.cohort.subjects if name not in recorded],
            "other code or fewer metrics for {}": sorted(recorded - settled),
        }
        return self.failures + [text.format(labels.some(names)) for text, names in lacking.items() if names]

    @cached_property
    def status(self) -> str:
        if self.problems:
            return "failed" if self.failures else "unfinished"
        first = self.records[0]
        today = cell_code(base_of(self.cell.method, self.settings), bool(first.adversary_settings.get("purifier")))
        edited = any(part.code != self.codes[key] for record in self.records for key, part in record.own.items())
        kept = any(name in self.metrics for record in self.records for name in record.older_scores)
        return "older code" if first.code and (kept or edited or first.code != today) else ""

    @cached_property
    def scores(self) -> pd.DataFrame:
        """Its finished subjects by their metrics.

        None for a failed cell: what makes a method fail on a subject may also be what makes it look strong on others.
        """
        records = [] if self.failures else self.finished
        metrics = [name for name in self.metrics if records and name in records[0].scores]
        rows = [[record.scores[name] for name in metrics] for record in records]
        return pd.DataFrame(rows, [record.subject for record in records], metrics, dtype=float)

    def applies(self, metric: str) -> bool:
        """The controls change no pixel, so they have no perceptibility."""
        return self.cell.method not in CONTROLS or METRICS[metric].kind == "generation"


@dataclass(frozen=True)
class Leaderboard:
    setup: dict[str, Any]
    view: View
    rows: list[Row]

    @classmethod
    def of(cls, setup: dict[str, Any], records: list[Record], view: View, selected: Collection[Cell]) -> "Leaderboard":
        """Every cell that the view shows, and every selected one even without a record. `records` are oldest first."""
        newest: dict[Cell, dict[str, Record]] = {cell: {} for cell in selected}
        shown = list(filter(view.shows, records))
        codes = {key: current_code(part) for record in shown for key, part in record.own.items()}
        for record in filter(None, (comparable(record, codes) for record in shown)):
            newest.setdefault(record.cell, {})[record.subject] = record
        newest = {
            Cell(name, cell.dataset, adversary=cell.adversary): {} for cell in selected for name in CONTROLS
        } | newest
        rows = [
            Row(
                cell,
                view.cohorts[cell.dataset],
                view.methods[cell.method],
                [record for _, record in sorted(newest[cell].items())],
                view.metrics_of(cell.dataset),
                codes,
            )
            for cell in sorted(newest)
        ]
        useful = (row for row in rows if row.cell.method not in CONTROLS or any(map(row.applies, row.metrics)))
        return cls(setup, view, list(useful))

    @property
    def preset(self) -> str:
        return self.setup["preset"]

    @cached_property
    def metrics(self) -> list[str]:
        return [metric for metric in self.view.metrics if any(metric in row.metrics for row in self.rows)]

    @cached_property
    def datasets(self) -> list[str]:
        return sorted({row.cell.dataset for row in self.rows if row.cell.method not in CONTROLS})

    def adversary_of(self, dataset: str) -> str:
        """The one that its leaderboards, tables and charts are about: the plain one, if it was run."""
        cells = (row.cell for row in self.rows if row.cell.dataset == dataset and row.cell.method not in CONTROLS)
        return min((cell.adversary for cell in cells), key=plain_first, default=PLAIN)

    def rows_of(self, dataset: str, adversary: str | None = None) -> list[Row]:
        wanted = dataset, adversary or self.adversary_of(dataset)
        return [row for row in self.rows if (row.cell.dataset, row.cell.adversary) == wanted]

    @cached_property
    def not_measured(self) -> dict[str, str]:
        """For each metric that some finished cell lacks, why."""
        reasons: dict[tuple[datetime, str], str] = {}
        for row in self.rows:
            for metric in filter(row.applies, set(row.metrics) - set(row.scores.columns)):
                left_out = "The run that made those cells did not ask for it. Run them again."
                lacking = (record for record in row.finished if metric not in record.scores and not row.failures)
                reasons |= {(record.time, metric): record.not_measured.get(metric, left_out) for record in lacking}
        newest = {metric: reason for (_, metric), reason in sorted(reasons.items())}
        return {metric: newest[metric] for metric in self.metrics if metric in newest}

    @cached_property
    def notes(self) -> list[str]:
        records = (record for row in self.rows for record in row.records if record.note)
        return sorted({f"{record.cell.dataset}, {record.subject}: {record.note}." for record in records})

    def long(self) -> pd.DataFrame:
        """One row per subject and metric, of the complete cells: means over it can then be compared."""
        lines = [
            (self.preset, cell.dataset, cell.method, cell.budget, cell.adversary, subject, metric, value)
            for cell, scores in ((row.cell, row.scores) for row in self.rows if not row.problems)
            for subject, values in zip(scores.index, scores.to_numpy().tolist(), strict=True)
            for metric, value in zip(scores.columns.tolist(), values, strict=True)
        ]
        return pd.DataFrame(lines, columns=COLUMNS).sort_values(COLUMNS[:-1], ignore_index=True)
