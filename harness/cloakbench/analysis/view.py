"""Which of a setup's records belong on one leaderboard."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from cloakbench.catalog import CONTROLS, METRICS, PLAIN, Metric, Own
from cloakbench.config.methods import OUTSIDE, on_dataset
from cloakbench.config.own_files import described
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
    adversaries: dict[str, dict[str, Any]] = field(default_factory=lambda: {PLAIN: {}})  # their settings

    @classmethod
    def of_settings(cls, records: list[Record], settings: Settings, cohorts: Mapping[str, Cohort]) -> "View":
        """A run's. A dataset outside `cohorts` is as it was last run under such settings.

        So is a method or an adversary that the settings do not define, such as one from a file that was not given.
        """
        others = {r.cell.dataset: r.cohort for r in records if _fits(r.cell.dataset, r.cohort, settings)}
        recorded = [(record.cell.method, record.method_settings) for record in records if _is_foreign(record)]
        methods = _latest([*recorded, *settings.method.items()])
        adversaries = {record.cell.adversary: record.adversary_settings for record in records}
        known = (name for name, entry in settings.adversary.items() if entry.victim or not entry.model)
        adversaries |= {name: settings.recipe(name) for name in known}
        return cls(others | dict(cohorts), methods, settings.active_metrics, settings.caveat, None, adversaries)

    @classmethod
    def of_records(cls, records: list[Record]) -> "View":
        """Each dataset, method and adversary as it was last run. Users' metrics that they describe join the catalog."""
        cohorts = {record.cell.dataset: record.cohort for record in records}
        current = [record for record in records if record.cohort == cohorts[record.cell.dataset]]
        methods = _latest([(record.cell.method, record.method_settings) for record in current])
        adversaries = {record.cell.adversary: record.adversary_settings for record in current}
        _learn_metrics(current)
        named = {metric for record in current for metric in (*record.scores, *record.not_measured)}
        return cls(cohorts, methods, [name for name in METRICS if name in named], records[-1].caveat, None, adversaries)

    def shows(self, record: Record) -> bool:
        cell, cohort = record.cell, self.cohorts.get(record.cell.dataset)
        same_subjects = record.cohort is cohort or record.cohort == cohort
        same_adversary = record.adversary_settings == self.adversaries.get(cell.adversary)
        same_method = cell.method in self.methods and record.method_settings == on_dataset(
            self.methods[cell.method], cell.dataset
        )
        return same_subjects and same_adversary and same_method

    def metrics_of(self, dataset: str) -> list[str]:
        return [name for name in self.metrics if self.cohorts[dataset].faces or not METRICS[name].faces_only]


def _latest(tables: list[tuple[str, dict[str, Any]]]) -> dict[str, dict[str, Any]]:
    """By method. Another program's images may have been scored on one dataset at a time."""
    latest: dict[str, dict[str, Any]] = {name: {} for name in CONTROLS}
    for name, table in tables:
        latest[name] = {OUTSIDE: latest.get(name, {}).get(OUTSIDE, {}) | table[OUTSIDE]} if OUTSIDE in table else table
    return latest


def _is_foreign(record: Record) -> bool:
    return OUTSIDE in record.method_settings or any(part.kind == "method" for part in record.own.values())


def _learn_metrics(records: list[Record]) -> None:
    """So that a user's metric is shown without its file."""
    for part in (part for record in records for part in record.own.values()):
        if part.kind in ("perceptibility", "generation") and (
            part.name not in METRICS or described(METRICS[part.name].own)
        ):
            METRICS[part.name] = Metric(part.kind, part.better, "", part.description, part.decimals, own=Own(None))


def _fits(dataset: str, cohort: Cohort, settings: Settings) -> bool:
    """Whether a run with these settings could have had this cohort."""
    entry, count = settings.dataset.get(dataset), len(cohort.subjects)
    if entry is None or (entry.prompts, entry.faces, entry.selection) != (
        cohort.prompts,
        cohort.faces,
        cohort.selection,
    ):
        return False
    if (cohort.dev_from, cohort.identifier) != (settings.skipped or None, entry.identifier):
        return False
    if cohort.drawn != (cohort.family in DRAWN and not entry.folder):
        return False
    return count == settings.subjects or (
        count < settings.subjects and not cohort.drawn and settings.allow_fewer_subjects
    )
