"""The results as CSV and JSON."""

import json
import math
from dataclasses import astuple
from typing import Any

import pandas as pd

from cloakbench.analysis.labels import comparison
from cloakbench.analysis.leaderboard import Leaderboard
from cloakbench.analysis.results import Results
from cloakbench.analysis.samples import training_sets
from cloakbench.analysis.standings import Standings
from cloakbench.catalog import METRICS
from cloakbench.report.tables import Table

TABLE_COLUMNS = ["table", "dataset", "budget", "adversary", "method", "label", "status", "metric", "subjects"]
TABLE_COLUMNS += ["mean", "margin", "leads", "at_limit"]
ROBUSTNESS_COLUMNS = ["dataset", "budget", "metric", "subjects", "method", "adversary"]
ROBUSTNESS_COLUMNS += ["mean", "effect", "margin", "survives", "status"]


def results_csv(board: Leaderboard) -> str:
    return to_csv(board.long())


def tables_csv(tables: list[Table], caveat: str) -> str:
    """`margin` is half the 95% interval. `leads` is the best mean, or not separated from it."""
    rows = [
        (table.number, line.standings.dataset, line.standings.budget, line.standings.adversary, line.entry.method)
        + (line.entry.row.qualifier, line.entry.status, value.metric)
        + ((len(found.values), found.mean, found.margin, value.leads, found.at_limit) if found else (0, *[None] * 4))
        for table in tables
        for line in table.lines
        for value in line.values
        if (found := value.estimate) or line.entry.problems
    ]
    return to_csv(pd.DataFrame(rows, columns=TABLE_COLUMNS), caveat)


def robustness_csv(results: Results) -> str:
    """The worst case is a row like an adversary's. `survives` is a share of the plain effect."""
    rows = []
    for found in results.robustness:
        place = found.standings.dataset, found.standings.budget, found.metric, len(found.standings.cohort.subjects)
        for method in found.methods:
            for name in found.adversaries:
                if (values := found.values(method, name)) is not None and (effect := found.effect(method, name)):
                    share, status = found.surviving(method, name), found.rows[method, name].status
                    rows.append((*place, method, name, values.mean(), *astuple(effect), share, status))
            if (worst := found.worst(method)) and (effect := found.worst_effect(method)):
                rows.append((*place, method, "worst case", worst.mean, *astuple(effect), None, found.status(method)))
    return to_csv(pd.DataFrame(rows, columns=ROBUSTNESS_COLUMNS), results.board.view.caveat)


def to_csv(table: pd.DataFrame, caveat: str = "") -> str:
    table = table.assign(caveat=caveat) if caveat else table.copy()
    # A spreadsheet would run a subject named "=..." as a formula.
    for column in table.columns.intersection(["subject", "caveat"]):
        table[column] = table[column].astype(str).str.replace(r"^(?=[=+\-@\t\r'])", "'", regex=True)
    return table.to_csv(index=False, float_format="%.8g", lineterminator="\n")


def results_json(results: Results, command: str | None, partial: str) -> str:
    board = results.board
    averages = [standings for standings in results.averages.values() if len(standings.budgets) > 1]
    clean = (row for row in board.rows if row.cell.method == "clean")
    document = {
        "format": 1,
        "caveat": board.view.caveat,
        "partial": bool(partial) or any(row.problems for row in board.rows),
        "setup": board.setup,
        "command": command,
        "metrics": {
            name: {
                "better": METRICS[name].better,
                "meaning": METRICS[name].description,
                "sets": comparison(name, board.setup),
            }
            for name in board.metrics
        },
        "not_measured": board.not_measured,
        "notes": board.notes,
        "leaderboards": [_standings(standings) for standings in results.standings + averages],
        "training_sets": {row.cell.dataset: training_sets(row).to_dict("index") for row in clean},
    }
    return json.dumps(document, ensure_ascii=False, allow_nan=False)


def _standings(standings: Standings) -> dict[str, Any]:
    methods = {
        entry.method: {"label": entry.row.qualifier, "status": entry.status, "problems": entry.problems}
        for entry in standings.entries
    }
    return {
        "dataset": standings.dataset,
        "budget": standings.budget,
        "adversary": standings.adversary,
        "primary": standings.primary,
        "subjects": standings.subjects,
        "left_out": standings.left_out,
        "methods": methods,
        "metrics": {metric: _contest(standings, metric) for metric in standings.metrics if standings.contest(metric)},
    }


def _contest(standings: Standings, metric: str) -> dict[str, Any]:
    contest = standings.contest(metric)
    assert contest
    found = {name: estimate for name in standings.compared if (estimate := standings.estimate(name, metric))}
    pairs = contest.pairs.head(len(contest.pairs) // 2).to_dict("records")
    return {
        "order": contest.order,
        "leaders": contest.leaders,
        "estimates": {name: _without_nan(vars(estimate)) for name, estimate in found.items()},
        "pairs": [_without_nan(pair) for pair in pairs],
    }


def _without_nan(fields: dict[str, Any]) -> dict[str, Any]:
    """One subject has no interval."""
    return {key: None if isinstance(value, float) and math.isnan(value) else value for key, value in fields.items()}
