"""The study's three tables for this run, in one form for pages and exports."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from cloakbench.analysis.contest import Estimate
from cloakbench.analysis.results import Results
from cloakbench.analysis.standings import Entry, Standings
from cloakbench.analysis.study import printed_figure
from cloakbench.catalog import METRICS
from cloakbench.report.words import shown


@dataclass(frozen=True)
class Value:
    metric: str
    estimate: Estimate | None
    text: str
    leads: bool
    printed: str | None  # the study's own figure


@dataclass(frozen=True)
class Line:
    standings: Standings
    entry: Entry
    values: list[Value]
    seconds: list[float | None]


@dataclass(frozen=True)
class Table:
    number: int
    title: str
    metrics: list[str]
    stages: list[str]  # whose seconds per subject are shown
    parts: list[Standings]
    results: Results

    @cached_property
    def lines(self) -> list[Line]:
        return [line for standings in self.parts for line in self.lines_of(standings)]

    def lines_of(self, standings: Standings) -> Iterator[Line]:
        for entry in standings.entries:
            if any(map(entry.row.applies, self.metrics)):
                values = [self._value(standings, entry, metric) for metric in self.metrics]
                yield Line(standings, entry, values, [entry.seconds(stage) for stage in self.stages])

    def _value(self, standings: Standings, entry: Entry, metric: str) -> Value:
        contest = standings.contest(metric) if metric in standings.metrics else None
        return Value(
            metric,
            standings.estimate(entry.method, metric),
            shown(standings, entry, metric) if metric in standings.metrics else "-",
            # Every method is expected to use its whole budget, and a probe is no goal in itself.
            leads=bool(contest and entry.method in contest.leaders and METRICS[metric].is_goal),
            printed=printed_figure(self.results.board, self.number, standings, entry, metric),
        )


def study_tables(results: Results) -> list[Table]:
    board, averages = results.board, list(results.averages.values())
    generation = [name for name in board.metrics if METRICS[name].kind == "generation"]
    others = [name for name in board.metrics if name not in generation]
    timed = {stage for row in board.rows for record in row.records for stage in record.seconds}
    protect, all_stages = (
        [s for s in stages if s in timed] for stages in (["protect"], ["protect", "train", "sample"])
    )
    with_averages = [
        standings
        for dataset, budgets in results.by_dataset.items()
        for standings in [results.averages[dataset]] * (len(results.averages[dataset].budgets) > 1) + budgets
    ]
    tables = [
        Table(1, "How visible the perturbations are", others, protect, with_averages, results),
        Table(2, "Protection, averaged over budgets", generation, all_stages, averages, results),
        Table(3, "Protection at each budget", generation, all_stages, results.standings, results),
    ]
    return [table for table in tables if table.metrics]
