"""`--records`: another lab's cells, in place of those that were not run here."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import Any

from cloakbench.analysis.view import View
from cloakbench.catalog import CONTROLS, Cell
from cloakbench.config.names import NAME
from cloakbench.config.tables import differences, flatten
from cloakbench.errors import InputError
from cloakbench.store.records import Record, read_records

LABELS = ("model.name", "model.revision")  # a model counts by its content


def borrow(labs: dict[str, Path], setup: dict[str, Any]) -> list[Record]:
    """Their records of this setup, each marked with its lab's name. Oldest first."""
    records = []
    for lab, folder in labs.items():
        if not re.fullmatch(NAME, lab.replace("-", "_")):
            raise InputError(f"Rename --records {lab!r}: a name holds only letters, digits, - and _.")
        files = (file for pattern in ("records/*/*.json", "*/*.json", "*.json") for file in folder.glob(pattern))
        if not (theirs := read_records(files)):
            raise InputError(f"{folder} holds no records. Give --records a store, or a copy of its records folder.")
        if not (same := [record for record in theirs if not _apart(record.setup, setup)]):
            nearest = min((_apart(record.setup, setup) for record in theirs), key=len)
            raise InputError(f"The records of {lab} cannot stand beside this run's: {'; '.join(nearest[:3])}.")
        records += [record.model_copy(update={"source": lab, "setup": setup}) for record in same]
    return sorted(records, key=lambda record: record.time)


def require_shown(borrowed: list[Record], view: View, datasets: list[str]) -> list[str]:
    """Refuses a lab none of whose cells would appear. Returns lines on those that are left out."""
    lines = []
    for lab in dict.fromkeys(record.source for record in borrowed):
        theirs = [r for r in borrowed if r.source == lab and r.cell.method not in CONTROLS]
        if not any(record.cell.dataset in datasets and view.shows(record) for record in theirs):
            raise InputError(
                f"No record of {lab} has this run's subjects, pictures, prompts and method settings. "
                "Use their manifest, their --subjects and their config."
            )
        shown = {record.cell.method for record in theirs if view.shows(record)}
        if hidden := sorted({record.cell.method for record in theirs} - shown):
            lines.append(f"{lab}'s records of {', '.join(hidden)} have other subjects or settings, and are left out")
    return lines


def standing_in(own: list[Record], borrowed: list[Record], view: View, selected: Collection[Cell] = ()) -> list[Record]:
    """A cell comes whole from one place: from here if this run has it, or else from where it has the most scores."""
    counts: dict[Cell, Counter[str | None]] = defaultdict(Counter)
    for record in filter(view.shows, [*own, *borrowed] if borrowed else ()):
        counts[record.cell][record.source] += len(record.scores.keys() & view.metrics)
    sources = {cell: None if cell in selected else max(count, key=count.__getitem__) for cell, count in counts.items()}
    return [record for record in [*borrowed, *own] if sources.get(record.cell) == record.source]


def _apart(theirs: dict[str, Any], ours: dict[str, Any]) -> list[str]:
    found = differences(flatten(theirs), flatten(ours)).items()
    return [f"{key} is {a!r} there and {b!r} here" for key, (a, b) in found if key not in LABELS]
