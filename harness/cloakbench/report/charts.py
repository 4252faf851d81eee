"""Charts as inline SVG, whose ink follows the page's light or dark scheme."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from io import StringIO
from itertools import count, cycle
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from cloakbench.analysis.labels import title
from cloakbench.analysis.standings import Standings
from cloakbench.analysis.tradeoff import Agreement, Tradeoff
from cloakbench.catalog import BUILT_IN, METRICS
from cloakbench.report.words import arrow

if TYPE_CHECKING:
    from matplotlib.axes import Axes

INK = "#010203"  # replaced by the page's text colour
# Legible on white and on black. The shapes tell methods apart without colour.
COLOURS = ("#3b82d6", "#e08a00", "#1fa37a", "#d9534f", "#a468d8", "#2bb3c9", "#d66fae", "#8f9a1e", "#a8754f")
SHAPES = {"o": "●", "s": "■", "^": "▲", "D": "◆", "v": "▼", "P": "✚", "<": "◀", ">": "▶", "X": "✖"}
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), INK),
}


@dataclass(frozen=True)
class Look:
    colour: str
    marker: str

    @property
    def symbol(self) -> str:
        return SHAPES[self.marker]


class Charts:
    def __init__(self, methods: list[str]) -> None:
        self.methods, self._numbers = methods, count()

    @cached_property
    def looks(self) -> dict[str, Look]:
        """A built-in method looks the same in every report."""
        names = [name for name in dict.fromkeys([*BUILT_IN, *self.methods]) if name != "noise"]
        markers = cycle(list(SHAPES)[:-1])
        looks = {name: Look(*look) for name, *look in zip(names, cycle(COLOURS), markers, strict=False)}
        return looks | {"noise": Look("#8a929c", "X")}

    def tradeoff(self, tradeoff: Tradeoff) -> Markup:
        with self._chart(5.4, 4.0, left=0.7, bottom=0.55) as (axes, svg):
            front = [[getattr(point, name) for point in tradeoff.front] for name in ("visibility", "protection")]
            axes.plot(
                *front, color=INK, alpha=0.16, linewidth=9, solid_capstyle="round", marker="o", markersize=12, mew=0
            )
            for method, curve in tradeoff.curves.items():
                self._line(axes, method, [p.visibility for p in curve], [p.protection for p in curve])
            if METRICS[tradeoff.visibility].better == "higher":
                axes.invert_xaxis()
            if METRICS[tradeoff.protection].better == "lower":
                axes.invert_yaxis()
            axes.set(xlabel=f"{tradeoff.visibility}: more visible →", ylabel=f"{tradeoff.protection}: stronger →")
        return Markup(svg.getvalue())

    def by_budget(self, budgets: list[Standings], metric: str) -> Markup:
        with self._chart(3.3, 2.6, left=0.55, bottom=0.45, top=0.3) as (axes, svg):
            bars: list[tuple[int, float, float, str]] = []
            for method in self.methods:
                found = [(s.budgets[0], estimate) for s in budgets if (estimate := s.estimate(method, metric))]
                if found:
                    self._line(axes, method, [budget for budget, _ in found], [e.mean for _, e in found])
                    bars += [(x, e.mean - e.margin, e.mean + e.margin, self.looks[method].colour) for x, e in found]
            # With few subjects the intervals would squash the curves; the tables have them.
            limits = axes.get_ylim()
            x, low, high, colours = zip(*bars, strict=True)
            axes.vlines(x, low, high, colors=colours, alpha=0.35, linewidth=2, zorder=1)
            axes.set(ylim=limits, xlabel="budget", xticks=[standings.budgets[0] for standings in budgets])
            axes.set_title(f"{metric} {arrow(metric)}", loc="left", fontsize=11, fontweight="bold", y=1)
            axes.locator_params(axis="y", nbins=4)
        return Markup(svg.getvalue())

    def agreement(self, agreement: Agreement) -> Markup:
        (left, first), (right, second) = agreement.orders.items()
        with self._chart(3.3, 0.5 + 0.24 * len(first), left=1.15, right=1.15, bottom=0.05, top=0.35) as (axes, svg):
            for place, method in enumerate(first):
                self._line(axes, method, [0, 1], [place, second.index(method)])
                axes.text(-0.12, place, title(method), ha="right", va="center")
                axes.text(1.12, second.index(method), title(method), va="center")
            for x, name, side in ((0.1, left, "right"), (0.9, right, "left")):
                axes.text(x, -1.1, name, ha=side, fontweight="bold")
            axes.set(xlim=(-0.06, 1.06), ylim=(len(first) - 0.5, -0.5))
            axes.set_axis_off()
        return Markup(svg.getvalue())

    def _line(self, axes: "Axes", method: str, x: list[Any], y: list[Any]) -> None:
        look, dashes = self.looks[method], "--" if method == "noise" else "-"
        axes.plot(x, y, dashes, color=look.colour, marker=look.marker, markersize=5, markeredgewidth=0, linewidth=1.3)

    @contextmanager
    def _chart(
        self, width: float, height: float, *, left: float, bottom: float, right: float = 0.1, top: float = 0.1
    ) -> Iterator[tuple["Axes", StringIO]]:
        """Sizes are in inches. Fixed margins take a third of the time of a fitted layout."""
        import matplotlib
        from matplotlib.figure import Figure

        drawn, result = StringIO(), StringIO()
        with matplotlib.rc_context(
            matplotlib.rcParamsDefault | STYLE | {"svg.hashsalt": str(next(self._numbers)), "backend": "svg"}
        ):
            figure = Figure(figsize=(width, height))
            box = (left / width, bottom / height, 1 - (left + right) / width, 1 - (bottom + top) / height)
            yield figure.add_axes(box), result
            figure.savefig(drawn, format="svg", transparent=True)
        # Without what belongs to a file of its own: the prolog, the metadata, a style sheet, and ids that would repeat.
        svg = re.sub(r"(?s)\A.*?(?=<svg)|<metadata>.*?</metadata>|<style.*?</style>", "", drawn.getvalue())
        svg = re.sub(r'(?<=<g) id="[^"]*"| xmlns(:xlink)?="[^"]*"|font-family: [^;"]*;?', "", svg)
        result.write(svg.replace(INK, "currentColor"))
