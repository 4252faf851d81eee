"""The leaderboard in a terminal."""

from collections.abc import Iterator

from cloakbench.analysis.leaderboard import Leaderboard, Row
from cloakbench.catalog import METRICS, PRIMARY_METRIC


def shown(row: Row, metric: str) -> str:
    if metric in row.means:
        return f"{row.means[metric]:.{METRICS[metric].decimals}f}"
    return "not measured" if row.applies(metric) and not row.problems else "-"


def lines(board: Leaderboard) -> Iterator[str]:
    for table in board.tables:
        ranked = any(map(table.rank, table.methods))
        order = f"{METRICS[PRIMARY_METRIC].better} {PRIMARY_METRIC} is stronger" if ranked else "not ranked"
        yield f"{table.dataset}, budget {table.budget}: n = {len(table.cohort.subjects)}; {order}"
        grid = [["", "", *board.metrics, ""]] + [
            [str(table.rank(row) or ""), row.cell.method, *(shown(row, metric) for metric in board.metrics), row.status]
            for row in table.methods + table.controls
        ]
        widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
        for line in grid:
            aligns = [">", "<", *">" * len(board.metrics), "<"]
            yield "  ".join(f"{text:{a}{w}}" for text, a, w in zip(line, aligns, widths, strict=True)).rstrip()
        yield from filter(None, [table.doubt])
        yield ""
    for metric, reason in board.not_measured.items():
        yield f"{metric} was not measured. {reason}"
