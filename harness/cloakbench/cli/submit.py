"""`cloakbench submit`: a run in shards, on this machine's GPUs or as a Slurm array, and then its report."""

import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError, UncompletedJobError

from cloakbench.catalog import Cell
from cloakbench.cli.jobs import ReportJob, ShardJob
from cloakbench.cli.run import pytest_command
from cloakbench.config.load import load_settings
from cloakbench.config.options import BASELINE_OPTIONS, Options, pair
from cloakbench.config.schema import Settings
from cloakbench.errors import InputError
from cloakbench.stages.preflight import preflight, resolve_device
from cloakbench.stages.start import baseline_files, borrowed_records, introduction, keep_manifests
from cloakbench.store.files import make_store, require_writable

SLURM_DEFAULTS = {"time": "720", "cpus-per-task": "4", "mem": "48G"}  # minutes; SD 2.1's weights pass through memory
CPU_DEFAULTS = {"cpus-per-task": "1", "mem": None}
ACCOUNT_OPTIONS = ("account", "partition", "qos", "reservation")  # the report job needs these too
MOST_TIMEOUTS = 100
POLL_SECONDS = 2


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
    print(f"Checking the data, metrics and model for {len(cells)} cells.", flush=True)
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
    usual = subjects if placement.slurm else len(gpus) or (os.cpu_count() or 1 if plan.device == "cpu" else 1)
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
        return _on_slurm([replace(shard, on_slurm=True) for shard in shards], report, folder, placement)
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
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, (os.cpu_count() or 1) // len(shards))))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    jobs = [executor.submit(shard) for shard in shards]
    print(f"Running {len(jobs)} shards. Their logs are in {folder}.", flush=True)
    try:
        _wait(lambda: sum(not job.done() for job in jobs), len(jobs))
    except KeyboardInterrupt:
        print("Stopping the shards. Submit again to resume.")
        for job in jobs:
            job.cancel(check=False)
        report()
        raise
    return max(_failures(jobs), report())


def _on_slurm(shards: list[ShardJob], report: ReportJob, folder: Path, placement: Placement) -> int:
    on_cpu = report.plan.device == "cpu"
    given = {key.removeprefix("--"): value for key, value in (pair("--sbatch", text) for text in placement.sbatch)}
    gpu = {} if on_cpu or any(key.startswith(("gres", "gpus")) for key in given) else {"gres": "gpu:1"}
    sbatch: dict[str, Any] = SLURM_DEFAULTS | (CPU_DEFAULTS if on_cpu else {}) | gpu | given
    if "mem-per-cpu" in given or "mem-per-gpu" in given:
        sbatch.pop("mem")
    if not sbatch["time"].isdecimal() or any("\n" in text for text in placement.sbatch):
        raise InputError("Give each --sbatch option on one line, and time in minutes, as in --sbatch time=720.")
    minutes, account = int(sbatch.pop("time")), {key: given[key] for key in ACCOUNT_OPTIONS if key in given}

    def executor(name: str, minutes: int, extra: dict[str, Any]) -> Any:
        slurm = submitit.SlurmExecutor(folder, max_num_timeout=MOST_TIMEOUTS)
        extra = {key: value for key, value in extra.items() if value is not None}
        slurm.update_parameters(job_name=name, time=minutes, stderr_to_stdout=True, additional_parameters=extra)
        return slurm

    jobs = []
    try:
        jobs = executor("cloakbench", minutes, sbatch | {"requeue": True}).submit_array(shards)
        array = jobs[0].job_id.partition("_")[0]
        last = executor("cloakbench-report", 30, account | {"dependency": f"afterany:{array}"}).submit(report)
    except FailedJobError as error:
        for job in jobs:
            job.cancel(check=False)
        raise InputError(
            f"Slurm refused the job: {str(error).strip()}\nSet its options with --sbatch KEY=VALUE."
        ) from None
    print(f"Submitted {len(jobs)} shards as job {array}, and their report as job {last.job_id}. Logs: {folder}")
    if not placement.wait:
        return 0
    print(f"Waiting. Ctrl-C leaves them running; `scancel {array}` stops the shards.", flush=True)
    _wait(lambda: _queued(array), len(jobs))
    while _queued(last.job_id):
        time.sleep(POLL_SECONDS)
    print("".join(line for line in (last.stdout() or "").splitlines(keepends=True) if not line.startswith("submitit ")))
    return max(_failures(jobs), _status(last))


def _queued(job_id: str) -> int:
    """Not by submitit, which needs the accounting that not every cluster has."""
    while True:
        result = subprocess.run(
            ["squeue", "--noheader", "--array", "--format=%i", "--me"], capture_output=True, text=True
        )
        if result.returncode == 0:
            return sum(line.partition("_")[0] == job_id for line in result.stdout.split())
        time.sleep(30 * POLL_SECONDS)  # a busy controller is no reason to give up


def _wait(count_running: Callable[[], int], total: int) -> None:
    before = total
    while before:
        time.sleep(POLL_SECONDS)
        if (running := count_running()) != before:
            print(f"{total - running} of {total} shards have ended.", flush=True)
        before = running


def _failures(jobs: list[Any]) -> int:
    failed = [(number, job) for number, job in enumerate(jobs, 1) if _status(job)]
    for number, job in failed:
        print(f"Shard {number} failed; see {job.paths.stdout}.")
    return int(bool(failed))


def _status(job: Any) -> int:
    with suppress(UncompletedJobError):
        if job.paths.result_pickle.exists():
            return int(job.result() != 0)
    return 1
