"""`--estimate`: the cost of the selected cells, in place of running them."""

import pytest

from cloakbench.catalog import Cell
from cloakbench.errors import OUT_OF_MEMORY, InputError, is_out_of_memory
from cloakbench.plugin.workers import lease_gpu
from cloakbench.stages.estimate import estimate
from cloakbench.stages.plan import Plan
from cloakbench.stages.progress import Progress
from cloakbench.stages.worker import Worker


class Estimate:
    def __init__(self, config: pytest.Config, plan: Plan, cells: list[Cell], workers: int) -> None:
        device = lease_gpu(config) if plan.device == "cuda" else plan.device
        try:
            self.lines = list(estimate(Worker(plan, Progress(print), device, workers), cells))
        except (MemoryError, RuntimeError) as error:
            if is_out_of_memory(error):
                raise InputError(f"The run would fail: {OUT_OF_MEMORY}.") from None
            raise

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        terminalreporter.section("estimate for the work not yet stored")
        for line in self.lines:
            terminalreporter.write_line(line)
