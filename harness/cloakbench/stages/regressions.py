"""Failing a cell that has moved from the baseline."""

from collections import defaultdict

from cloakbench.analysis.regression import compare, summarize
from cloakbench.errors import BrokenRun
from cloakbench.stages.recorder import Recorder


class Regressions:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder

    def check(self) -> None:
        """What this case has recorded: its own cell, and the controls of its dataset."""
        plan, by_cell = self.recorder.plan, defaultdict(list)
        if plan.baseline is None:
            return
        for record in self.recorder.records:
            by_cell[record.cell].append(record)
        pairs = ((old, by_cell[old.cell]) for old in plan.baseline.cells if old.cell in by_cell)
        if moved := [str(found) for old, new in pairs if (found := compare(old, summarize(new, list(old.means))))]:
            raise BrokenRun("\n".join(moved))
