"""The options that read and write baselines, for a run and for `cloakbench report` alike."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path

from cloakbench.analysis import baselines
from cloakbench.analysis.baselines import Scope
from cloakbench.analysis.leaderboard import Leaderboard
from cloakbench.analysis.regression import Regression
from cloakbench.catalog import CONTROLS, Cell
from cloakbench.config.options import BASELINE_OPTIONS, Options
from cloakbench.errors import InputError
from cloakbench.store.baseline import Baseline
from cloakbench.store.files import require_writable


@dataclass
class Outcome:
    lines: list[str] = field(default_factory=list)
    regressions: list[Regression] = field(default_factory=list)
    failed: bool = False


class BaselineFiles:
    """Making one finds all that is wrong with the files, so do that before the work."""

    def __init__(
        self, options: Options, scope: Scope, methods: Collection[str], is_passed_over: Callable[[Cell], bool]
    ) -> None:
        self.scope = scope
        self.check, self.save, self.calibrate = (options.file(name) for name in BASELINE_OPTIONS)
        if self.calibrate and (self.check or self.save):
            raise InputError("--calibrate-baseline needs a run of its own. Leave out the other baseline options.")
        self.baseline: Baseline | None = None
        if file := self.check or self.calibrate:
            self.baseline = Baseline.read(file)
            passed_over = [entry.cell for entry in self.baseline.cells if is_passed_over(entry.cell)]
            baselines.require_comparable(self.baseline, file, scope, passed_over)
        self._kept = baselines.kept_on_saving(self.save, scope, [*methods, *CONTROLS]) if self.save else None
        for file, option in ((self.save, "--save-baseline"), (self.calibrate, "--calibrate-baseline")):
            if file:
                require_writable(file.parent, option)

    def conclude(self, board: Leaderboard, *, complete: bool) -> Outcome:
        """Compare and write. `complete` is whether every selected cell passed."""
        outcome = Outcome()
        if not (self.baseline or self.save):
            return outcome
        results = baselines.results_of(board, self.scope)
        complete = complete and results.keys() == self.scope.metrics.keys()
        if self.check and self.baseline:
            outcome.regressions = baselines.regressions(self.baseline, results)
            outcome.failed = bool(outcome.regressions) or not complete
            outcome.lines.append(self._tally(self.baseline, self.check, results, outcome.regressions))
        if (file := self.save or self.calibrate) is None:
            return outcome
        if not complete or outcome.failed:
            outcome.failed = True
            outcome.lines.append(f"{file.name} was not written, as not every cell has passed under this code.")
        elif self.calibrate and self.baseline:
            baselines.widened(self.baseline, results).write(file)
            outcome.lines.append(f"{file.name} now tolerates three times its differences from this repeat.")
        else:
            baselines.make_baseline(results, self.scope, self._kept).write(file)
            kept = f", and kept its {len(self._kept.cells)} others" if self._kept else ""
            outcome.lines.append(f"Saved {len(results)} rows to the baseline {file.name}{kept}.")
        return outcome

    def _tally(self, baseline: Baseline, file: Path, finished: Collection[Cell], moved: list[Regression]) -> str:
        counts = {
            "moved": len(moved),
            "unchanged": len(finished) - len(moved),
            "without a result from this code": len(self.scope.metrics) - len(finished),
            "not selected": len(baseline.cells) - len(self.scope.metrics),
        }
        return f"Against the baseline {file.name}: {', '.join(f'{n} {what}' for what, n in counts.items() if n)}."
