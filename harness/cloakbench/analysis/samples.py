"""What the subjects and their training images contribute, apart from the protection."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cloakbench.analysis.contest import Contest
from cloakbench.analysis.leaderboard import Leaderboard, Row
from cloakbench.analysis.standings import Standings
from cloakbench.analysis.statistics import correlation, variance_shares
from cloakbench.catalog import CONSISTENCY, CONTROLS, METRICS, QUALITY


@dataclass(frozen=True)
class Correlations:
    """Between the training images' traits and the clean run's generation metrics, over subjects."""

    subjects: int
    outcomes: list[str]
    by_trait: dict[str, list[tuple[float, float, float] | None]]  # r and its interval, per outcome


def training_sets(clean: Row) -> pd.DataFrame:
    """Subjects by the traits that all of them have."""
    traits = {record.subject: record.training_set for record in clean.finished if not clean.failures}
    return (
        pd.DataFrame.from_dict(traits, orient="index")
        .reindex(clean.scores.index, columns=[*CONSISTENCY, *QUALITY])
        .dropna(axis=1)
    )


def correlations(board: Leaderboard, dataset: str) -> Correlations | None:
    clean = next((row for row in board.rows_of(dataset) if row.cell.method == "clean"), None)
    if clean is None or clean.scores.empty or (traits := training_sets(clean)).empty:
        return None
    outcomes = list(clean.scores.columns)
    by_trait = {trait: [correlation(traits[trait], clean.scores[name]) for name in outcomes] for trait in traits}
    return Correlations(len(traits), outcomes, by_trait)


@dataclass(frozen=True)
class Variance:
    grid: tuple[int, int, int]  # how many subjects, methods and budgets
    shares: dict[str, list[float]]  # by metric: due to each of those


def variance(budgets: list[Standings]) -> Variance | None:
    """Over the complete grid of subjects, protections and budgets; the controls and noise are not protections."""
    subjects = [name for name in budgets[0].subjects if all(name in s.subjects for s in budgets)]
    methods = [name for name in budgets[0].compared if all(name in s.compared for s in budgets)]
    methods = [name for name in methods if name not in (*CONTROLS, "noise")]
    if len(subjects) < 2 or len(methods) * len(budgets) < 2:
        return None
    tables, shares = [[s.compared[name].loc[subjects] for s in budgets] for name in methods], {}
    for metric in budgets[0].metrics:
        if METRICS[metric].kind == "generation" and all(metric in table for row in tables for table in row):
            grid = np.array([[table[metric].to_numpy() for table in row] for row in tables]).transpose(2, 0, 1)
            if found := variance_shares(grid):
                shares[metric] = found
    return Variance((len(subjects), len(methods), len(budgets)), shares) if shares else None


@dataclass(frozen=True)
class Variants:
    """Datasets of the same subjects and references, which differ in the images to protect."""

    family: str
    selections: dict[str, str]  # by dataset; the first is what the others are compared with
    consistency: dict[str, float]  # the mean pairwise PSNR of their training images
    contests: list[tuple[Row, Contest]]  # the datasets against each other, for the clean run and each cell


def variants(board: Leaderboard, primaries: dict[str, str]) -> list[Variants]:
    families = defaultdict(list)
    for dataset in board.datasets:
        families[board.view.cohorts[dataset].family].append(dataset)
    return [
        _variants(board, family, names, primaries[names[0]]) for family, names in families.items() if len(names) > 1
    ]


def _variants(board: Leaderboard, family: str, datasets: list[str], metric: str) -> Variants:
    cohorts = board.view.cohorts
    datasets = sorted(datasets, key=lambda name: (cohorts[name].selection != "first", name != family))
    cells: dict[tuple[bool, int, str], dict[str, Row]] = defaultdict(dict)
    for dataset in datasets:
        for row in board.rows_of(dataset):
            if row.cell.method != "untuned" and metric in row.scores:
                cells[row.cell.method != "clean", row.cell.budget, row.cell.method][dataset] = row

    contests, consistency = [], {}
    for _, rows in sorted(cells.items()):
        # Paired by name and references, so that a variant of another folder has nothing in common.
        columns = {
            name: {(r.subject, r.images.get("reference", "")): r.scores[metric] for r in row.finished}
            for name, row in rows.items()
        }
        if len(rows) > 1 and len(values := pd.DataFrame(columns).dropna()):
            contests.append((next(iter(rows.values())), Contest(metric, values)))
    for name, row in cells.get((False, 0, "clean"), {}).items():
        if "psnr" in (traits := training_sets(row)):
            consistency[name] = float(traits["psnr"].mean())
    return Variants(family, {name: cohorts[name].selection for name in datasets}, consistency, contests)
