"""How xdist's workers share the cells and the GPUs."""

from contextlib import suppress
from pathlib import Path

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
        from cloakbench.diffusion.device import gpu_count

        workers, gpus = len(config.getoption("tx", None) or []), gpu_count()
        if workers > gpus:
            raise InputError(
                f"{workers} workers need {workers} GPUs, and there are {gpus}. Use -n {gpus}, or share one "
                "with --set device=cuda:0."
            )


def lease_gpu(config: pytest.Config, folder: Path) -> str:
    """A GPU for as long as this worker lives. Not by its number: a dead worker's replacement gets a new one."""
    from cloakbench.diffusion.device import gpu_count

    for index in range(gpu_count()):
        lock = FileLock(folder / f"gpu{index}.lock")
        with suppress(Timeout):
            lock.acquire(blocking=False)
            config.add_cleanup(lock.release)
            return f"cuda:{index}"
    raise RuntimeError("Every GPU is taken by another worker of this run.")
