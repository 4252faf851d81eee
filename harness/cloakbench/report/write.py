"""A report folder."""

from dataclasses import dataclass, field
from pathlib import Path

from cloakbench.analysis.baseline_files import Outcome
from cloakbench.analysis.leaderboard import Leaderboard
from cloakbench.report import text
from cloakbench.report.export import results_csv
from cloakbench.report.page import render_page
from cloakbench.store.cache import Cache
from cloakbench.store.files import write_atomically


@dataclass(frozen=True)
class Report:
    board: Leaderboard
    stores: list[Path]
    partial: str = ""  # why the run has not done all that it was asked to
    baseline: Outcome = field(default_factory=Outcome)

    def write(self, folder: Path) -> None:
        page = render_page(self.board, [Cache(store) for store in self.stores], self.partial, self.baseline)
        write_atomically(folder / "results.csv", results_csv(self.board).encode())
        write_atomically(folder / "index.html", page.encode())

    def lines(self) -> list[str]:
        """For the terminal."""
        moved = [line for regression in self.baseline.regressions for line in str(regression).splitlines()]
        return [
            *text.lines(self.board),
            *filter(None, [self.board.view.caveat, *moved, *self.baseline.lines, self.partial]),
        ]
