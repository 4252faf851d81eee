"""Every paired difference from one method."""

import pandas as pd

from cloakbench.analysis.labels import title
from cloakbench.analysis.standings import Standings
from cloakbench.analysis.statistics import compare_pairs
from cloakbench.catalog import ALIASES, CONTROLS
from cloakbench.errors import InputError, unknown

COLUMNS = ["dataset", "budget", "metric", "method", "against", "subjects"]
COLUMNS += ["difference", "margin", "p_holm", "separated", "detectable"]


def resolve_method(name: str, everything: list[Standings]) -> str:
    known = {entry.method for standings in everything for entry in standings.everyone}
    if (method := ALIASES.get(name.strip().lower(), name.strip().lower())) not in known:
        raise unknown("method in these records", method, known)
    return method


def differences_from(method: str, everything: list[Standings]) -> pd.DataFrame:
    """Each other method minus this one. The correction is the leaderboard's, over all pairs."""
    parts = []
    for standings in everything:
        for metric in standings.metrics:
            if not (contest := standings.contest(metric)) or not standings.estimate(method, metric):
                continue
            pairs = contest.pairs
            if method in CONTROLS:
                pairs = compare_pairs(contest.values.assign(**{method: standings.compared[method][metric]}))
            place = {"dataset": standings.dataset, "budget": standings.budgets[0], "subjects": len(standings.subjects)}
            parts.append(pairs[pairs.b == method].sort_values("a").assign(metric=metric, **place))
    if not sum(map(len, parts)):
        raise InputError(f"{title(method)} has no result beside another method's. Run both on the same cells.")
    return pd.concat(parts, ignore_index=True).rename(columns={"a": "method", "b": "against"})[COLUMNS]
