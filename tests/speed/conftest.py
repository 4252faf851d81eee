"""`make speed`. A job's time is that of a few steps of each kind, times how many of them the real schedule has."""

from collections import defaultdict
from statistics import geometric_mean, median
from typing import NamedTuple

import pytest
import torch
from stopwatch import Rig, peak_rate, timed

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
EIGHT = ("advdm", "aspl", "fsgm", "metacloak", "mist", "photoguard", "sds", "simac")
# On a CPU, and on a GPU.
TARGETS = {
    "eight protections": (2, 3),
    "metacloak": (1.25, 2),
    "dreambooth and sampling": (1.25, 2.5),
    "scoring": (5, 5),
}


class Result(NamedTuple):
    seconds: float
    flops: float
    peak_bytes: int


class ScheduleClock:
    """pytest-benchmark's timer, which advances by the time that the whole schedule would take."""

    __name__ = "schedule"
    now = 0.0

    def __call__(self):
        return self.now


CLOCK, RESULTS, COUNTED = ScheduleClock(), defaultdict(dict), {}


def pytest_addoption(parser):
    parser.addoption("--rounds", type=int, default=2 if DEVICE == "cpu" else 8, help="timed steps of each kind")


def pytest_collection_modifyitems(items):
    for item in items:
        if "race" in item.fixturenames:
            item.add_marker(pytest.mark.benchmark(timer=CLOCK))


@pytest.fixture(scope="session")
def device():
    return DEVICE


@pytest.fixture(scope="session")
def checkpoint(save_sd21, tmp_path_factory):
    return save_sd21(tmp_path_factory.mktemp("sd21"), narrower=4 if DEVICE == "cpu" else 1)


@pytest.fixture(params=[256, 512] if DEVICE == "cpu" else [512], ids="{}px".format)
def rig(request, checkpoint, options_given):
    return Rig(checkpoint, DEVICE, request.param, options_given)


@pytest.fixture(scope="session")
def options_given(pytestconfig):
    """`--set` applies to our side, as in `--set low_memory=true` or `--set compile=default`."""
    return tuple(pytestconfig.getoption("cloakbench--set") or ())


@pytest.fixture
def counted():
    return COUNTED


@pytest.fixture
def race(benchmark, pytestconfig):
    """Time one side of a job, given how often it takes each step."""
    rounds = pytestconfig.getoption("rounds")

    def run(job, side, rig, counts):
        times = [(count, timed(step, rig, rounds)) for step, count in counts.items()]
        totals = [sum(count * step.seconds[k] for count, step in times) for k in range(rounds)]
        remaining = iter(totals)
        benchmark.group = f"{job}, {rig.size} px"
        benchmark.pedantic(lambda: setattr(CLOCK, "now", CLOCK.now + next(remaining)), rounds=rounds)
        flops, peak = sum(count * step.flops for count, step in times), max(step.peak_bytes for _, step in times)
        result = RESULTS[rig.size, job][side] = Result(median(totals), flops, peak)
        benchmark.extra_info |= result._asdict()

    return run


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter):
    if COUNTED:
        terminalreporter.section("GPU memory under low_memory, counted")
        terminalreporter.write_line(", ".join(f"{name} {size / 1e9:.1f} GB" for name, size in COUNTED.items()))
    if not RESULTS:
        return
    hardware = torch.cuda.get_device_name() if DEVICE == "cuda" else torch.backends.cpu.get_cpu_capability()
    limit, write = peak_rate(DEVICE), terminalreporter.write_line
    terminalreporter.section(f"per subject, on {hardware}, whose limit is {limit / 1e12:.2f} TFLOP/s")
    write(f"{'':32}{'plain s':>10}{'ours s':>10}{'ratio':>7}{'plain TFLOP':>13}{'ours':>9}{'of limit':>10}  peak GB")
    for (size, job), sides in sorted(RESULTS.items()):
        plain, ours = (sides.get(side, Result(*[float("nan")] * 3)) for side in ("plain", "ours"))
        write(
            f"{size:<5}{job:27}{plain.seconds:10.2f}{ours.seconds:10.2f}{plain.seconds / ours.seconds:7.2f}"
            f"{plain.flops / 1e12:13.2f}{ours.flops / 1e12:9.2f}{ours.flops / ours.seconds / limit:10.0%}"
            f"  {plain.peak_bytes / 1e9:.1f} / {ours.peak_bytes / 1e9:.1f}".replace("nan", "  –")
        )
    for size in sorted({size for size, _ in RESULTS}):
        ratios = {
            j: s["plain"].seconds / s["ours"].seconds for (n, j), s in RESULTS.items() if n == size and len(s) > 1
        }
        if set(EIGHT) <= ratios.keys():
            ratios["eight protections"] = geometric_mean(ratios[name] for name in EIGHT)
        for job in filter(ratios.__contains__, TARGETS):
            target = TARGETS[job][DEVICE != "cpu"]
            verdict = "met" if ratios[job] >= target else "MISSED"
            write(f"{size} px, {job}: {ratios[job]:.2f}× against {target}×, {verdict}")
