"""How xdist's workers share the cells and the GPUs."""

import gc
from collections.abc import Iterator
from contextlib import suppress
from getpass import getuser
from pathlib import Path
from tempfile import gettempdir

import pytest
from filelock import FileLock, Timeout

from cloakbench.config.schema import Settings
from cloakbench.errors import InputError
from cloakbench.kernels.cores import cores

CELL_FILE = "test_cells.py"


def prepare_scheduler(config: pytest.Config) -> None:
    session = config.pluginmanager.get_plugin("dsession")
    if session is None:
        return
    if config.option.dist not in ("load", "worksteal"):
        # These would run the cells on one worker or on all, and some retry a crashing cell until the run is lost.
        raise InputError(f"--dist {config.option.dist} does not suit cells. Leave it out, or use --dist worksteal.")
    if config.option.dist == "load" and config.option.maxschedchunk is None:
        session.sched.maxschedchunk = 1  # neighbouring cells share a method, so slow ones would pile up on a worker


def worker_count(config: pytest.Config) -> int:
    return len(config.getoption("tx", None) or []) or 1


def limit_workers(config: pytest.Config, settings: Settings) -> str | None:
    """Before they start: no more than can compute at once. Returns what to tell the user."""
    asked = worker_count(config)
    if asked == 1 or config.option.collectonly or not asks_for_cells(config):
        return None
    if settings.device == "cpu":
        room, reason = max(1, cores() // (settings.threads or 1)), "more would only take turns on the cores"
    else:
        room, reason = _free_accelerators(settings.device), "each needs a GPU of its own and no more are free"
    if not 0 < room < asked:
        return None
    config.option.tx = config.option.tx[:room]
    return f"using {room} of {asked} workers, as {reason}"


def asks_for_cells(config: pytest.Config) -> bool:
    """As far as the command line tells, before anything is collected."""
    paths = (Path(argument.partition("::")[0]) for argument in config.args)
    return any(path.name == CELL_FILE or (path / CELL_FILE).is_file() for path in paths)


def _free_accelerators(device: str) -> int:
    """0 for no limit: a named GPU is shared, and of a missing one the checks before the run will speak."""
    from cloakbench.diffusion.device import choose_device

    with suppress(InputError):
        if device in ("gpu", "cuda", "mps"):
            return 1 if choose_device(device) == "mps" else count_free_gpus()
    return 0


def run_in_this_process(config: pytest.Config) -> None:
    config.option.tx, config.option.dist = [], "no"


def exit_quickly(config: pytest.Config) -> None:
    """The last garbage collections would spend two seconds on torch's modules."""
    config.add_cleanup(gc.freeze)


def count_free_gpus() -> int:
    with _looking():
        free = [lock for _, lock in _free_gpus()]
        for lock in free:
            lock.release()
    return len(free)


def lease_gpu(config: pytest.Config) -> str:
    """A GPU for as long as this worker lives. Not by its number: a dead worker's replacement gets a new one."""
    with _looking():
        for device, lock in _free_gpus():
            config.add_cleanup(lock.release)
            return device
    raise InputError("Another run has taken the last GPU. Run again when it is free.")


def _looking() -> FileLock:
    """Counting takes each GPU's lock for a moment, in which another process must not find it taken."""
    return _machine_lock("gpus")


def _free_gpus() -> Iterator[tuple[str, FileLock]]:
    """Those in CUDA_VISIBLE_DEVICES, each with its lock acquired."""
    from cloakbench.diffusion.device import gpu_ids

    for index, name in enumerate(gpu_ids()):
        lock = _machine_lock(name)
        with suppress(Timeout):
            lock.acquire(blocking=False)
            yield f"cuda:{index}", lock


def _machine_lock(name: str) -> FileLock:
    """Not in the store, which several machines may share."""
    return FileLock(Path(gettempdir(), f"cloakbench-{getuser()}-{name}.lock"))
