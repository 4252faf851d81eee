"""Numbers and verdicts as text, the same on every page and export."""

import math

from cloakbench.analysis.contest import FEWEST_SUBJECTS_FOR_A_WINNER, Contest
from cloakbench.analysis.labels import title
from cloakbench.analysis.leaderboard import Leaderboard
from cloakbench.analysis.standings import Entry, Standings
from cloakbench.catalog import CONTROLS, METRICS, PLAIN

INTERVALS = "± is the 95% t interval of the mean over subjects."
LEADERS = "Bold marks the best mean and those not separated from it (paired t tests, Holm's correction over all pairs)."
NO_WINNER = f"Below {FEWEST_SUBJECTS_FOR_A_WINNER} subjects the rows are ordered, but no winner is named."
DETECTABLE = "Detectable is the smallest true difference that one paired test on these subjects finds with 80% power."
AT_LIMIT = "† marks a metric that sits at its limit for half the subjects or more: its interval and order mean little."
EFFECTS = (
    "An effect is the clean control's likeness minus the method's under the same adversary, subject by subject, with "
    "its 95% interval. The share that survives is given only where the plain effect is clearly above zero."
)
WORST_CASE = (
    "An adversary keeps the best result, so the worst case picks one per subject on half of the generated images and "
    "scores it on the other half, both ways round."
)
SOFT = "The pocket model's perturbations are soft, and may resist filters better than those made for Stable Diffusion."


def number(value: float, metric: str, sign: str = "") -> str:
    return f"{value:{sign}z.{METRICS[metric].decimals}f}"


def margin(value: float, metric: str) -> str:
    return "" if math.isnan(value) else f"±{number(value, metric)}"


def arrow(metric: str) -> str:
    return "↓" if METRICS[metric].better == "lower" else "↑"


def shown(standings: Standings, entry: Entry, metric: str) -> str:
    """The mean, or why there is none."""
    if estimate := standings.estimate(entry.method, metric):
        return number(estimate.mean, metric) + "†" * estimate.at_limit
    return "not measured" if entry.row.applies(metric) and entry.method in standings.compared else "-"


def listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def leaders(contest: Contest | None) -> str:
    if contest is None:
        return "not measured"
    if not contest.leaders:
        return "no winner named"
    first, *others = map(title, contest.leaders)
    limit = " (the metric sits at its limit)" * contest.estimates[contest.leaders[0]].at_limit
    return (f"{first}, not separated from {listed(others)}" if others else f"{first}, ahead of all others") + limit


def futile(adversaries: list[str]) -> str:
    return f"Even on clean images, {listed(adversaries)} did not beat the untuned model: no effect can show there."


def opponents(board: Leaderboard, *, everywhere: bool = False) -> str:
    """Against whom: in the whole report, or in its tables and charts."""
    names = {row.cell.adversary for row in board.rows if row.cell.method not in CONTROLS}
    if names <= {PLAIN}:
        return "against plain DreamBooth; no countermeasures were tested"
    shown = names if everywhere else set(map(board.adversary_of, board.datasets))
    return f"against {listed(sorted(shown))}" + "; the leaderboard has the other adversaries" * (shown != names)


def against(standings: Standings) -> str:
    return "" if standings.adversary == PLAIN else f", against {standings.adversary}"


def heading(standings: Standings) -> str:
    budgets = f"budget {standings.budget}" if len(standings.budgets) == 1 else "average of budgets "
    budgets += ", ".join(map(str, standings.budgets)) * (len(standings.budgets) > 1)
    return f"{standings.dataset}{' (development)' * bool(standings.cohort.dev_from)}, {budgets}{against(standings)}"
