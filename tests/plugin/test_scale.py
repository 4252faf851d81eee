"""Shards, merged stores, estimates and clusters."""

import os
import random
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from cloakbench.cli import main

GRID = "--dataset faces --method metacloak,noise --budget 8 --subjects 3"


def csv(bench, folder="reports/pocket"):
    return (bench.path / folder / "results.csv").read_bytes()


@pytest.fixture(scope="module")
def uninterrupted():
    return {}


@pytest.fixture
def whole(bench, uninterrupted):
    """results.csv of the grid, run in one piece."""
    if not uninterrupted:
        bench.run(f"{GRID} --store=whole --report-dir=whole-report").assert_outcomes(passed=2)
        uninterrupted["csv"] = csv(bench, "whole-report")
    return uninterrupted["csv"]


def test_shards_in_separate_stores_merge_to_the_whole(bench, whole):
    result = bench.run(f"{GRID} --shard 1/2 --store=first")
    result.assert_outcomes(passed=2)
    result.stdout.no_fnmatch_line("*person01: protect*")
    assert "left out: person01" in bench.page()
    assert main(["report", "first"]) == 1
    bench.run(f"{GRID} --shard 2/2").assert_outcomes(passed=2)

    for store in ("first", ".cloakbench"):
        shutil.rmtree(bench.path / store / "cache")
    assert main(["report", "--store=first", "--store=.cloakbench", "--report-dir=merged"]) == 0
    assert csv(bench, "merged") == whole
    assert "does not predict" in bench.page("merged")


def test_submit_runs_shards_on_this_machine_and_reports(bench, whole):
    result = bench.command(f"submit {GRID} --shards 2 --save-baseline=base.json")
    assert result.ret == 0
    result.stdout.fnmatch_lines(["Running 2 shards*", "Saved 4 rows to the baseline base.json.", "Report: *"])
    assert csv(bench) == whole


def start(bench, *arguments):
    command = [Path(sys.executable).with_name("cloakbench"), *arguments, f"--config={bench.config}", *GRID.split()]
    return subprocess.Popen(command, cwd=bench.path, stdout=subprocess.PIPE, text=True, start_new_session=True)


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


@pytest.mark.skipif(not os.environ.get("CLOAKBENCH_TEST_SLURM"), reason="needs the cluster that .ci/with-slurm starts")
def test_a_slurm_array_with_a_pre_empted_job_gives_the_whole(bench, whole):
    with start(bench, "submit", "--slurm", "--shards=3") as submit:
        array = next(
            match[1] for line in submit.stdout if (match := re.match(r"Submitted 3 shards as job (\d+)", line))
        )
        log = wait_for(lambda: next(bench.path.glob(f".cloakbench/jobs/*/{array}_0_0_log.out"), None))
        wait_for(lambda: "person00: " in log.read_text())
        for name in ("SIGTERM", "USR2"):  # as submitit simulates a pre-emption
            subprocess.run(["scancel", f"--signal={name}", f"{array}_0"], check=True)
        output = submit.stdout.read()
    assert submit.returncode == 0, output
    assert "Requeued job" in log.read_text()
    assert log.read_text().count("test session starts") == 2
    assert "Report: " in output
    assert csv(bench) == whole


@pytest.mark.long
@pytest.mark.parametrize("seed", range(20))
def test_a_run_killed_at_a_random_moment_resumes_to_the_same_results(bench, whole, seed):
    """The moment is a random time after a random one of the run's files appears, so that it falls within the work."""
    rng, workers = random.Random(seed), f"-n{2 * (seed % 4 == 3)}"
    files = rng.randrange(1, 150)
    with start(bench, "run", workers) as run:
        wait_for(lambda: sum(len(names) for *_, names in os.walk(bench.path / ".cloakbench")) >= files)
        time.sleep(rng.uniform(0, 0.3))
        os.killpg(run.pid, signal.SIGKILL)
    assert run.returncode == -signal.SIGKILL
    bench.run(GRID).assert_outcomes(passed=2)
    assert csv(bench) == whole


def test_an_estimate_covers_only_what_is_not_stored_and_runs_nothing(bench):
    grid = "--dataset faces --budget 8 --method aspl,noise"
    bench.run(f"{grid} -k noise").assert_outcomes(passed=1)
    stored = set(bench.path.glob(".cloakbench/cache/[gips]*/*/*"))
    result = bench.run(f"{grid} --estimate -n 2")
    assert result.ret == 0
    steps = dict(re.findall(r"^(\S.*?) +(\d+) × ", result.stdout.str(), re.MULTILINE))
    assert steps == {"protect, aspl": "2", "fine-tune": "2", "sample": "2", "score": "2", "class images": "1"}
    result.stdout.fnmatch_lines(["Time: about * second* with *", "Peak memory per worker: about *", "Disk: about *"])
    assert set(bench.path.glob(".cloakbench/cache/[gips]*/*/*")) == stored
    bench.command(f"run {grid} -k noise --estimate").stdout.fnmatch_lines(["Everything is stored*"])
