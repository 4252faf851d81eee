"""`--method-file`: running a user's file, so that its decorators enrol what it defines."""

import importlib
import sys
import traceback
from collections.abc import Collection
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from cloakbench.catalog import METHODS, METRICS, PURIFIERS, Own
from cloakbench.config.names import check_name
from cloakbench.errors import InputError, first_line
from cloakbench.sources import digest_of_sources, local_sources, shadowed

TABLES: dict[str, dict[str, Any]] = {"method": METHODS, "metric": METRICS, "purifier": PURIFIERS}

_loading: ContextVar[Path | None] = ContextVar("loading", default=None)
_added_folders: list[str] = []  # to sys.path
_local_files: set[Path] = set()  # that the loaded files import


def enrol(kind: str, name: str, entry: Any, data: list[Path]) -> None:
    """`data` are files that it reads. Outside a file, a definition replaces the last one, as a notebook's cells do."""
    file = _loading.get()
    if (old := TABLES[kind].get(name)) and (not old.own or (file and old.own.file)):
        where = f"is defined in {old.own.file} too" if old.own else "is built in"
        raise InputError(f"A {kind} named {name!r} {where}. Rename the function.")
    check_name(kind, name)
    if missing := [path for path in data if not path.is_file()]:
        raise InputError(f"{name} names {missing[0]} among its files, which does not exist.")
    TABLES[kind][name] = replace(entry, own=replace(entry.own, file=file, data=data))


def own_names(kind: str, files: list[Path]) -> list[str]:
    return [name for name, entry in TABLES[kind].items() if entry.own and entry.own.file in files]


def load_files(files: list[Path]) -> None:
    """In place of what any earlier call enrolled."""
    for table in TABLES.values():
        for name in [name for name, entry in table.items() if entry.own and entry.own.file]:
            del table[name]
    _forget(_local_files)
    sys.path[:] = [folder for folder in sys.path if folder not in _added_folders]
    for file in files:
        try:
            sources = _run(file)
        except InputError:
            raise
        except Exception as error:  # it is the user's code
            raise InputError(f"Cannot load the method file {file}: {_problem(error, file)}.") from None
        if not (enrolled := [(TABLES[kind], name) for kind in TABLES for name in own_names(kind, [file])]):
            raise InputError(f"{file} enrols nothing. Put @protection(...) from cloakbench.api above the function.")
        for table, name in enrolled:
            own = table[name].own
            table[name] = replace(table[name], own=replace(own, code=digest_of_sources(sources, own.data)))


def _run(file: Path) -> dict[Path, bytes]:
    """Returns its source, and those of its local modules."""
    if not file.is_file():
        raise InputError(f"The method file {file} does not exist. Check --method-file.")
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))  # last, so that no file there takes an installed module's place
        _added_folders.append(str(file.parent))
    importlib.invalidate_caches()
    before = local_sources(file)
    if name := shadowed(before, file.parent):
        raise InputError(
            f"{file} imports {name}, but another module of that name comes before its own. Rename its own."
        )
    _forget(before)  # a notebook may have imported them before an edit
    module = ModuleType(f"cloakbench_method_file_{file.stem}")
    module.__file__, sys.modules[module.__name__] = str(file), module
    token = _loading.set(file)
    try:
        exec(compile(before[file], file, "exec"), vars(module))
    finally:
        _loading.reset(token)
    sources = local_sources(file) | before  # it may have added to sys.path
    _local_files.update(sources)
    return sources


def _forget(files: Collection[Path]) -> None:
    names = {file.name for file in files}
    for name, module in list(sys.modules.items()):
        path = Path(vars(module).get("__file__") or "") if isinstance(module, ModuleType) else Path()
        if path.name in names and path.resolve() in files and name != "__main__":
            del sys.modules[name]


def _problem(error: Exception, file: Path) -> str:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
    return f"{f'line {lines[-1]}: ' if lines else ''}{type(error).__name__}: {first_line(error)}"


def described(own: Own | None) -> bool:
    """Whether it is known from records alone, and so cannot be run."""
    return own is not None and own.definition is None
