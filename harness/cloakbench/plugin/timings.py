"""Stage times in pytest-benchmark's table and files.

pytest-benchmark turns itself off under xdist, and would repeat a cell if it were on. So stages time themselves and the
controller hands the seconds over. That takes private API, which is why it is all here and the version is bounded.
"""

from dataclasses import asdict
from types import SimpleNamespace

import pytest
from pytest_benchmark.stats import Metadata

from cloakbench.stages.recorder import Timing


def publish_timings(config: pytest.Config, timings: list[Timing]) -> None:
    """One benchmark per cell and stage, with one round per subject that was computed."""
    session = config._benchmarksession  # type: ignore[attr-defined]
    if config.getoption("benchmark_disable") or config.getoption("benchmark_skip"):
        return
    benchmarks: dict[str, Metadata] = {}
    for timing in timings:
        name = f"{timing.stage}[{timing.cell.id}]"
        if name not in benchmarks:
            fixture = SimpleNamespace(
                name=name,
                fullname=f"cloakbench::{name}",
                group=timing.stage,
                param=timing.cell.id,
                params=asdict(timing.cell),
                extra_info={},
                cprofile_stats=None,
                has_error=False,
            )
            benchmarks[name] = Metadata(fixture, iterations=1, options={})
        benchmarks[name].update(timing.seconds)
    session.benchmarks += [benchmarks[name] for name in sorted(benchmarks)]
