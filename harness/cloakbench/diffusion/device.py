"""Which hardware computes."""

import os
import sys

import torch

from cloakbench.errors import InputError


def choose_device(setting: str) -> str:
    """A device that exists. `gpu` is CUDA or MPS, whichever there is."""
    present = ["cuda", *(f"cuda:{i}" for i in range(torch.cuda.device_count()))] if torch.cuda.is_available() else []
    present += ["mps"] if torch.backends.mps.is_available() else []
    if setting == "gpu" and present:
        return present[0]
    if setting == "cpu" or setting in present:
        return setting
    found = f"only {', '.join(present)}" if present else "no GPU"
    raise InputError(
        f"The settings ask for device {setting!r}, and there is {found}. "
        "Stable Diffusion takes days on a CPU: use --set device=cpu to do so anyway, or try --preset pocket."
    )


def gpu_ids() -> list[str]:
    """Of cuda:0, cuda:1 and so on: names that do not depend on CUDA_VISIBLE_DEVICES."""
    return [str(torch.cuda.get_device_properties(index).uuid) for index in range(torch.cuda.device_count())]


def take(device: str, threads: int, workers: int) -> None:
    """Make this process compute on `device`, with `threads` threads or else its share of the cores."""
    if device.startswith("cuda"):
        # By default CUDA sums in any order, and newer cards run fp32 convolutions with a 10-bit mantissa.
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
        torch.backends.cudnn.allow_tf32 = False
        torch.cuda.set_device(torch.device(device).index or 0)
    if threads:
        torch.set_num_threads(threads)
    elif "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, _cores() // workers))


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def parallel_workers(device: str, workers: int, threads: int) -> int:
    """How many of them really compute at once."""
    return workers if device != "cpu" else max(1, min(workers, _cores() // (threads or 1)))


def peak_memory(device: str) -> dict[str, int]:
    """This process's, in bytes."""
    import resource

    main = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    on_gpu = {"on the GPU": torch.cuda.max_memory_reserved(device)} if device.startswith("cuda") else {}
    return on_gpu | {"of main memory": main}


def synchronize(device: str) -> None:
    """Wait for queued work, so that it is timed where it belongs."""
    if device != "cpu":
        torch.accelerator.synchronize()
