"""How xdist's workers share the cells and the GPUs."""

from collections.abc import Iterator
from contextlib import suppress
from getpass import getuser
from pathlib import Path
from tempfile import gettempdir

import pytest
from filelock import FileLock, Timeout

from cloakbench.errors import InputError


def prepare_scheduler(config: pytest.Config) -> None:
    session = config.pluginmanager.get_plugin("dsession")
    if session is None:
        return
    if config.option.dist not in ("load", "worksteal"):
        # These would run the cells on one worker or on all, and some retry a crashing cell until the run is lost.
        raise InputError(f"--dist {config.option.dist} does not suit cells. Leave it out, or use --dist worksteal.")
    if config.option.dist == "load" and config.option.maxschedchunk is None:
        session.sched.maxschedchunk = 1  # neighbouring cells share a method, so slow ones would pile up on a worker


def check_gpus(config: pytest.Config, device: str) -> None:
    if device == "cuda":
        free = 0
        for _, lock in _free_gpus():
            lock.release()
            free += 1
        if (workers := len(config.getoption("tx", None) or []) or 1) > free:
            raise InputError(
                f"Each of {workers} workers needs a GPU, and {free} are free of other runs. Lower -n, or share one "
                "with --set device=cuda:0."
            )


def lease_gpu(config: pytest.Config) -> str:
    """A GPU for as long as this worker lives. Not by its number: a dead worker's replacement gets a new one."""
    for device, lock in _free_gpus():
        config.add_cleanup(lock.release)
        return device
    raise InputError("Another run has taken the last GPU. Run again when it is free.")


def _free_gpus() -> Iterator[tuple[str, FileLock]]:
    """Each with its lock acquired. The locks are this machine's, whereas a store may be shared by several."""
    from cloakbench.diffusion.device import gpu_ids

    for index, name in enumerate(gpu_ids()):
        lock = FileLock(Path(gettempdir(), f"cloakbench-{getuser()}-{name}.lock"))
        with suppress(Timeout):
            lock.acquire(blocking=False)
            yield f"cuda:{index}", lock
