"""Putting the records of several stores together, but only those of one experiment."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cloakbench.analysis.view import View
from cloakbench.catalog import ALIASES, CONTROLS
from cloakbench.config.load import load_preset
from cloakbench.config.options import Options, as_list
from cloakbench.config.schema import levels
from cloakbench.config.tables import differences, flatten
from cloakbench.errors import InputError, unknown
from cloakbench.store.files import key_of
from cloakbench.store.records import Record, all_records

FILTERS = ("dataset", "method", "budget", "adversary")

Setup = dict[str, Any]
ByStore = dict[Path, list[Record]]


def setup_id(setup: Setup) -> str:
    return key_of(setup)[:8]


def one_setup(stores: list[Path], wanted: Callable[[Setup], bool]) -> ByStore:
    """Each store's records, oldest first, of the only wanted setup that all of them hold."""
    groups: dict[str, ByStore] = defaultdict(lambda: defaultdict(list))
    for store in stores:
        if not (records := all_records(store)):
            raise InputError(f"{store} holds no records. Name a store with --store=DIR, or run some cells first.")
        for record in records:
            groups[setup_id(record.setup)][store].append(record)
    setups = {name: next(iter(group.values()))[0].setup for name, group in groups.items()}
    common = [name for name, group in groups.items() if len(group) == len(set(stores)) and wanted(setups[name])]
    if len(common) == 1:
        return groups[common[0]]

    if common:
        problem = "The records have different shared settings, and cannot stand together. Choose with --setup ID:"
    elif any(map(wanted, setups.values())):
        problem = "These stores were made with different shared settings, and cannot be merged:"
    else:
        problem = "No records have the settings asked for. There are these; choose with --setup ID:"
    raise InputError("\n  ".join([problem, *_listing(groups, setups)]))


def merged(by_store: ByStore) -> list[Record]:
    return sorted((record for records in by_store.values() for record in records), key=lambda record: record.time)


def last_run(store: Path, setup: str | None, split: str) -> tuple[list[Record], View, str]:
    """A store's records of one split as each cell was last run, their view, and a sentence on any that are left out."""
    everything = merged(one_setup([store], lambda candidate: setup in (None, setup_id(candidate))))
    if not (records := [record for record in everything if bool(record.cohort.dev_from) == (split == "dev")]):
        raise InputError(f"{store} has no records of the split {split!r}. The splits are 'report' and 'dev'.")
    view = View.of_records(records)
    shown = list(filter(view.shows, records))
    hidden = len(records) - len(shown)
    return shown, view, f"Leaving out {hidden} earlier records of other subjects or settings." * bool(hidden)


def require_agreement(by_store: ByStore) -> None:
    """Otherwise one store's cells would drop out of the report without a word."""
    (first, ours), *others = ((store, View.of_records(records)) for store, records in by_store.items())
    cohorts, methods = (
        {name: (first, c) for name, c in ours.cohorts.items()},
        {n: (first, s) for n, s in _tables(ours).items()},
    )
    for store, view in others:
        for name, cohort in view.cohorts.items():
            if (seen := cohorts.setdefault(name, (store, cohort)))[1] != cohort:
                raise InputError(
                    f"{seen[0]} and {store} have other subjects or prompts for {name}, and cannot be merged."
                )
        for name, settings in _tables(view).items():
            other, theirs = methods.setdefault(name, (store, settings))
            for key, (a, b) in differences(flatten(theirs), flatten(settings)).items():
                raise InputError(f"{name}.{key} is {a!r} in {other} and {b!r} in {store}, so they cannot be merged.")


def _tables(view: View) -> dict[str, dict[str, Any]]:
    kinds = {"method": view.methods, "adversary": view.adversaries}
    return {f"{kind}.{name}": table for kind, tables in kinds.items() for name, table in tables.items()}


def _listing(groups: dict[str, ByStore], setups: dict[str, Setup]) -> list[str]:
    flat = {name: flatten(setup) for name, setup in setups.items()}
    first = next(iter(flat.values()))
    keys = list(dict.fromkeys(["preset", *(key for other in flat.values() for key in differences(first, other))]))[:6]
    return [
        f"{name}: {', '.join(f'{key} = {flat[name].get(key)}' for key in keys)} "
        f"({sum(map(len, group.values()))} records in {', '.join(map(str, group))})"
        for name, group in groups.items()
    ]


def selected(records: list[Record], options: Options) -> list[Record]:
    """By `--dataset`, `--method`, `--budget` and `--adversary`. The controls belong to every method and budget."""
    for name in FILTERS:
        if not (given := as_list(",".join(options.all(name)))):
            continue
        known = {str(getattr(record.cell, name)) for record in records}
        wanted = {meant for item in given for meant in _meanings(name, item)}
        for item in wanted - known:
            raise unknown(f"{name} in these records:", item, known)
        spared = CONTROLS if name in ("method", "budget") else ()
        records = [r for r in records if r.cell.method in spared or str(getattr(r.cell, name)) in wanted]
    return records


def _meanings(option: str, item: str) -> list[str]:
    if option != "budget":
        return load_preset("full").adversary_groups.get(item) or [ALIASES.get(item, item)]
    try:
        return [str(levels(item))]
    except ValueError as error:
        raise InputError(f"--budget {item}: {error}.") from None
