"""What is left of each protection under adversaries who try."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from cloakbench.analysis.contest import Contest, Estimate
from cloakbench.analysis.leaderboard import Leaderboard, Row
from cloakbench.analysis.standings import Standings, standings_of
from cloakbench.analysis.statistics import summarize
from cloakbench.catalog import CONTROLS, PLAIN, plain_first


@dataclass(frozen=True)
class Effect:
    """The clean control's likeness minus the method's, subject by subject. Positive is protection."""

    mean: float
    margin: float  # of the 95% interval; NaN for one subject

    @classmethod
    def of(cls, clean: pd.Series, protected: pd.Series) -> "Effect":
        return cls(*summarize((clean - protected).to_frame()).iloc[0])

    @property
    def is_shown(self) -> bool:
        """Whether its interval lies above zero."""
        return self.mean > self.margin


@dataclass(frozen=True)
class Robustness:
    """Of one dataset at one budget. Only complete cells count, so that all have the same subjects."""

    standings: Standings  # under the first adversary
    rows: dict[tuple[str, str], Row]  # by method or control, and adversary

    @property
    def metric(self) -> str:
        return self.standings.primary

    @cached_property
    def adversaries(self) -> list[str]:
        names = {adversary for method, adversary in self.rows if method not in CONTROLS}
        return sorted(names, key=plain_first)

    @cached_property
    def methods(self) -> list[str]:
        """Best worst case first, and then those without a rank."""
        return list(dict.fromkeys([*self.ranking.order, *(name for name, _ in self.rows if name not in CONTROLS)]))

    def values(self, method: str, adversary: str) -> pd.Series | None:
        row = self.rows.get((method, adversary))
        return row.scores[self.metric] if row and not row.problems and self.metric in row.scores else None

    def effect(self, method: str, adversary: str) -> Effect | None:
        clean, protected = self.values("clean", adversary), self.values(method, adversary)
        return None if clean is None or protected is None else Effect.of(clean, protected)

    def surviving(self, method: str, adversary: str) -> float | None:
        """The share of the plain effect. A share of what may be nothing would mean nothing."""
        plain, left = self.effect(method, PLAIN), self.effect(method, adversary)
        return left.mean / plain.mean if adversary != PLAIN and plain and left and plain.is_shown else None

    @property
    def futile(self) -> list[str]:
        """Adversaries that learn nothing even from clean images, so that no protection can show against them."""
        pairs = {name: (self.values("clean", name), self.values("untuned", name)) for name in self.adversaries}
        return [name for name, (a, b) in pairs.items() if a is not None and b is not None and a.mean() <= b.mean()]

    @cached_property
    def tried(self) -> list[str]:
        """The adversaries of the worst case: those of the method that has met the most."""
        met = (self._met(method) for method, _ in self.rows if method not in CONTROLS)
        return max(met, key=len, default=[])

    def status(self, method: str) -> str:
        """Of the cells behind its worst case."""
        return next((row.status for name in self.tried if (row := self.rows.get((method, name))) and row.status), "")

    def lacking(self, method: str) -> list[str]:
        return [name for name in self.tried if name not in self._met(method)]

    @cached_property
    def ranking(self) -> Contest:
        return Contest(self.metric, self._worst[0].drop(columns="clean", errors="ignore"))

    def worst(self, method: str) -> Estimate | None:
        values = self._worst[0]
        return Contest(self.metric, values[[method]]).estimates[method] if method in values else None

    def worst_effect(self, method: str) -> Effect | None:
        """Against the clean control's own worst case."""
        values = self._worst[0]
        return Effect.of(values["clean"], values[method]) if {"clean", method} <= set(values) else None

    def chosen(self, method: str) -> list[tuple[str, float]]:
        """Which adversaries were the worst case, and how often."""
        counts = self._worst[1][method]
        return [(name, count / counts.total()) for name, count in counts.most_common()]

    def _met(self, method: str) -> list[str]:
        complete = (name for name in self.adversaries if self.values(method, name) is not None)
        return [name for name in complete if all(self.metric in r.halves for r in self.rows[method, name].records)]

    @cached_property
    def _worst(self) -> tuple[pd.DataFrame, dict[str, Counter[str]]]:
        """Per subject, the adversary is chosen on one half of the generated images and scored on the other.

        The best of several noisy scores would flatter the adversary. Both ways round are averaged.
        """
        values, chosen = {}, {}
        for method in dict.fromkeys(name for name, _ in self.rows if name != "untuned"):
            if len(self.tried) < 2 or self.lacking(method):
                continue
            records = [self.rows[method, name].records for name in self.tried]
            halves = np.array([[record.halves[self.metric] for record in row] for row in records])
            best = halves.argmax(axis=0)  # subjects × halves; in every primary metric, higher is more alike
            held_out = np.take_along_axis(halves[..., ::-1], best[None], axis=0)[0]
            values[method] = pd.Series(held_out.mean(axis=1), [record.subject for record in records[0]])
            chosen[method] = Counter(self.tried[index] for index in best.ravel())
        return pd.DataFrame(values, self.standings.cohort.subjects), chosen


def robustness(board: Leaderboard) -> list[Robustness]:
    """For each dataset and budget at which an adversary has tried anything."""
    cells = (row.cell for row in board.rows if row.cell.method not in CONTROLS)
    found = []
    for dataset, budget in sorted({(cell.dataset, cell.budget) for cell in cells if cell.adversary != PLAIN}):
        own = (row for row in board.rows if row.cell.dataset == dataset)
        rows = {
            (r.cell.method, r.cell.adversary): r for r in own if r.cell.budget == budget or r.cell.method in CONTROLS
        }
        first = min((name for method, name in rows if method not in CONTROLS), key=plain_first)
        found.append(Robustness(standings_of(board, dataset, [budget], first), rows))
    return found
