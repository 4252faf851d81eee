"""`cloakbench submit`: a run in shards, on this machine's GPUs or as a Slurm array, and then its report."""

import os
import shutil
import signal
import subprocess
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

import submitit

from cloakbench.catalog import Cell
from cloakbench.cli.jobs import ReportJob, ShardJob, failures, wait_for
from cloakbench.cli.run import pytest_command
from cloakbench.cli.slurm import on_slurm
from cloakbench.config.load import load_settings
from cloakbench.config.options import BASELINE_OPTIONS, Options
from cloakbench.config.schema import Settings
from cloakbench.errors import InputError
from cloakbench.kernels.cores import cores
from cloakbench.stages.preflight import preflight, resolve_device
from cloakbench.stages.start import baseline_files, borrowed_records, introduction, keep_manifests
from cloakbench.store.files import make_store, require_writable


@dataclass(frozen=True)
class Placement:
    shards: int | None
    slurm: bool
    sbatch: list[str]
    wait: bool


def submit(options: Options, pytest_arguments: list[str], placement: Placement) -> int:
    settings = load_settings(options)
    _check(options, placement)
    gpus = [] if placement.slurm else _local_gpus(settings)
    cells = _collect(options, pytest_arguments, settings)
    make_store(options.store)
    require_writable(options.report_dir(settings.preset), "--report-dir")
    print(f"Checking the data, metrics and model for {len(cells)} cell{'s' * (len(cells) > 1)}.", flush=True)
    # A login node has no GPU. This also downloads all that the shards need.
    plan = preflight(
        settings.model_copy(update={"device": "cpu"}) if placement.slurm else settings, cells, options.store
    )
    if placement.slurm and settings.device != "cpu":
        plan = plan.model_copy(update={"device": "cuda"})
    baseline_files(options, plan, plan.cells)
    _, left_out = borrowed_records(options, plan)
    keep_manifests(plan)
    print("\n".join([*introduction(plan), *left_out]))

    subjects = max(len(dataset.subjects) for dataset in plan.datasets.values())
    local = cores() if plan.device == "cpu" else max(1, len(gpus))
    usual = subjects if placement.slurm else local
    count = min(placement.shards or usual, subjects, len(gpus) or subjects)
    if placement.shards and count < placement.shards:
        print(f"Using {count} shards, as there are no more {'subjects' if count == subjects else 'GPUs'}.")
    folder = options.store / "jobs" / f"{datetime.now():%Y%m%d-%H%M%S}-{os.getpid()}"
    own = options.without("report-dir", "records", *BASELINE_OPTIONS)
    own.given["method"] = settings.methods  # --records, which the shards do not get, has a say in these
    command = pytest_command(own, [*pytest_arguments, "--benchmark-disable"])
    shards = [
        ShardJob([*command, f"--shard={k}/{count}", f"--report-dir={folder / f'report-{k}'}"], Path.cwd())
        for k in range(1, count + 1)
    ]
    report = ReportJob(options, plan, Path.cwd())
    if placement.slurm:
        return on_slurm(
            [replace(shard, on_slurm=True) for shard in shards], report, folder, placement.sbatch, wait=placement.wait
        )
    return _locally([replace(shard, gpu=gpus[k] if gpus else None) for k, shard in enumerate(shards)], report, folder)


def _check(options: Options, placement: Placement) -> None:
    if options.all("shard") or options.all("calibrate-baseline") or options.estimate:
        raise InputError("--shard, --estimate and --calibrate-baseline belong to `cloakbench run`. Leave them out.")
    if placement.shards is not None and placement.shards < 1:
        raise InputError("--shards takes a number from 1.")
    if not placement.slurm and (placement.sbatch or not placement.wait):
        raise InputError("--sbatch and --no-wait need --slurm.")
    if placement.slurm and not all(map(shutil.which, ("sbatch", "srun", "squeue"))):
        raise InputError("Slurm's commands are not on the PATH. Submit from a login node, or leave out --slurm.")


def _local_gpus(settings: Settings) -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them."""
    try:
        if resolve_device(settings)[0] != "cuda":
            return []
    except InputError as error:
        raise InputError(f"{error} On a cluster's login node, add --slurm.") from None
    from cloakbench.diffusion.device import gpu_ids

    count, visible = len(gpu_ids()), os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else [str(index) for index in range(count)]


def _collect(options: Options, pytest_arguments: list[str], settings: Settings) -> list[Cell]:
    """Only pytest knows what -k selects."""
    command = pytest_command(options, [*pytest_arguments, "--collect-only", "--verbosity=-1"])
    result = subprocess.run(command, capture_output=True, text=True)
    if not (cells := list(settings.cells_among(result.stdout.splitlines()).values())):
        raise InputError(result.stderr.strip() or "No cell is selected. Check -k.")
    return cells


def _locally(shards: list[ShardJob], report: ReportJob, folder: Path) -> int:
    executor = submitit.LocalExecutor(folder)
    executor.update_parameters(timeout_min=10**7, stderr_to_stdout=True)
    # Otherwise each would take all cores.
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, cores() // len(shards))))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    jobs = [executor.submit(shard) for shard in shards]
    print(f"Running {len(jobs)} shards. Their logs are in {folder}.", flush=True)
    try:
        wait_for(lambda: sum(not job.done() for job in jobs), len(jobs))
    except KeyboardInterrupt:
        print("Stopping the shards. Submit again to resume.")
        for job in jobs:
            job.cancel(check=False)
        report()
        raise
    return max(failures(jobs), report())
