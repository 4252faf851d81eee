"""The study's tables as Markdown and LaTeX."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

from cloakbench.analysis.labels import comparison
from cloakbench.analysis.leaderboard import Leaderboard
from cloakbench.analysis.standings import Standings
from cloakbench.report import words
from cloakbench.report.tables import Table

LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "†": r"$\dagger$",
    "“": "``",
    "”": "''",
    **{character: f"${math}$" for character, math in zip("<>|−", "<>|-", strict=True)},
    **{"±": r"$\pm$", "×": r"$\times$", "↑": r"$\uparrow$", "↓": r"$\downarrow$"},
}
PREAMBLE = r"""% Each table environment can be copied into a paper that loads booktabs and graphicx.
\documentclass{article}
\usepackage{booktabs,graphicx}
\addtolength{\textwidth}{1.5in}\addtolength{\hoffset}{-0.75in}
\begin{document}
"""


@dataclass(frozen=True)
class Sheet:
    """One table at one dataset and budget, as plain text."""

    title: str
    header: list[str]
    rows: list[list[tuple[str, bool]]]  # each text, and whether it is bold
    notes: list[str]


def markdown(board: Leaderboard, tables: list[Table], partial: str) -> str:
    lines = ["# cloakbench results", "", *map(_markdown, _introduction(board, partial))]
    for sheet in _sheets(board, tables):
        rows = [[f"**{_markdown(text)}**" if bold else _markdown(text) for text, bold in row] for row in sheet.rows]
        grid = [list(map(_markdown, sheet.header)), [":--", *["--:"] * (len(sheet.header) - 1)], *rows]
        lines += ["", f"## {_markdown(sheet.title)}", "", *(f"| {' | '.join(row)} |" for row in grid)]
        lines += ["", " ".join(map(_markdown, sheet.notes))]
    return "\n".join([*lines, ""])


def latex(board: Leaderboard, tables: list[Table], partial: str) -> str:
    lines = [PREAMBLE, *map(_latex, _introduction(board, partial))]
    for number, sheet in enumerate(_sheets(board, tables), 1):
        rows = [[rf"\textbf{{{_latex(text)}}}" if bold else _latex(text) for text, bold in row] for row in sheet.rows]
        lines += [
            "",
            r"\begin{table}[htbp]\centering",
            rf"\caption[]{{{_latex(' '.join([f'{sheet.title}.', *sheet.notes]))}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'r' * (len(sheet.header) - 1)}}}\toprule",
            " & ".join(map(_latex, sheet.header)) + r" \\ \midrule",
            *(" & ".join(row) + r" \\" for row in rows),
            r"\bottomrule\end{tabular}}",
            r"\end{table}" + r"\clearpage" * (number % 6 == 0),  # LaTeX holds back only so many tables
        ]
    return "\n".join([*lines, r"\end{document}", ""])


def _introduction(board: Leaderboard, partial: str) -> list[str]:
    run = f"Preset {board.preset}, model {board.setup['model']['name']}, {words.opponents(board)}."
    return [line for line in (run, board.view.caveat, partial, *board.notes) if line]


def _sheets(board: Leaderboard, tables: list[Table]) -> Iterator[Sheet]:
    for table in tables:
        # With one budget, its average is the next table.
        for standings in (part for part in table.parts if table.number != 2 or len(part.budgets) > 1):
            yield _sheet(board, table, standings)


def _sheet(board: Leaderboard, table: Table, standings: Standings) -> Sheet:
    lines, metrics = list(table.lines_of(standings)), [name for name in table.metrics if name in standings.metrics]
    rows = []
    for line in lines:
        name = line.entry.row.title + f" ({line.entry.status})" * bool(line.entry.status)
        values = [value for value in line.values if value.metric in metrics]
        margins = [words.margin(value.estimate.margin, value.metric) if value.estimate else "" for value in values]
        rows.append(
            [(name, False), *((f"{v.text} {m}".strip(), v.leads) for v, m in zip(values, margins, strict=True))]
        )
    values = [value for line in lines for value in line.values]
    notes = [
        f"n = {len(standings.subjects)}.",
        words.INTERVALS,
        words.LEADERS if any(value.leads for value in values) else "",
        words.AT_LIMIT if any(value.estimate and value.estimate.at_limit for value in values) else "",
        *standings.left_out,
        *(f"{line.entry.row.title}: {line.entry.row.qualifier}." for line in lines if line.entry.row.qualifier),
        *(f"{name}: {sets}." for name in metrics if (sets := comparison(name, board.setup))),
        board.view.caveat,  # a table is often copied alone
    ]
    header = ["Method", *(f"{name} {words.arrow(name)}" for name in metrics)]
    return Sheet(f"{table.title}: {words.heading(standings)}", header, rows, [note for note in notes if note])


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|&~$#]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9]))", r"\\\1", " ".join(text.split()))


def _latex(text: str) -> str:
    """For pdflatex with no further packages: accents are dropped, and other scripts become question marks."""
    plain = (c for c in unicodedata.normalize("NFKD", " ".join(text.split())) if not unicodedata.combining(c))
    return "".join(LATEX.get(c, c if " " <= c <= "~" else "?") for c in plain)
