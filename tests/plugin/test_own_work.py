"""Users' own methods, images, adversaries and other labs' records, in real runs."""

import json
import os
import shutil

import pandas as pd
import pytest

from cloakbench.cli import main
from cloakbench.notebook import load_results

MINE = '''
import itertools
from cloakbench.api import *

def brightness(task, settings):
    return lambda x, draws: x.sum(dim=(1, 2, 3))

@protection(steps=4, step_levels=1.0, objective=brightness)
def mine(task, settings):
    """Makes it <b>brighter</b>."""
    return ascend(task, brightness(task, settings), task.clean, settings)

@metric(kind="generation", better="lower")
def red(images, references):
    return images[..., 0].mean()
'''
ONE = "--dataset faces --budget 8"


def test_a_method_file_gets_cells_conformance_a_baseline_and_a_row_that_outlives_it(bench, forget_own_code):
    (file := bench.path / "mine.py").write_text(MINE)
    options = f"{ONE} --method-file=mine.py --metrics psnr,red"
    bench.run(f"{options} --method mine,noise -n 2 --save-baseline=mine.json").assert_outcomes(passed=3)
    assert "Makes it &lt;b&gt;brighter" in (bench.path / "reports/pocket/method-mine.html").read_text()

    assert main(["report", "--report-dir=later"]) == 0
    pd.testing.assert_frame_equal(bench.results("later"), bench.results())
    pd.testing.assert_frame_equal(load_results(), bench.results(), check_dtype=False)
    assert {("mine", "red"), ("clean", "red")} <= set(zip(bench.results().method, bench.results().metric, strict=True))

    file.write_text(
        MINE.replace("ascend(task, brightness(task, settings),", "ascend(task, lambda x, _: -x.sum((1, 2, 3)),")
    )
    result = bench.run(f"{options} --method mine --baseline=mine.json")
    result.assert_outcomes(failed=2)
    result.stdout.fnmatch_lines(["*mine-faces-eps08 moved from the baseline*", "*mine raises its objective to*"])


@pytest.mark.skipif(not os.environ.get("CLOAKBENCH_TEST_SLURM"), reason="needs the cluster that .ci/with-slurm starts")
def test_a_method_file_and_an_adversary_on_slurm(bench):
    (bench.path / "mine.py").write_text(MINE)
    options = f"{ONE} --method-file=mine.py --method mine --metrics red --adversary jpeg75"
    assert bench.command(f"submit --slurm {options}").ret == 0
    assert bench.results().query("method == 'mine' and adversary == 'jpeg75'").subject.tolist() == [
        "person00",
        "person01",
    ]
    assert '"tag">older code' not in bench.page()


def test_conformance_notices_a_method_that_does_not_repeat(bench):
    hidden_state = "calls = itertools.count(1)\n" + MINE.replace(
        "task.clean, settings)", "task.clean - next(calls) * LEVEL, settings)"
    )
    (bench.path / "mine.py").write_text("import itertools\n" + hidden_state)
    result = bench.run("--method-file=mine.py -k conformance")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*mine gave other images the second time*"])


def test_a_cells_own_images_fed_back_give_its_numbers(bench, dino_files, browser_page):
    options = "--dataset faces --method mist --metrics dino_sim,psnr,loss_gain --set method.mist.step_levels=4"
    bench.run(f"{options} --budget 4,8,12").assert_outcomes(passed=3)
    assert main(["export", "--method", "mist", "--budget", "8/255", "--out", "out"]) == 0
    assert main(["export", "--method", "mist", "--budget", "8", "--out", "out"]) == 2
    bench.run(
        f"{options} --budget 4,8,12 -k again --protected=again=out --store=fresh --report-dir=fresh"
    ).assert_outcomes(passed=1)
    ours, theirs = (
        bench.results().query("method == 'mist' and budget == 8"),
        bench.results("fresh").query("method == 'again'"),
    )
    assert ours.drop(columns="method").values.tolist() == theirs.drop(columns="method").values.tolist() != []

    bench.run(f"{options} --budget 4,12 --protected=again=out -n 2").assert_outcomes(passed=3)
    browser_page.goto((bench.path / "reports/pocket/index.html").as_uri())
    assert "another program, changed by up to 8 levels" in browser_page.inner_text("#faces-12 [data-method=again]")
    assert len(set(browser_page.locator("#visibility-faces-again td:last-child").all_inner_texts())) == 1
    assert browser_page.locator("#visibility-faces-again tbody tr").count() == 2


def test_another_labs_records_stand_in_and_the_page_says_so(bench):
    bench.run(f"{ONE} --method mist,noise --store=theirs --report-dir=whole").assert_outcomes(passed=2)
    shutil.move(bench.path / "theirs/records", bench.path / "sent")
    bench.run(f"{ONE} --method noise --records=Oslo=sent").assert_outcomes(passed=1)
    pd.testing.assert_frame_equal(bench.results(), bench.results("whole"))
    assert "from the records of <b>oslo</b>: Mist.</p>" in bench.page()
    assert main(["report", "--records=oslo=sent", "--report-dir=later"]) == 0
    assert "records from oslo" in (bench.path / "later/tables.md").read_text()

    for options, message in (("--seed 1", "seed is 0 there and 1 here"), ("--subjects 1", "this run's subjects")):
        result = bench.run(f"{ONE} --method noise --records=oslo=sent {options}")
        assert (result.ret, message in result.stderr.str()) == (pytest.ExitCode.USAGE_ERROR, True)


def test_adversaries_share_the_protected_images(bench, dino_files):
    options = f"{ONE} --method mist --metrics dino_sim,psnr --adversary dreambooth,jpeg75,lora"
    result = bench.run(f"{options} -n 2 --save-baseline=base.json")
    result.assert_outcomes(passed=3)
    assert sum(": protect " in line for line in result.outlines) == 2
    assert bench.results().groupby("adversary").method.nunique().to_dict() == {"dreambooth": 3, "jpeg75": 3, "lora": 3}
    assert "What survives" in bench.page()
    assert (
        "--adversary dreambooth,jpeg75,lora"
        in json.loads((bench.path / "reports/pocket/results.json").read_text())["command"]
    )
    bench.run(f"{options} --baseline=base.json --set purifier.jpeg.quality=10").assert_outcomes(passed=3)
    bench.run(f"{options} --baseline=base.json --set adversary.jpeg75.purify.quality=10").assert_outcomes(
        passed=2, failed=1
    )
