"""`--method-file`: running a user's file, so that its decorators enrol what it defines."""

import importlib
import sys
import traceback
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from cloakbench.catalog import METHODS, METRICS, PURIFIERS, Own
from cloakbench.config.names import check_name
from cloakbench.errors import InputError, first_line
from cloakbench.sources import digest_of_sources, local_sources

TABLES: dict[str, dict[str, Any]] = {"method": METHODS, "metric": METRICS, "purifier": PURIFIERS}

_loading: ContextVar[tuple[Path, str] | None] = ContextVar("loading", default=None)


def enrol(kind: str, name: str, entry: Any, data: list[Path]) -> None:
    """`data` are files that it reads. Outside a file, a definition replaces the last one, as a notebook's cells do."""
    file, code = _loading.get() or (None, None)
    if (old := TABLES[kind].get(name)) and (not old.own or (file and old.own.file)):
        where = f"is defined in {old.own.file} too" if old.own else "is built in"
        raise InputError(f"A {kind} named {name!r} {where}. Rename the function.")
    check_name(kind, name)
    if missing := [path for path in data if not path.is_file()]:
        raise InputError(f"{name} names {missing[0]} among its files, which does not exist.")
    TABLES[kind][name] = replace(
        entry, own=replace(entry.own, file=file, code=code and digest_of_sources({}, data, code))
    )


def own_names(kind: str, files: list[Path]) -> list[str]:
    return [name for name, entry in TABLES[kind].items() if entry.own and entry.own.file in files]


def load_files(files: list[Path]) -> None:
    """In place of what any earlier call enrolled."""
    for table in TABLES.values():
        for name in [name for name, entry in table.items() if entry.own and entry.own.file]:
            del table[name]
    for file in files:
        try:
            _run(file)
        except InputError:
            raise
        except Exception as error:  # it is the user's code
            raise InputError(f"Cannot load the method file {file}: {_problem(error, file)}.") from None
        if not any(own_names(kind, [file]) for kind in TABLES):
            raise InputError(f"{file} enrols nothing. Put @protection(...) from cloakbench.api above the function.")


def _run(file: Path) -> None:
    if not file.is_file():
        raise InputError(f"The method file {file} does not exist. Check --method-file.")
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))  # last, so that no file there takes an installed module's place
    importlib.invalidate_caches()
    sources = local_sources(file)
    for name, module in list(sys.modules.items()):  # they may have been edited since
        if (path := vars(module).get("__file__") if isinstance(module, ModuleType) else None) and Path(path) in sources:
            del sys.modules[name]
    module = ModuleType(f"cloakbench_method_file_{file.stem}")
    module.__file__, sys.modules[module.__name__] = str(file), module
    token = _loading.set((file, digest_of_sources(sources, [])))
    try:
        exec(compile(sources[file], file, "exec"), vars(module))
    finally:
        _loading.reset(token)


def _problem(error: Exception, file: Path) -> str:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
    return f"{f'line {lines[-1]}: ' if lines else ''}{type(error).__name__}: {first_line(error)}"


def described(own: Own | None) -> bool:
    """Whether it is known from records alone, and so cannot be run."""
    return own is not None and own.definition is None
