"""The leaderboard in a terminal."""

from collections.abc import Iterator

import pandas as pd

from cloakbench.analysis.labels import comparison
from cloakbench.analysis.results import Results
from cloakbench.analysis.robustness import Effect, Robustness
from cloakbench.analysis.standings import Standings
from cloakbench.catalog import METRICS
from cloakbench.report import words


def lines(results: Results) -> Iterator[str]:
    board = results.board
    for standings in results.standings:
        yield from _standings(standings)
    for robustness in results.robustness:
        yield from _robustness(robustness)
    if results.robustness:
        yield from filter(None, [words.EFFECTS, words.SOFT * (board.preset == "pocket")])
    yield from dict.fromkeys(f"{row.title}: {row.qualifier}." for row in board.rows if row.qualifier)
    yield from (f"{metric}: {sets}." for metric in board.metrics if (sets := comparison(metric, board.setup)))
    found = (s.estimate(name, metric) for s in results.standings for name in s.compared for metric in s.metrics)
    if any(estimate and estimate.at_limit for estimate in found):
        yield words.AT_LIMIT
    yield from board.notes
    for metric, reason in board.not_measured.items():
        yield f"{metric} was not measured. {reason}"


def _standings(standings: Standings) -> Iterator[str]:
    ranking, primary = standings.ranking, standings.primary
    order = f"{METRICS[primary].better} {primary} is stronger" if ranking else "not ranked"
    yield f"{words.heading(standings)}: n = {len(standings.subjects)}; {order}"
    grid = [["", "", *standings.metrics, ""]]
    for entry in standings.entries:
        scores = (words.shown(standings, entry, metric) for metric in standings.metrics)
        noise = ranking.against_noise(entry.method).replace("separated", "separated from noise") if ranking else ""
        remarks = ", ".join(filter(None, [entry.status, noise]))
        grid.append([str(standings.rank(entry.method) or ""), entry.method, *scores, remarks])
    yield from _aligned(grid, [">", "<", *">" * len(standings.metrics), "<"])
    if ranking and ranking.leaders:
        yield f"Strongest: {words.leaders(ranking)}."
    yield from filter(None, [*standings.left_out, standings.doubt])
    yield ""


def _robustness(found: Robustness) -> Iterator[str]:
    metric, methods = found.metric, found.methods

    def text(effect: Effect | None, share: float | None = None) -> str:
        shown = f"{words.number(effect.mean, metric, '+')} {words.margin(effect.margin, metric)}" if effect else "-"
        return shown if share is None else f"{shown} {share:z4.0%}"

    yield f"What survives: {found.standings.dataset}, budget {found.standings.budget}; the effect on {metric}"
    grid = [["", *methods]]
    grid += [[a, *(text(found.effect(m, a), found.surviving(m, a)) for m in methods)] for a in found.adversaries]
    grid += [["worst case", *(text(found.worst_effect(method)) for method in methods)]]
    yield from _aligned(grid, ["<"] * len(grid[0]))
    yield from [words.futile(found.futile), ""] if found.futile else [""]


def differences(table: pd.DataFrame) -> Iterator[str]:
    for (dataset, budget), part in table.groupby(["dataset", "budget"]):
        yield f"{dataset}, budget {budget}: each method minus {part.against.iloc[0]}; n = {part.subjects.iloc[0]}"
        grid = [["", "", "difference", "95%", "Holm p", "detectable", ""]]
        for row in part.itertuples():
            numbers = [words.number(row.difference, row.metric, "+"), words.margin(row.margin, row.metric)]
            detectable = words.margin(row.detectable, row.metric)
            verdict = "separated" if row.separated else "not separated"
            grid.append([row.metric, row.method, *numbers, f"{row.p_holm:.3f}", detectable, verdict])
        yield from _aligned(grid, list("<<>>>><"))
        yield ""
    yield words.DETECTABLE


def _aligned(grid: list[list[str]], aligns: list[str]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    for line in grid:
        yield "  ".join(f"{text:{a}{w}}" for text, a, w in zip(line, aligns, widths, strict=True)).rstrip()
