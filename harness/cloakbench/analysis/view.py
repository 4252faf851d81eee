"""Which of a setup's records belong on one leaderboard."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from cloakbench.catalog import CONTROLS, METRICS
from cloakbench.config.schema import Settings
from cloakbench.data.drawn import DRAWN
from cloakbench.store.records import Cohort, Record


@dataclass(frozen=True)
class View:
    cohorts: dict[str, Cohort]  # by dataset
    methods: dict[str, dict[str, Any]]  # their settings
    metrics: list[str]
    caveat: str
    primary: str | None = None  # for results from elsewhere, which lack the usual metrics

    @classmethod
    def of_settings(cls, records: list[Record], settings: Settings, cohorts: Mapping[str, Cohort]) -> "View":
        """A run's. A dataset outside `cohorts` is as it was last run under such settings."""
        others = {r.cell.dataset: r.cohort for r in records if _fits(r.cell.dataset, r.cohort, settings)}
        methods = {name: settings.method.get(name, {}) for name in (*settings.method, *CONTROLS)}
        return cls(others | dict(cohorts), methods, settings.active_metrics, settings.caveat)

    @classmethod
    def of_records(cls, records: list[Record]) -> "View":
        """Each dataset and method as it was last run."""
        cohorts = {record.cell.dataset: record.cohort for record in records}
        current = [record for record in records if record.cohort == cohorts[record.cell.dataset]]
        controls: dict[str, dict[str, Any]] = {name: {} for name in CONTROLS}
        methods = controls | {record.cell.method: record.method_settings for record in current}
        named = {metric for record in current for metric in (*record.scores, *record.not_measured)}
        return cls(cohorts, methods, [metric for metric in METRICS if metric in named], records[-1].caveat)

    def shows(self, record: Record) -> bool:
        cell, cohort = record.cell, self.cohorts.get(record.cell.dataset)
        same_subjects = record.cohort is cohort or record.cohort == cohort
        return same_subjects and record.method_settings == self.methods.get(cell.method)

    def metrics_of(self, dataset: str) -> list[str]:
        return [name for name in self.metrics if self.cohorts[dataset].faces or not METRICS[name].faces_only]


def _fits(dataset: str, cohort: Cohort, settings: Settings) -> bool:
    """Whether a run with these settings could have had this cohort."""
    entry, count = settings.dataset.get(dataset), len(cohort.subjects)
    if entry is None or (entry.prompts, entry.faces, entry.selection) != (
        cohort.prompts,
        cohort.faces,
        cohort.selection,
    ):
        return False
    if cohort.drawn != (cohort.family in DRAWN and not entry.folder):
        return False
    return count == settings.subjects or (
        count < settings.subjects and not cohort.drawn and settings.allow_fewer_subjects
    )
