"""Subjects are the unit, and comparisons are paired. Tables have one row per subject."""

from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import optimize, stats

ALPHA, POWER = 0.05, 0.8


def summarize(values: pd.DataFrame) -> pd.DataFrame:
    """Each column's mean, with the half-width of its 95% t interval. One subject has no interval."""
    mean, error, n = _mean_and_error(values.to_numpy(dtype=float))
    return pd.DataFrame({"mean": mean, "margin": _t_critical(n) * error}, index=values.columns)


def compare_pairs(values: pd.DataFrame) -> pd.DataFrame:
    """Paired t tests of a − b for all pairs of columns, under Holm's correction. Each pair appears in both orders."""
    pairs = list(combinations(range(values.shape[1]), 2))
    a, b = np.array(pairs, dtype=int).reshape(-1, 2).T
    array = values.to_numpy(dtype=float)
    difference, error, n = _mean_and_error(array[:, a] - array[:, b])
    with np.errstate(divide="ignore", invalid="ignore"):  # equal columns give 0/0, and one subject no error at all
        p = np.nan_to_num(2 * stats.t.sf(np.abs(difference / error), n - 1), nan=1)
    names, corrected = values.columns.to_numpy(), holm(p)
    both = {
        "a": np.r_[names[a], names[b]],
        "b": np.r_[names[b], names[a]],
        "difference": np.r_[difference, -difference],
    }
    same = {
        "margin": _t_critical(n) * error,
        "p_holm": corrected,
        "separated": corrected < ALPHA,
        "detectable": _detectable(n) * error,
    }
    return pd.DataFrame(both | {name: np.tile(column, 2) for name, column in same.items()})


def holm(p: ArrayLike) -> NDArray[np.float64]:
    order = np.argsort(p := np.asarray(p, dtype=float))
    corrected = np.empty_like(p)
    corrected[order] = np.minimum(1, np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1)))
    return corrected


def correlation(x: pd.Series, y: pd.Series) -> tuple[float, float, float] | None:
    """Pearson's r and its 95% interval; None for fewer than 4 subjects, or a constant."""
    if len(x) < 4 or x.nunique() == 1 or y.nunique() == 1:
        return None
    result = stats.pearsonr(x, y)
    return float(result.statistic), *map(float, result.confidence_interval(1 - ALPHA))  # type: ignore[return-value]


def variance_shares(values: NDArray[np.float64]) -> list[float] | None:
    """The share of a complete grid's variance that each axis explains by itself; None if nothing varies."""
    if not np.ptp(values):
        return None
    axes = range(values.ndim)
    return [float(values.mean(axis=tuple(set(axes) - {axis})).var() / values.var()) for axis in axes]


def _mean_and_error(array: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64], int]:
    n = len(array)
    error = array.std(axis=0, ddof=1) / np.sqrt(n) if n > 1 else np.full(array.shape[1], np.nan)
    return array.mean(axis=0), error, n


@cache
def _t_critical(n: int) -> float:
    return float(stats.t.isf(ALPHA / 2, n - 1))


@cache
def _detectable(n: int) -> float:
    """The true difference, in standard errors, that one planned paired test finds with 80% power."""
    if n < 2:
        return np.nan
    return float(optimize.brentq(lambda shift: stats.nct.sf(_t_critical(n), n - 1, shift) - POWER, 1, 20))
