"""Refusing settings that cannot be meant, with the nearest that could."""

import os
from collections.abc import Collection
from pathlib import Path

from pydantic import BaseModel, ValidationError

from cloakbench.catalog import METRICS, PURIFIERS
from cloakbench.config.names import check_name
from cloakbench.config.schema import DatasetSettings, ModelSettings, SampleSettings, Settings, TrainSettings
from cloakbench.config.tables import Table, check_keys, flatten
from cloakbench.errors import InputError, unknown


def invalid(error: ValidationError, prefix: str = "") -> InputError:
    lines, problems = [], error.errors()
    # Every adversary inherits a bad value in `train`.
    for problem in [problem for problem in problems if problem["loc"][:1] != ("adversary",)] or problems:
        key = ".".join(part for part in problem["loc"] if isinstance(part, str))
        reason = problem["msg"].removeprefix("Value error, ")
        what = f"Setting {prefix}{key} = {problem['input']!r}" if key else f"Settings {prefix}*"
        lines.append(f"{what}: {reason[0].lower()}{reason[1:]}.")
    return InputError("\n".join(lines))


def check_known(user: Table) -> None:
    sections: dict[str, type[BaseModel]] = {"model": ModelSettings, "train": TrainSettings, "sample": SampleSettings}
    check_keys("", user, [*Settings.model_fields, "purifier", "trainer"])
    for name, section in sections.items():
        check_keys(f"{name}.", user.get(name, {}), section.model_fields)
    for name, entry in user.get("dataset", {}).items():
        check_keys(f"dataset.{name}.", entry, DatasetSettings.model_fields)


def check_names(settings: Settings) -> None:
    selections: list[tuple[str, list[str], Collection[str]]] = [
        ("method", settings.methods, settings.method),
        ("dataset", settings.datasets, settings.dataset),
        ("metric", settings.metrics, METRICS),
    ]
    selections += [
        ("dataset", list(entry["prompts"]), settings.dataset) for entry in settings.method.values() if "train" in entry
    ]
    for kind, names, known in selections:
        for name in names:
            if name not in known:
                raise unknown(kind, name, known)
    for name in settings.dataset:
        check_name("dataset", name)


def check_metrics(settings: Settings) -> None:
    """Those that the user named must be within the run's reach."""
    if beyond := sorted(set(settings.metrics) - set(settings.active_metrics)):
        raise InputError(f"--until protect generates no images to measure {', '.join(beyond)} on. Drop one of the two.")
    measured = {metric for dataset in settings.datasets for metric in settings.metrics_of(dataset)}
    if idle := sorted(set(settings.metrics) - measured):
        raise InputError(
            f"No selected dataset is of faces, so {', '.join(idle)} cannot be measured. If {settings.datasets[0]} is, "
            f"add --set dataset.{settings.datasets[0]}.faces=true."
        )


def check_own_files(settings: Settings) -> None:
    """Settings are published, and the content of a file that one names would not be in any key."""
    methods = ((name, table) for name, table in settings.method.items() if name not in settings.protected)
    tables = [(f"method.{name}.", table, settings.catalog_entry(name).own) for name, table in methods]
    purifiers = ((name, a.purify, a.purifier) for name, a in settings.adversary.items() if a.purifier)
    tables += [(f"adversary.{name}.purify.", table, PURIFIERS[purifier].own) for name, table, purifier in purifiers]
    for prefix, table, own in tables:
        if not (own and own.file):
            continue
        for key, value in flatten(table, prefix).items():
            for text in (item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str)):
                places = ((folder / text).resolve() for folder in (own.file.parent, Path()))
                files = set(filter(os.path.isfile, places))  # unlike pathlib, it takes a long prompt for no file
                if Path(text).is_absolute() or files - {file.resolve() for file in own.data}:
                    raise InputError(
                        f"Setting {key} names a file. Give it relative to {own.file.name}, and list it in the "
                        "decorator's files=[...], so that no path is published and a change to it is noticed."
                    )
