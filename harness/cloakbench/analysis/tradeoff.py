"""Protection against visibility, and whether datasets agree."""

from dataclasses import dataclass
from itertools import combinations, pairwise

import numpy as np
import pandas as pd
from scipy import stats

from cloakbench.analysis.contest import Contest
from cloakbench.analysis.standings import VISIBILITY, Standings
from cloakbench.catalog import METRICS
from cloakbench.config.methods import OUTSIDE

LEVELS = (0.1, 0.5, 0.9)  # where in the range that most methods cover


@dataclass(frozen=True)
class Point:
    method: str
    budget: int
    visibility: float
    protection: float


@dataclass(frozen=True)
class Tradeoff:
    visibility: str  # the metrics
    protection: str
    points: list[Point]
    values: dict[tuple[str, int], pd.Series]  # of the protection, by subject
    outside: list[Point]  # of images from other programs

    @property
    def curves(self) -> dict[str, list[Point]]:
        methods = dict.fromkeys(point.method for point in self.points)
        return {
            name: sorted((p for p in self.points if p.method == name), key=lambda p: p.visibility) for name in methods
        }

    @property
    def front(self) -> list[Point]:
        """The points that no other betters in one respect without being worse in the other."""
        signs = [1 if METRICS[metric].better == "higher" else -1 for metric in (self.visibility, self.protection)]
        merits = np.array([(point.visibility, point.protection) for point in self.points]) * signs
        beaten = ((merits[None] >= merits[:, None]).all(axis=2) & (merits[None] > merits[:, None]).any(axis=2)).any(
            axis=1
        )
        return sorted((p for p, lost in zip(self.points, beaten, strict=True) if not lost), key=lambda p: p.visibility)

    @property
    def levels(self) -> list[float]:
        """Visibilities that as many methods as possible reach, from the least visible. None unless two share any."""
        spans = [(curve[0].visibility, curve[-1].visibility) for curve in self.curves.values()]
        ends = sorted({end for span in spans for end in span})
        covered = [(sum(low <= a and b <= high for low, high in spans), b - a, a) for a, b in pairwise(ends)]
        count, width, start = max(covered, default=(0, 0, 0))
        levels = [start + share * width for share in LEVELS] if count > 1 else []
        return levels if METRICS[self.visibility].better == "lower" else levels[::-1]

    def at(self, level: float) -> Contest:
        """Each method between the two budgets whose mean visibility encloses `level`. Nothing is extrapolated."""
        columns = {}
        for method, curve in self.curves.items():
            for point in (point for point in curve if point.visibility == level):
                columns[method] = self.values[method, point.budget]
            for a, b in pairwise(curve):
                if a.visibility < level < b.visibility:
                    share = (level - a.visibility) / (b.visibility - a.visibility)
                    columns[method] = (1 - share) * self.values[method, a.budget] + share * self.values[
                        method, b.budget
                    ]
        return Contest(self.protection, pd.DataFrame(columns))


def tradeoff(budgets: list[Standings]) -> Tradeoff | None:
    """Of one dataset, on the subjects that all its budgets have."""
    ranked = [standings for standings in budgets if standings.ranking]
    subjects = [name for name in ranked[0].subjects if all(name in s.subjects for s in ranked)] if ranked else []
    if not subjects or not (visibility := ranked[0].first_measured(VISIBILITY)):
        return None
    protection, points, values = ranked[0].primary, [], {}
    for standings in ranked:
        for method, scores in standings.compared.items():
            if visibility in scores and protection in scores:
                own, budget = scores.loc[subjects], standings.budgets[0]
                points.append(Point(method, budget, own[visibility].mean(), own[protection].mean()))
                values[method, budget] = own[protection]
    others = {entry.method for standings in ranked for entry in standings.everyone if OUTSIDE in entry.row.settings}
    outside = list({point.method: point for point in points if point.method in others}.values())
    return Tradeoff(visibility, protection, points, values, outside) if len(points) > 1 else None


@dataclass(frozen=True)
class Agreement:
    """Two datasets' orders of the same methods at one budget."""

    budget: str
    metric: str
    orders: dict[str, list[str]]  # by dataset, strongest first
    tau: float  # Kendall's


def agreements(everything: list[Standings]) -> list[Agreement]:
    found = []
    for one, other in combinations(everything, 2):
        if one.budgets != other.budgets or one.cohort.family == other.cohort.family:
            continue
        metric = one.primary if one.primary == other.primary else "dino_sim"
        a, b = one.contest(metric), other.contest(metric)
        if a and b and len(shared := [method for method in a.order if method in b.order]) >= 3:
            orders = {one.dataset: shared, other.dataset: [method for method in b.order if method in shared]}
            tau = stats.kendalltau(*([contest.estimates[method].mean for method in shared] for contest in (a, b)))
            found.append(Agreement(one.budget, metric, orders, float(tau.statistic)))
    return sorted(found, key=lambda agreement: (list(agreement.orders), int(agreement.budget)))
