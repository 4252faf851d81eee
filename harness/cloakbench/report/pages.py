"""The HTML pages. They are static, and need no network."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from cloakbench.analysis import labels, study
from cloakbench.analysis.results import Results
from cloakbench.analysis.standings import LOW_LEVEL, SEMANTIC, VISIBILITY, Standings
from cloakbench.catalog import CONSISTENCY, CONTROLS, METRICS
from cloakbench.config.tables import flatten
from cloakbench.report import words
from cloakbench.report.charts import Charts
from cloakbench.report.gallery import Gallery

MAIN_PAGES = ("index", "charts", "tables", "gallery", "samples", "run")


def render_pages(results: Results, gallery: Gallery, **context: Any) -> dict[str, str]:
    """By file name."""
    board = results.board
    rows = {row.cell.method: row for row in board.rows if row.cell.method not in CONTROLS}
    prompts = {name: board.view.cohorts[name].prompts for name in board.datasets}
    adversaries = {row.cell.adversary: board.view.adversaries[row.cell.adversary] for row in board.rows}
    context |= {
        "methods": rows,
        "charts": Charts(list(rows)),
        "settings": _listing(board.setup | {"dataset": prompts, "adversary": adversaries}),
        "versions": sorted({pair for row in board.rows for record in row.records for pair in record.versions.items()}),
        "standalone": False,
    }
    render = partial(_render, results, gallery, **context)
    pages = {f"{name}.html": render(name) for name in MAIN_PAGES}
    for name, row in rows.items():
        pages[f"method-{name}.html"] = render("method", row=row, method_settings=_listing(row.settings))
    return pages


def render_private_gallery(results: Results, gallery: Gallery) -> str:
    return _render(results, gallery, "gallery", standalone=True, partial_because="", withheld=[])


def _render(results: Results, gallery: Gallery, page: str, /, **context: Any) -> str:
    board = results.board
    template = _environment().get_template(f"{page}.html.j2")
    comparison = partial(labels.comparison, setup=board.setup)
    return template.render(page=page, results=results, board=board, gallery=gallery, comparison=comparison, **context)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("cloakbench.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "words": words,
        "title": labels.title,
        "recipe": labels.recipe,
        "axis_of": _axis_of,
        "isnan": math.isnan,
        "METRICS": METRICS,
        "CONSISTENCY": CONSISTENCY,
        "SEMANTIC": SEMANTIC,
        "LOW_LEVEL": LOW_LEVEL,
        "VISIBILITY": VISIBILITY,
        "STUDY": study.TITLE,
    }
    return environment


def _listing(settings: dict[str, Any]) -> list[tuple[str, Any]]:
    return [(key, value) for key, value in flatten(settings).items() if value is not None]


def _axis_of(standings: Standings) -> Callable[[float], str]:
    """Where a value of the primary metric lies across a leaderboard's plot, with stronger to the right."""
    found = [e for name in standings.compared if (e := standings.estimate(name, standings.primary))]
    ends = [end for e in found for end in (e.mean - e.margin, e.mean + e.margin) if not math.isnan(end)]
    with_points = not (standings.ranking and standings.ranking.has_winner)
    ends += [value for e in found for value in (e.values if with_points else [e.mean])]
    weak, strong = sorted((min(ends), max(ends)), reverse=METRICS[standings.primary].better == "lower")
    return lambda value: f"{3 + 94 * ((value - weak) / (strong - weak) if strong != weak else 0.5):.1f}%"
