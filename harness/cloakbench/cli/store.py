"""`cloakbench store`: show a store's sizes, and prune its cache."""

from pathlib import Path

from humanize import naturalsize

from cloakbench.errors import InputError
from cloakbench.store.upkeep import prune, sizes


def show_store(store: Path, *, prune_stale: bool, prune_all: bool) -> int:
    # Any folder may have a `cache` in it, which is not ours to delete.
    if not any((store / folder).is_dir() for folder in ("cache/check", "records")):
        raise InputError(f"{store} is not a store. Name one with --store=DIR.")
    before = sizes(store)
    if prune_stale or prune_all:
        prune(store, everything=prune_all)
    after = sizes(store)
    print(store)
    for folder, (files, size) in after.items():
        print(f"  {folder:<16}{files:>9,} files {naturalsize(size):>10}")
    old, new = (sum(size for _, size in table.values()) for table in (before, after))
    freed = f"; pruning freed {naturalsize(old - new)}" if prune_stale or prune_all else ""
    print(f"{naturalsize(new)} in all{freed}.")
    return 0
