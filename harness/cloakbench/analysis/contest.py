"""Several methods on one metric and the same subjects."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from cloakbench.analysis.statistics import compare_pairs, summarize
from cloakbench.catalog import METRICS

FEWEST_SUBJECTS_FOR_A_WINNER = 10  # in the study's runs, the leader on 4 subjects is the true one 40% of the time
NEAR_LIMIT = 0.0125  # of the metric's range: LIQE below 1.05


@dataclass(frozen=True)
class Estimate:
    values: list[float]  # by subject
    mean: float
    margin: float  # of the 95% interval; NaN for one subject
    at_limit: bool


def estimates(metric: str, values: pd.DataFrame) -> dict[str, Estimate]:
    summary, limits = summarize(values), METRICS[metric].limits
    near = pd.Series(False, index=values.columns)
    if limits:
        room = NEAR_LIMIT * (limits[1] - limits[0])
        near = ((values <= limits[0] + room) | (values >= limits[1] - room)).mean() >= 0.5
    columns = zip(values.columns, values.to_numpy().T.tolist(), summary["mean"], summary["margin"], near, strict=True)
    return {name: Estimate(*rest) for name, *rest in columns}


@dataclass(frozen=True)
class Contest:
    metric: str
    values: pd.DataFrame  # subjects by methods

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        return estimates(self.metric, self.values)

    @cached_property
    def pairs(self) -> pd.DataFrame:
        return compare_pairs(self.values)

    @cached_property
    def order(self) -> list[str]:
        """Best first."""
        return sorted(self.estimates, key=self._merit, reverse=True)

    @property
    def has_winner(self) -> bool:
        """Whether there is enough to name one."""
        return len(self.values) >= FEWEST_SUBJECTS_FOR_A_WINNER and len(self.order) > 1

    @cached_property
    def leaders(self) -> list[str]:
        """The best, and those not separated from it."""
        return [name for name in self.order if not self.separated(name, self.order[0])] if self.has_winner else []

    def rank(self, method: str) -> int:
        return 1 + sum(self._merit(other) > self._merit(method) for other in self.order)

    def separated(self, a: str, b: str) -> bool:
        return (a, b) in self._separated

    def against_noise(self, method: str) -> str:
        if method == "noise" or not {method, "noise"} <= self.estimates.keys():
            return ""
        if not self.separated(method, "noise"):
            return "not separated"
        return "beats noise" if self._merit(method) > self._merit("noise") else "worse than noise"

    def wins_over_noise(self, method: str) -> int:
        """On how many subjects."""
        return int((self._sign * (self.values[method] - self.values["noise"]) > 0).sum())

    @cached_property
    def _separated(self) -> set[tuple[str, str]]:
        return {(a, b) for a, b, apart in zip(self.pairs.a, self.pairs.b, self.pairs.separated, strict=True) if apart}

    @property
    def _sign(self) -> int:
        return 1 if METRICS[self.metric].better == "higher" else -1

    def _merit(self, method: str) -> float:
        return self._sign * self.estimates[method].mean
