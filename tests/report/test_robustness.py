from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from cloakbench.analysis.results import Results
from cloakbench.report.write import Report
from cloakbench.store.code import cell_code


@pytest.fixture
def under(records, pocket):
    """A cell's records under an adversary, from each subject's two halves or one value for both."""

    def make(adversary, method, *halves):
        halves = [tuple(np.broadcast_to(pair, 2).tolist()) for pair in halves]
        code = cell_code(method, bool(pocket.adversary[adversary].purifier))
        made = records(method, *np.mean(halves, axis=1), adversary_settings=pocket.recipe(adversary), code=code)
        changes = (
            {"cell": replace(made[0].cell, adversary=adversary), "halves": {"dino_sim": pair}} for pair in halves
        )
        return [record.model_copy(update=change) for record, change in zip(made, changes, strict=True)]

    return make


@pytest.fixture
def cells(under):
    """JPEG costs the clean control 0.1, and leaves Mist a quarter of its effect. AdvDM's is not shown."""
    return [
        *under("dreambooth", "clean", 0.9, 0.8, 0.7),
        *under("dreambooth", "mist", 0.5, 0.41, 0.29),
        *under("dreambooth", "advdm", 0.4, 0.9, 0.6),
        *under("jpeg75", "clean", 0.8, 0.7, 0.6),
        *under("jpeg75", "mist", 0.72, 0.6, 0.48),
        *under("jpeg75", "advdm", 0.3, 0.4, 0.2),
    ]


def test_an_effect_is_paired_with_the_clean_control_under_the_same_adversary(board, cells):
    (found,) = Results(board(cells)).robustness
    effect, interval = found.effect("mist", "jpeg75"), stats.ttest_1samp([0.08, 0.1, 0.12], 0).confidence_interval()
    assert (effect.mean - effect.margin, effect.mean + effect.margin) == pytest.approx(interval)
    assert found.surviving("mist", "jpeg75") == pytest.approx(0.25)
    assert found.surviving("advdm", "jpeg75") is None


def test_the_worst_case_is_per_subject_and_the_leaderboard_stays_the_plain_one(board, cells):
    results = Results(board(cells))
    (found,), (standings,) = results.robustness, results.standings
    assert found.worst("advdm").values == [0.4, 0.9, 0.6]
    assert found.worst("mist").values == [0.72, 0.6, 0.48]
    assert found.worst_effect("mist").mean == pytest.approx(0.8 - 0.6)
    assert standings.estimate("mist", "dino_sim").mean == pytest.approx(0.4)


def test_the_worst_case_is_scored_on_the_half_that_did_not_choose_it(board, under):
    cells = under("dreambooth", "mist", (0.9, 0.1), (0.5, 0.6)) + under("lora", "mist", (0.2, 0.8), (0.1, 0.2))
    assert Results(board(cells)).robustness[0].worst("mist").values == pytest.approx([0.15, 0.55])


def test_equal_adversaries_do_not_add_up_to_a_stronger_one(board, under):
    noise = np.random.default_rng(0).normal(0.5, 0.1, (4, 200, 2))
    names = ("dreambooth", "lora", "gauss", "blur")
    cells = [record for name, halves in zip(names, noise, strict=True) for record in under(name, "mist", *halves)]
    assert Results(board(cells)).robustness[0].worst("mist").mean == pytest.approx(0.5, abs=0.015)


def test_a_method_that_has_not_met_every_adversary_gets_no_rank(board, cells, under):
    failed = [record.model_copy(update={"failure": "crashed"}) for record in under("jpeg75", "sds", 0.1, 0.1, 0.1)]
    (found,) = Results(board(cells + under("dreambooth", "sds", 0.1, 0.1, 0.1) + failed)).robustness
    assert (found.ranking.order, found.methods[-1], found.lacking("sds")) == (["mist", "advdm"], "sds", ["jpeg75"])


def test_records_of_an_adversarys_other_settings_are_not_shown(board, cells):
    usual = "--subjects 3 --set adversary.jpeg75.purify.quality="
    cohorts = {"faces": cells[0].cohort}
    assert [len(Results(board(cells, f"{usual}{quality}", cohorts)).robustness) for quality in (75, 50)] == [1, 0]


def test_without_the_plain_adversary_the_leaderboard_says_whom_it_is_against(board, cells):
    lines = Report(board([record for record in cells if record.cell.adversary == "jpeg75"]), []).lines()
    assert lines[0].startswith("faces, budget 8, against jpeg75")


def test_the_page_shows_what_survives(board, cells, under, browser_page, tmp_path):
    Report(board(cells + under("jpeg75", "untuned", 0.7, 0.7, 0.8)), []).write(tmp_path)
    browser_page.goto((tmp_path / "index.html").as_uri())
    assert "25% survives" in browser_page.inner_text("[data-adversary=jpeg75] [data-method=mist]")
    assert "survives" not in browser_page.inner_text("[data-adversary=jpeg75] [data-method=advdm]")
    assert browser_page.locator(".worst tbody th").all_inner_texts() == ["Mist", "AdvDM", "Clean"]
    assert "jpeg75 did not beat the untuned model" in browser_page.inner_text(".robustness")
    assert "resist filters better" in browser_page.inner_text(".soft")
    assert "no countermeasures" not in browser_page.inner_text(".facts")
    assert browser_page.evaluate("document.documentElement.scrollWidth") <= 390
    assert "against dreambooth; the leaderboard has the other" in (tmp_path / "tables.md").read_text()
    table = pd.read_csv(tmp_path / "robustness.csv").set_index(["method", "adversary"])
    assert table.survives["mist", "jpeg75"] == pytest.approx(0.25)
    assert set(pd.read_csv(tmp_path / "results.csv").adversary) == {"dreambooth", "jpeg75"}
