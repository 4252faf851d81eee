"""A run and a baseline file: whether they can be compared at all, and making the one from the other."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cloakbench.analysis.labels import some
from cloakbench.analysis.leaderboard import Leaderboard
from cloakbench.analysis.regression import Regression, compare, distances, summarize
from cloakbench.catalog import CONTROLS, METRICS, PLAIN, Cell
from cloakbench.config.tables import differences, flatten
from cloakbench.errors import InputError
from cloakbench.store.baseline import Baseline, Expected, Subjects
from cloakbench.store.records import Cohort

# All that protected images depend on. The model counts by its content, not by its name.
PROTECTION_SETUP = ("seed", "size", "model.hash", "model.prediction", "model.device")
LABELS = ("preset", "model.name", "model.revision")


@dataclass(frozen=True)
class Scope:
    """What a run measures."""

    setup: dict[str, Any]
    cohorts: dict[str, Cohort]
    metrics: dict[Cell, list[str]]  # of each selected cell, and of the controls

    @property
    def relevant_setup(self) -> dict[str, Any]:
        generates = any(METRICS[name].kind == "generation" for names in self.metrics.values() for name in names)
        flat = flatten(self.setup)
        return {key: flat[key] for key in flat if key in PROTECTION_SETUP or (generates and key not in LABELS)}

    @property
    def datasets(self) -> dict[str, Subjects]:
        cohorts = {cell.dataset: self.cohorts[cell.dataset] for cell in self.metrics}
        return {name: Subjects(names=cohort.subjects, pictures=cohort.pictures) for name, cohort in cohorts.items()}


def mismatches(baseline: Baseline, scope: Scope) -> list[str]:
    """Why the baseline's numbers say nothing about this run's."""
    ours = scope.relevant_setup
    problems = [
        f"{key} is {old!r} in the baseline and {new!r} here"
        for key, (old, new) in differences(baseline.setup, ours).items()
        if key in baseline.setup and key in ours  # otherwise the metrics differ, which is said below
    ]
    for name, subjects in scope.datasets.items():
        if (theirs := baseline.datasets.get(name, subjects)) == subjects:
            continue
        count = len(theirs.names)
        hint = (
            f"{count} subjects in the baseline (--subjects {count})"
            if count != len(subjects.names)
            else "other pictures"
        )
        problems.append(f"{name} has {hint}")
    for cell, metrics in scope.metrics.items():
        if (expected := baseline.get(cell)) and (odd := sorted(set(metrics) ^ expected.means.keys())):
            problems.append(f"only one of the two measures {', '.join(odd)} ({_options(baseline)})")
            break
    return problems


def require_comparable(baseline: Baseline, file: Path, scope: Scope, passed_over: Collection[Cell]) -> None:
    """`passed_over` are the baseline's cells that the user chose not to run."""
    problems = mismatches(baseline, scope)
    if new := [cell.id for cell in scope.metrics if cell.method not in CONTROLS and not baseline.get(cell)]:
        problems.append(f"the baseline lacks {some(new, 3)} ({_options(baseline)})")
    theirs = (expected.cell for expected in baseline.cells if expected.cell.method not in CONTROLS)
    if gone := [cell.id for cell in theirs if cell not in scope.metrics and cell not in passed_over]:
        problems.append(f"this run lacks {some(gone, 3)} (to check a part, select it with -k or --method)")
    if problems:
        lines = [f"Cannot compare this run with {file}:", *problems]
        raise InputError(
            "\n  ".join(lines) + "\nRun with the baseline's settings, or write a new one with --save-baseline."
        )


def kept_on_saving(file: Path, scope: Scope, methods: Collection[str]) -> Baseline | None:
    """The part of an existing file that this run does not replace. Methods that no longer exist are dropped."""
    if not file.exists():
        return None
    old = Baseline.read(file)
    kept = [entry for entry in old.cells if entry.cell not in scope.metrics and entry.cell.method in methods]
    if not (lost := [entry.cell.id for entry in kept if entry.cell.method not in CONTROLS]):
        return None
    if problems := mismatches(old, scope) or ["the metrics differ"] * (old.setup != scope.relevant_setup):
        raise InputError(
            f"{file} also holds {some(lost, 3)}, which cannot stay beside this run's cells: {problems[0]}. "
            "Run those too, delete the file, or name another."
        )
    return old.model_copy(update={"cells": kept})


def results_of(board: Leaderboard, scope: Scope) -> dict[Cell, Expected]:
    """Of the cells that have all their subjects, from today's code: older records say nothing about it."""
    finished = (row for row in board.rows if row.cell in scope.metrics and not row.status)
    return {row.cell: summarize(row.records, scope.metrics[row.cell]) for row in finished}


def make_baseline(results: dict[Cell, Expected], scope: Scope, kept: Baseline | None) -> Baseline:
    cells = sorted([*results.values(), *(kept.cells if kept else [])], key=lambda entry: entry.cell)
    datasets = (kept.datasets if kept else {}) | scope.datasets
    return Baseline(setup=scope.relevant_setup, datasets=dict(sorted(datasets.items())), cells=cells)


def regressions(baseline: Baseline, results: dict[Cell, Expected]) -> list[Regression]:
    pairs = ((old, results[old.cell]) for old in baseline.cells if old.cell in results)
    return [regression for old, new in pairs if (regression := compare(old, new))]


def widened(baseline: Baseline, results: dict[Cell, Expected]) -> Baseline:
    """With the differences from a repeat of the same run as known noise."""

    def widen(old: Expected) -> Expected:
        apart = distances(old, results[old.cell]) if old.cell in results else {}
        larger = {what: distance for what, distance in apart.items() if distance > old.spread.get(what, 0)}
        return old.model_copy(update={"spread": old.spread | larger})

    return baseline.model_copy(update={"cells": [widen(old) for old in baseline.cells]})


def _options(baseline: Baseline) -> str:
    cells = [entry.cell for entry in baseline.cells if entry.cell.method not in CONTROLS]
    metrics = [name for name in METRICS if any(name in entry.means for entry in baseline.cells)]
    until = "" if any(METRICS[name].kind == "generation" for name in metrics) else " --until protect"
    lists = {key: sorted({getattr(cell, key) for cell in cells}) for key in ("dataset", "budget", "adversary")}
    lists = {key: values for key, values in lists.items() if values != [PLAIN]}
    selection = " ".join(f"--{key} {','.join(map(str, values))}" for key, values in lists.items())
    return f"it was made with {selection} --metrics {','.join(metrics)}{until}"
