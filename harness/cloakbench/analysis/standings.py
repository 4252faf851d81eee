"""The methods of one dataset at one budget, or averaged over its budgets, on the subjects that they share."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property, reduce
from operator import add
from statistics import fmean

import pandas as pd

from cloakbench.analysis.contest import Contest, Estimate, estimates
from cloakbench.analysis.labels import some
from cloakbench.analysis.leaderboard import Leaderboard, Row
from cloakbench.catalog import CONTROLS, PLAIN
from cloakbench.store.records import Cohort

# Each reading goes by the first of its metrics that was measured, and always names it.
SEMANTIC, LOW_LEVEL, VISIBILITY = ("fid", "fd_dino"), ("brisque",), ("lpips", "ssim", "psnr")


@dataclass(frozen=True)
class Entry:
    """A method or a control."""

    rows: list[Row]  # one per budget
    scores: pd.DataFrame  # the subjects that all of those have, by their common metrics

    @classmethod
    def of(cls, rows: list[Row]) -> "Entry":
        if len(rows) == 1:
            return cls(rows, rows[0].scores)
        total = reduce(add, (row.scores for row in rows)) / len(rows)  # aligned, so whatever one lacks is NaN
        return cls(rows, total.dropna(how="all").dropna(axis=1))

    @property
    def row(self) -> Row:
        return self.rows[0]

    @property
    def method(self) -> str:
        return self.row.cell.method

    @property
    def is_control(self) -> bool:
        return self.method in CONTROLS

    @property
    def status(self) -> str:
        return next(
            (word for word in ("failed", "unfinished", "older code") for r in self.rows if r.status == word), ""
        )

    @property
    def problems(self) -> list[str]:
        return list(dict.fromkeys(problem for row in self.rows for problem in row.problems))

    def seconds(self, stage: str) -> float | None:
        """Per subject, on whatever machine computed it."""
        times = [record.seconds[stage] for row in self.rows for record in row.records if stage in record.seconds]
        return fmean(times) if times else None


@dataclass(frozen=True)
class Standings:
    dataset: str
    budgets: list[int]  # averaged, if several
    cohort: Cohort
    everyone: list[Entry]
    fixed_primary: str | None = None
    lacking_budgets: list[str] = field(default_factory=list)  # the titles of methods left out of an average
    _contests: dict[str, Contest] = field(default_factory=dict, repr=False)
    _controls: dict[str, dict[str, Estimate]] = field(default_factory=dict, repr=False)

    @property
    def budget(self) -> str:
        return str(self.budgets[0]) if len(self.budgets) == 1 else "avg"

    @property
    def adversary(self) -> str:
        return self.everyone[0].row.cell.adversary if self.everyone else PLAIN

    @cached_property
    def subjects(self) -> list[str]:
        """Those of the fullest method, less what others lack. One that would cost over half of them is not compared."""
        sets = sorted((set(e.scores.index) for e in self.everyone if not e.is_control), key=len, reverse=True)
        common = sets[0] if sets else set()
        for own in sets:
            if 2 * len(common & own) >= len(sets[0]):
                common = common & own
        return [name for name in self.cohort.subjects if name in common]

    @cached_property
    def compared(self) -> dict[str, pd.DataFrame]:
        """The scores of each method and control that has all the subjects."""
        wanted = set(self.subjects)
        return {
            e.method: e.scores.loc[self.subjects] for e in self.everyone if wanted and wanted <= set(e.scores.index)
        }

    @property
    def left_out(self) -> list[str]:
        """Sentences."""
        lines, missing = [], [name for name in self.cohort.subjects if name not in set(self.subjects)]
        if self.subjects and missing:
            count = f"{len(self.subjects)} of {len(self.cohort.subjects)}"
            lines.append(f"Compared on the {count} subjects that these methods all have; left out: {some(missing)}.")
        if self.lacking_budgets:
            lines.append(f"Not averaged, for lack of a budget: {', '.join(self.lacking_budgets)}.")
        return lines

    @property
    def metrics(self) -> list[str]:
        return self.everyone[0].row.metrics if self.everyone else []

    def values(self, metric: str, *, controls: bool) -> pd.DataFrame:
        chosen = (name for name, scores in self.compared.items() if metric in scores and (name in CONTROLS) == controls)
        return pd.DataFrame({name: self.compared[name][metric].to_numpy() for name in chosen}, self.subjects)

    def contest(self, metric: str) -> Contest | None:
        """None if no method has the metric."""
        if metric not in self._contests:
            self._contests[metric] = Contest(metric, self.values(metric, controls=False))
        return self._contests[metric] if self._contests[metric].values.shape[1] else None

    def estimate(self, method: str, metric: str) -> Estimate | None:
        if metric not in self.compared.get(method, ()):
            return None
        if method not in CONTROLS and (contest := self.contest(metric)):
            return contest.estimates[method]
        if metric not in self._controls:
            self._controls[metric] = estimates(metric, self.values(metric, controls=True))
        return self._controls[metric][method]

    def first_measured(self, metrics: tuple[str, ...]) -> str | None:
        return next((metric for metric in metrics if self.contest(metric)), None)

    @cached_property
    def primary(self) -> str:
        """The metric that orders the methods. No other stands in for it."""
        identity, likeness = self.contest("face_sim"), self.contest("dino_sim")
        by_identity = (
            identity and not self.cohort.drawn and not (likeness and set(likeness.order) - set(identity.order))
        )
        return self.fixed_primary or ("face_sim" if by_identity else "dino_sim")

    @property
    def ranking(self) -> Contest | None:
        return self.contest(self.primary)

    @cached_property
    def entries(self) -> list[Entry]:
        """Strongest first, then those without a rank, then the controls."""
        order = self.ranking.order if self.ranking else []
        return sorted(
            self.everyone, key=lambda e: (e.is_control, order.index(e.method) if e.method in order else len(order))
        )

    def rank(self, method: str) -> int | None:
        return self.ranking.rank(method) if self.ranking and method in self.ranking.order else None

    @property
    def doubt(self) -> str | None:
        """A protection can only take away what fine-tuning would have gained."""
        clean, untuned = (self.estimate(name, self.primary) for name in CONTROLS)
        if clean and untuned and clean.mean <= untuned.mean:
            return "Fine-tuning on clean images did not beat the untuned model, so this ranking means little."
        return None


def by_budget(board: Leaderboard, dataset: str) -> list[Standings]:
    rows = board.rows_of(dataset)
    budgets = sorted({row.cell.budget for row in rows if row.cell.method not in CONTROLS})
    return [standings_of(board, dataset, [budget]) for budget in budgets]


def usual_budgets(budgets: list[Standings]) -> list[Standings]:
    """Without those that were only tried with a few methods, which would otherwise crowd the others out of a mean."""
    counts = [sum(not entry.is_control for entry in standings.everyone) for standings in budgets]
    return [standings for standings, count in zip(budgets, counts, strict=True) if 2 * count > max(counts)]


def averaged(board: Leaderboard, budgets: list[Standings]) -> Standings:
    """Each subject's budgets are averaged first."""
    usual = usual_budgets(budgets)
    return standings_of(board, usual[0].dataset, [s.budgets[0] for s in usual]) if len(usual) > 1 else usual[0]


def standings_of(board: Leaderboard, dataset: str, budgets: list[int], adversary: str | None = None) -> Standings:
    groups = defaultdict(list)
    for row in board.rows_of(dataset, adversary):
        if row.cell.method in CONTROLS or row.cell.budget in budgets:
            groups[row.cell.method].append(row)
    whole = {name for name, rows in groups.items() if name in CONTROLS or len(rows) == len(budgets)}
    entries = [Entry.of(rows) for name, rows in groups.items() if name in whole]
    lacking = [rows[0].title for name, rows in groups.items() if name not in whole]
    return Standings(dataset, budgets, board.view.cohorts[dataset], entries, board.view.primary, lacking)
