"""Settings as nested dictionaries, before they are validated."""

from collections.abc import Collection
from typing import Any

from cloakbench.errors import InputError, unknown

Table = dict[str, Any]


def merge(under: Table, over: Table) -> Table:
    return under | {
        key: merge(under[key], value) if isinstance(value, dict) and isinstance(under.get(key), dict) else value
        for key, value in over.items()
    }


def check_keys(prefix: str, table: Table, known: Collection[str]) -> None:
    for key in sorted(table.keys() - set(known)):
        raise unknown("setting", prefix + key, [prefix + name for name in known])


def require_table(value: object, path: str) -> None:
    if not isinstance(value, dict):
        hint = {"model": " To choose the model, set model.source.", "method": " To select methods, set methods."}
        hint["dataset"] = " To select datasets, set datasets."
        raise InputError(f"Setting {path} is a table of settings, not {value!r}.{hint.get(path, '')}")


def flatten(table: Table, prefix: str = "") -> Table:
    """By dotted names."""
    flat: Table = {}
    for key, value in table.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def differences(old: Table, new: Table) -> dict[str, tuple[Any, Any]]:
    """Both values wherever two flat tables differ; None for one that is absent."""
    return {key: (old.get(key), new.get(key)) for key in old | new if old.get(key) != new.get(key)}
