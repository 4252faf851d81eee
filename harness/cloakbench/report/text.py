"""The leaderboard in a terminal."""

from collections.abc import Iterator

from cloakbench.analysis.labels import comparison
from cloakbench.analysis.leaderboard import Leaderboard, Row
from cloakbench.catalog import METRICS


def shown(row: Row, metric: str) -> str:
    if metric in row.means:
        return f"{row.means[metric]:.{METRICS[metric].decimals}f}"
    return "not measured" if row.applies(metric) and not row.problems else "-"


def lines(board: Leaderboard) -> Iterator[str]:
    for table in board.tables:
        order = f"lower {table.primary} is stronger" if any(map(table.rank, table.rows)) else "not ranked"
        yield f"{table.dataset}, budget {table.budget}: n = {len(table.cohort.subjects)}; {order}"
        grid = [["", "", *table.metrics, ""]] + [
            [str(table.rank(row) or ""), row.cell.method, *(shown(row, metric) for metric in table.metrics), row.status]
            for row in table.methods + table.controls
        ]
        widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
        for line in grid:
            aligns = [">", "<", *">" * len(table.metrics), "<"]
            yield "  ".join(f"{text:{a}{w}}" for text, a, w in zip(line, aligns, widths, strict=True)).rstrip()
        yield from filter(None, [table.doubt])
        yield ""
    yield from dict.fromkeys(f"{row.title}: {row.qualifier}." for row in board.rows if row.qualifier)
    yield from (f"{metric}: {sets}." for metric in board.metrics if (sets := comparison(metric, board.setup)))
    yield from board.notes
    for metric, reason in board.not_measured.items():
        yield f"{metric} was not measured. {reason}"
