"""Which hardware computes."""

import os
import sys

import torch

from cloakbench.config.schema import Settings
from cloakbench.errors import InputError
from cloakbench.kernels.cores import cores
from cloakbench.kernels.memory import reuse_freed_memory

# SD 2.1 trains in 19 GB of weights, gradients and moments; the base model and a saved state add 5 GB each.
AMPLE_MEMORY = 40 * 10**9
LOW_MEMORY_BATCH = 2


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


def fit_to_device(settings: Settings, device: str) -> Settings:
    """With `low_memory` decided, and a micro-batch to match."""
    low = settings.low_memory
    if low is None:
        gpus = range(torch.cuda.device_count()) if device.startswith("cuda") else ()
        low = device == "mps" or any(torch.cuda.get_device_properties(i).total_memory < AMPLE_MEMORY for i in gpus)
    micro_batch = min(settings.micro_batch, LOW_MEMORY_BATCH) if low else settings.micro_batch
    return settings.model_copy(update={"low_memory": low, "micro_batch": micro_batch})


def gpu_ids() -> list[str]:
    """Of cuda:0, cuda:1 and so on: names that do not depend on CUDA_VISIBLE_DEVICES."""
    return [str(torch.cuda.get_device_properties(index).uuid) for index in range(torch.cuda.device_count())]


def take(device: str, threads: int, workers: int) -> None:
    """Make this process compute on `device`, with `threads` threads or else its share of the cores."""
    if device.startswith("cuda"):
        # By default CUDA sums in any order, and newer cards run fp32 convolutions with a 10-bit mantissa.
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
        torch.backends.cudnn.allow_tf32 = False
        torch.cuda.set_device(torch.device(device).index or 0)
    if device == "cpu":
        reuse_freed_memory()
    if threads:
        torch.set_num_threads(threads)
    elif "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, cores() // workers))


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
