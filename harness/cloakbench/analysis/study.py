"""The study that this benchmark reimplements: its printed figures, and its file of runs."""

import csv
import math
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import pandas as pd

from cloakbench.analysis.leaderboard import Leaderboard
from cloakbench.analysis.standings import Entry, Standings
from cloakbench.analysis.view import View
from cloakbench.catalog import ALIASES, METHODS, METRICS, Cell
from cloakbench.config.load import load_preset
from cloakbench.errors import InputError
from cloakbench.store.records import Cohort, Record

TITLE = "Evaluating Adversarial Protections for Diffusion Personalization: A Comprehensive Study"
CAVEAT = f"These runs were made and measured by the authors of “{TITLE}”. Only the statistics are cloakbench's."

RUN_NAME = re.compile(r"exp_data_(?P<method>[A-Za-z]+)-.*?\bid(?P<subject>\d+)-.*?\br(?:adius)?(?P<budget>\d+)-.*")
COLUMNS = {
    "PSNR_perturbation": "psnr",
    "LPIPS": "lpips",
    "SSIM": "ssim",
    "ciede2000_score": "ciede2000",
    "FID_train": "fid",
    "PSNR_train": "gen_psnr",
    "LIQE_Quality": "liqe",
    "BRISQUE": "brisque",
    "CLIPIQA": "clip_iqa",
    "CLIP_IQAC": "clip_iqac",
    "LIQE_Scene_Human": "liqe_scene_human",
    "CLIP_Face_IQA": "clip_face_iqa",
}


def printed_figure(board: Leaderboard, table: int, standings: Standings, entry: Entry, metric: str) -> str | None:
    """What the study printed for this cell, if this run is the unmodified `paper` preset."""
    if board.preset != "paper" or board.view.primary:
        return None
    paper = load_preset("paper")
    dataset = paper.dataset.get(standings.dataset)
    unmodified = (
        board.setup | paper.shared | {"seed": board.setup["seed"]} == board.setup
        and board.setup["model"]["name"] == paper.model.source
        and entry.row.settings == paper.method.get(entry.method, {})
        and dataset is not None
        and (standings.cohort.prompts, standings.cohort.selection) == (dataset.prompts, dataset.selection)
        and (standings.budget != "avg" or standings.budgets == paper.budgets)
    )
    budget = "0" if entry.is_control else standings.budget
    return _printed().get((str(table), standings.dataset, budget, entry.method, metric)) if unmodified else None


@cache
def _printed() -> dict[tuple[str, ...], str]:
    table = pd.read_csv(Path(__file__).with_name("printed-tables.csv"), comment="#", dtype=str)
    return {tuple(key): value for *key, value in table.itertuples(index=False)}


def read_runs(file: Path) -> Leaderboard:
    """The study's `merged_output.csv`, as if its runs had been recorded here."""
    paper = load_preset("paper")
    runs: dict[tuple[Cell, str], tuple[int, dict[str, float]]] = {}
    for line, cell, subject, scores in _runs(file):
        if runs.setdefault((cell, subject), (line, scores))[0] != line:
            raise InputError(f"{file}: lines {runs[cell, subject][0]} and {line} are the same run. Delete one.")
    if not runs:
        raise InputError(f"{file} holds no runs. Give the study's merged_output.csv.")
    names = sorted({subject for _, subject in runs}, key=lambda name: (len(name), name))
    prompts = paper.dataset["vggface2"].prompts
    cohort = Cohort(pictures="", subjects=names, prompts=prompts, drawn=False, faces=True, family="vggface2")
    setup = paper.shared | {"preset": "study", "model": {"name": "Stable Diffusion 2.1-base"}}
    first = Record(
        setup=setup, cohort=cohort, cell=Cell("", ""), method_settings={}, subject="", code=None, versions={}
    )
    records = [
        first.model_copy(
            update={"cell": cell, "subject": subject, "scores": scores, "method_settings": paper.method[cell.method]}
        )
        for (cell, subject), (_, scores) in runs.items()
    ]
    metrics = [metric for metric in METRICS if metric in COLUMNS.values()]
    return Leaderboard.of(setup, records, View({"vggface2": cohort}, paper.method, metrics, CAVEAT, primary="fid"), ())


def _runs(file: Path) -> Iterator[tuple[int, Cell, str, dict[str, float]]]:
    try:
        with file.open(encoding="utf-8-sig", newline="") as stream:
            reader = csv.DictReader(stream, skipinitialspace=True)
            if missing := [name for name in ("exp_run_name", *COLUMNS) if name not in (reader.fieldnames or ())]:
                raise InputError(f"{file} has no column {missing[0]}. Give the study's merged_output.csv, with commas.")
            for row in reader:
                if any(row.values()):
                    yield reader.line_num, *_run(row, f"{file}, line {reader.line_num}")
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}. Check --study-csv.") from None
    except (UnicodeDecodeError, csv.Error):
        raise InputError(f"{file} is not a CSV file in UTF-8. Give the study's merged_output.csv.") from None


def _run(row: dict[str, str], place: str) -> tuple[Cell, str, dict[str, float]]:
    match = RUN_NAME.fullmatch((row["exp_run_name"] or "").strip())
    if not match or (method := ALIASES.get(match["method"].lower(), match["method"].lower())) not in METHODS:
        raise InputError(f"{place}: {row['exp_run_name']!r} does not name a method, an identity and a budget. Fix it.")
    if None in row:
        raise InputError(f"{place} has more cells than there are columns. Fix it.")
    scores = {}
    for column, metric in COLUMNS.items():
        try:
            scores[metric] = float(row[column])
        except (TypeError, ValueError):
            scores[metric] = math.nan
        if not math.isfinite(scores[metric]):
            raise InputError(f"{place}: {column} is {row[column]!r}, not a number. Fix it, or delete the line.")
    return Cell(method, "vggface2", int(match["budget"])), f"id{int(match['subject']):02d}", scores
