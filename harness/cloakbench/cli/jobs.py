"""What `cloakbench submit` runs elsewhere, pickled by submitit, and waiting for it."""

import os
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from submitit.core.utils import UncompletedJobError
from submitit.helpers import Checkpointable

from cloakbench.cli.report import write_report
from cloakbench.config.options import Options
from cloakbench.config.own_files import load_files
from cloakbench.stages.plan import Plan
from cloakbench.stages.start import board_of, borrowed_records
from cloakbench.store.records import all_records

POLL_SECONDS = 2


@dataclass
class ShardJob(Checkpointable):
    """The store is its checkpoint, so being requeued is just being run again."""

    command: list[str]
    directory: Path
    gpu: str | None = None
    on_slurm: bool = False

    def __call__(self) -> int:
        environment = os.environ | ({} if self.gpu is None else {"CUDA_VISIBLE_DEVICES": self.gpu})
        ignore = _ignore_slurms_warnings if self.on_slurm else None
        return subprocess.run(self.command, cwd=self.directory, env=environment, preexec_fn=ignore).returncode


def _ignore_slurms_warnings() -> None:
    """They reach every process of a job. A run that ended on one would count as finished, and not be requeued."""
    for warning in (signal.SIGTERM, signal.SIGUSR2):
        signal.signal(warning, signal.SIG_IGN)


@dataclass
class ReportJob:
    options: Options
    plan: Plan  # as checked where the jobs were submitted, which may have no GPU
    directory: Path

    def __call__(self) -> int:
        os.chdir(self.directory)
        plan, everything = self.plan, all_records(self.plan.store)
        since = (record.setup for record in reversed(everything) if record.time >= plan.started)
        setup = next((setup for setup in since if _without_device(setup) == _without_device(plan.setup)), None)
        if setup is None:
            print("No shard recorded anything; see their logs.")
            return 1
        load_files(plan.settings.method_files)
        plan = plan.model_copy(update={"device": setup["model"]["device"]})
        records = [record for record in everything if record.setup == setup]
        board = board_of(plan, records, borrowed_records(self.options, plan)[0])
        return write_report(self.options, board, [plan.store], plan.cells)


def _without_device(setup: dict[str, dict[str, object]]) -> object:
    return setup | {"model": setup["model"] | {"device": None}}


def wait_for(count_running: Callable[[], int], total: int) -> None:
    before = total
    while before:
        time.sleep(POLL_SECONDS)
        if (running := count_running()) != before:
            print(f"{total - running} of {total} shards have ended.", flush=True)
        before = running


def failures(jobs: list[Any]) -> int:
    failed = [(number, job) for number, job in enumerate(jobs, 1) if status(job)]
    for number, job in failed:
        print(f"Shard {number} failed; see {job.paths.stdout}.")
    return int(bool(failed))


def status(job: Any) -> int:
    with suppress(UncompletedJobError):
        if job.paths.result_pickle.exists():
            return int(job.result() != 0)
    return 1
