"""Running the shards as a Slurm array, with a job for their report."""

import subprocess
import time
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError

from cloakbench.cli.jobs import POLL_SECONDS, ReportJob, ShardJob, failures, status, wait_for
from cloakbench.config.options import pair
from cloakbench.errors import InputError

SLURM_DEFAULTS = {"time": "720", "cpus-per-task": "4", "mem": "48G"}  # minutes; SD 2.1's weights pass through memory
CPU_DEFAULTS = {"cpus-per-task": "1", "mem": None}
ACCOUNT_OPTIONS = ("account", "partition", "qos", "reservation")  # the report job needs these too
MOST_TIMEOUTS = 100


def on_slurm(shards: list[ShardJob], report: ReportJob, folder: Path, options: list[str], *, wait: bool) -> int:
    on_cpu = report.plan.device == "cpu"
    given = {key.removeprefix("--"): value for key, value in (pair("--sbatch", text) for text in options)}
    gpu = {} if on_cpu or any(key.startswith(("gres", "gpus")) for key in given) else {"gres": "gpu:1"}
    sbatch: dict[str, Any] = SLURM_DEFAULTS | (CPU_DEFAULTS if on_cpu else {}) | gpu | given
    if "mem-per-cpu" in given or "mem-per-gpu" in given:
        sbatch.pop("mem")
    if not sbatch["time"].isdecimal() or any("\n" in text for text in options):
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
    if not wait:
        return 0
    print(f"Waiting. Ctrl-C leaves them running; `scancel {array}` stops the shards.", flush=True)
    wait_for(lambda: _queued(array), len(jobs))
    while _queued(last.job_id):
        time.sleep(POLL_SECONDS)
    print("".join(line for line in (last.stdout() or "").splitlines(keepends=True) if not line.startswith("submitit ")))
    return max(failures(jobs), status(last))


def _queued(job_id: str) -> int:
    """Not by submitit, which needs the accounting that not every cluster has."""
    while True:
        result = subprocess.run(
            ["squeue", "--noheader", "--array", "--format=%i", "--me"], capture_output=True, text=True
        )
        if result.returncode == 0:
            return sum(line.partition("_")[0] == job_id for line in result.stdout.split())
        time.sleep(30 * POLL_SECONDS)  # a busy controller is no reason to give up
