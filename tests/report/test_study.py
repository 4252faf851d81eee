"""Against the study's own runs and tables. The runs have no licence: set CLOAKBENCH_STUDY to a folder that has them."""

import json
import os
from pathlib import Path

import pandas as pd
import pytest

from cloakbench.analysis.results import Results
from cloakbench.analysis.study import COLUMNS, read_runs
from cloakbench.cli import main
from cloakbench.errors import InputError
from cloakbench.report.tables import study_tables

FOLDER = os.environ.get("CLOAKBENCH_STUDY")
needs_the_runs = pytest.mark.skipif(not FOLDER, reason="needs CLOAKBENCH_STUDY")


@pytest.fixture(scope="module")
def results():
    return Results(read_runs(Path(FOLDER, "vggface2_runs.csv")))


@needs_the_runs
def test_the_report_reproduces_the_printed_tables_and_finds_three_leaders_on_fid(tmp_path):
    assert main(["report", f"--study-csv={FOLDER}/vggface2_runs.csv", f"--report-dir={tmp_path}"]) == 0
    printed = pd.concat(pd.read_csv(f"{FOLDER}/table{n}.csv", dtype={"budget": str}).assign(table=n) for n in (1, 2, 3))
    printed["method"] = printed.method.str.lower()
    both = printed.merge(pd.read_csv(tmp_path / "tables.csv"), on=["table", "dataset", "budget", "method", "metric"])
    assert len(both) == 400
    assert (both["mean"] - both.value).abs().max() < 0.00051
    average = json.loads((tmp_path / "results.json").read_text())["leaderboards"][-1]
    assert (average["budget"], average["metrics"]["fid"]["leaders"]) == ("avg", ["metacloak", "mist", "sds"])


@needs_the_runs
def test_the_analyses_find_what_is_known_of_those_runs(results):
    shares = results.variances["vggface2"].shares
    assert shares["fid"] + shares["gen_psnr"] == pytest.approx([0.26, 0.04, 0.38, 0.68, 0.02, 0], abs=0.006)
    at_equal_lpips = results.tradeoffs["vggface2"].at(0.125)
    assert [at_equal_lpips.rank(name) for name in ("metacloak", "aspl")] == [3, 6]
    assert results.standings[1].estimate("aspl", "liqe").at_limit


RUN = "exp_data_FSGM-id7-r8-steps100-1745925253"


@pytest.fixture
def read(tmp_path):
    def run(*lines, **options):
        (file := tmp_path / "runs.csv").write_text("\n".join([",".join(["exp_run_name", *COLUMNS]), *lines]), **options)
        return read_runs(file)

    return run


def test_a_file_saved_by_a_spreadsheet_reads_the_same(read):
    line = RUN + ",1.5" * 12
    assert read(line, "", "," * 12, encoding="utf-8-sig", newline="\r\n").long().equals(read(line).long())


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([], "holds no runs"),
        ([RUN + ",1" * 12] * 2, "lines 2 and 3 are the same run"),
        ([RUN + ",1" * 11], "line 2: CLIP_Face_IQA is None"),
        ([RUN + ",nan" * 12], "line 2: PSNR_perturbation is 'nan'"),
        ([RUN + ",1,5" * 12], "more cells than there are columns"),
        (["exp_data_Glaze-id7-r8-1" + ",1" * 12], "does not name a method"),
    ],
)
def test_a_bad_file_of_runs_is_explained(read, lines, message):
    with pytest.raises(InputError, match=message):
        read(*lines)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--preset paper --seed 5", {(1, "4", "mist"): "40.314", (2, "avg", "clean"): "199.949"}),
        ("--preset paper --set method.mist.steps=50", {(1, "4", "mist"): None, (2, "avg", "clean"): "199.949"}),
        ("--preset paper --set train.steps=50", {(1, "4", "mist"): None, (2, "avg", "clean"): None}),
        ("--preset paper --model=a/b", {(1, "4", "mist"): None}),
        ("--preset full", {(1, "4", "mist"): None}),
    ],
)
def test_printed_figures_stand_only_beside_an_unmodified_paper_run(
    records, board, cohort, settings_from, options, expected
):
    settings = settings_from(options)
    same = {
        "dataset": "vggface2",
        "cohort": cohort(2, prompts=settings.dataset["vggface2"].prompts),
        "setup": settings.shared | {"model": {"name": settings.model.source}},
    }
    cells = records("clean", 1, 1, scores={"fid": 1}, **same)
    for budget in (4, 8, 12, 16):
        cells += records(
            "mist", 1, 1, budget=budget, method_settings=settings.method["mist"], scores={"fid": 1, "psnr": 1}, **same
        )
    printed = {
        (table.number, line.standings.budget, line.entry.method): line.values[0].printed
        for table in study_tables(Results(board(cells)))
        for line in table.lines
    }
    assert {key: printed[key] for key in expected} == expected
    assert printed[3, "4", "clean"] is None
