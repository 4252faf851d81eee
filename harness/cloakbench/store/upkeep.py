"""What takes a store's space, and giving back what can be spared. Records are never touched."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import ValidationError

from cloakbench.errors import InputError
from cloakbench.store.cache import Cache, Entry
from cloakbench.store.code import current_codes
from cloakbench.store.records import all_records

NOT_STAGES = ("images", "locks")


def run_lock(run_folder: Path) -> FileLock:
    """Held for as long as a run lives."""
    return FileLock(run_folder / "lock")


def sizes(store: Path) -> dict[str, tuple[int, int]]:
    """Files and bytes, by folder."""
    folders = [store / "records", *sorted((store / "cache").glob("*")), store / "gallery", store / "jobs"]
    files = {folder: [file for file in folder.rglob("*") if file.is_file()] for folder in folders if folder.is_dir()}
    return {
        folder.relative_to(store).as_posix(): (len(found), sum(file.stat().st_size for file in found))
        for folder, found in files.items()
    }


def prune(store: Path, *, everything: bool) -> None:
    """Delete what this version cannot reuse and no record shows, or else the whole cache."""
    for folder in (store / "runs").glob("*"):
        try:
            with run_lock(folder).acquire(blocking=False):
                pass
        except Timeout:
            raise InputError(f"A run is using {store}. Prune it when that has ended.") from None
    cache = Cache(store).root
    for path in [cache, store / "gallery"] if everything else list(_spare(store, cache)):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    shutil.rmtree(store / "runs", ignore_errors=True)


def _spare(store: Path, cache: Path) -> Iterator[Path]:
    wanted = {digest for record in all_records(store) for digest in record.images.values()}
    for folder in cache.glob("*/*"):
        if folder.parent.name in NOT_STAGES:
            continue
        if folder.name not in current_codes():
            yield folder
            continue
        for file in folder.glob("*.json"):
            with suppress(ValidationError):
                wanted.add(Entry.model_validate_json(file.read_bytes()).images or "")
    yield from (folder for folder in cache.glob("images/*") if folder.name not in wanted)
    yield from cache.glob("locks")
    yield from cache.glob("scratch/*/*/snapshots")
    yield from store.rglob(".*.partial")
