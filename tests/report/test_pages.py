import json
import re
import shlex
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from cloakbench.analysis.leaderboard import Leaderboard
from cloakbench.analysis.view import View
from cloakbench.catalog import Cell
from cloakbench.errors import InputError
from cloakbench.report.reproduce import command
from cloakbench.report.write import Report
from cloakbench.stages.preflight import preflight
from cloakbench.stages.recorder import new_record
from cloakbench.store.cache import Cache


@pytest.fixture
def report(records, board, face, tmp_path):
    """A report folder with awkward names, a failed cell and a missing metric."""
    cache, protected = Cache(tmp_path / "store"), face.protect.clip(4, 251) + np.uint8(4)
    images = {"original": cache.put(face.protect.clip(4, 251)), "generated": cache.put(face.reference)}
    cells = records("clean", 0.8, 0.9, images=images, training_set={"psnr": 12.0}) + records("untuned", 0.6, 0.6)
    images = images | {"protected": cache.put(protected)}
    for budget in (4, 8):
        cells += records("advdm", 0.5, 0.7, budget=budget, metrics={"psnr": 9.0 - budget}, images=images)
        cells += records("mist", 0.2, 0.3, budget=budget, images=images, seconds={"protect": 1.5})
    cells += records("noise", 0.1, 0.1, failure="<script>alert(1)</script>")
    Report(board(cells), [tmp_path / "store"], against="MIST").write(tmp_path / "report")
    return tmp_path / "report"


def test_every_page_fits_a_phone_keeps_text_as_text_and_has_the_caveat(browser_page, report, pocket):
    pages = sorted(report.glob("*.html"))
    assert len(pages) == 6 + 3
    for file in pages:
        browser_page.goto(file.as_uri())
        assert browser_page.inner_text("#caveat") == pocket.caveat
        assert "noise-faces-eps08" in browser_page.inner_text("#partial")
        assert "<i>model</i>" in browser_page.inner_text(".facts")
        assert browser_page.locator("i, u, main script, b:text-is('bob')").count() == 0
        assert browser_page.evaluate("document.documentElement.scrollWidth") <= 390, file.name
        for target in re.findall(r'(?:href|src)="([^"#]+)', file.read_text()):
            assert target == "data:," or (report / target).is_file()
        assert not re.search(r"\btie[sd]?\b|\bnan\b", browser_page.inner_text("body"))


def test_the_leaderboard(browser_page, report):
    (page := browser_page).goto((report / "index.html").as_uri())
    rows = [row.split() for row in page.locator("#faces-8 tbody tr").all_inner_texts()]
    assert rows[0][:4] == ["1", "Mist", "0.250", "±0.635"]
    assert [row[:2] for row in rows[1:]] == [
        ["2", "AdvDM"],
        ["Noise", "failed"],
        ["Clean", "0.850"],
        ["Untuned", "0.600"],
    ]
    assert "no winner is named" in page.inner_text("#faces-8 .verdict")
    assert page.locator("#faces-8 [data-method=mist] circle.subject").count() == 2
    assert "<b>bob</b>: <script>alert(1)</script>" in page.inner_text("[data-method=noise]")
    assert page.inner_text(".not-measured") == "lpips was not measured. Get the weights."


def test_tables_sort_and_filter(browser_page, report):
    (page := browser_page).goto((report / "tables.html").as_uri())

    def shown():
        rows = page.locator("#table-1 tbody tr:visible").all()
        return [f"{row.get_attribute('data-method')} {row.get_attribute('data-budget')}" for row in rows]

    page.select_option("[data-filter=budget]", "8")
    assert shown() == ["mist 8", "advdm 8", "noise 8"]
    page.click("#table-1 th:has-text('psnr') button")
    page.click("#table-1 th:has-text('psnr') button")
    assert shown() == ["advdm 8", "mist 8", "noise 8"]  # a failed cell stays last
    page.select_option("[data-filter=budget]", "")
    page.fill("[data-search=method]", "AdvDM")
    assert shown() == ["advdm 8", "advdm avg", "advdm 4"]


def test_the_gallery_opens(browser_page, report):
    (page := browser_page).goto((report / "index.html").as_uri())
    page.click("text=Gallery")
    page.select_option("[data-filter=budget]", "4")
    pictures = page.locator("section:visible").first.locator("[data-method=mist] img")
    assert pictures.count() == 7
    pictures.nth(2).click()
    page.wait_for_function("document.querySelector('dialog[open] img').naturalWidth === 64")
    assert np.unique(Image.open(report / pictures.nth(2).get_attribute("src"))).tolist() == [255]
    page.keyboard.press("Escape")
    assert page.locator("dialog[open]").count() == 0


def test_the_exports_agree_and_carry_the_caveat(report, pocket):
    for name in ("tables.csv", "differences.csv", "results.json", "tables.md", "tables.tex"):
        assert pocket.caveat in (report / name).read_text()
    tables = pd.read_csv(report / "tables.csv").set_index(["table", "budget", "method", "metric"])
    assert tables.loc[1, "avg", "advdm", "psnr"]["mean"] == 3
    assert tables.loc[3, "8", "noise", "dino_sim"].status == "failed"
    at_4 = json.loads((report / "results.json").read_text())["leaderboards"][0]["metrics"]["dino_sim"]
    assert (at_4["order"], at_4["estimates"]["mist"]["values"]) == (["mist", "advdm"], [0.2, 0.3])
    difference = pd.read_csv(report / "differences.csv").iloc[0]
    assert (difference.method, difference.against, difference.difference) == ("advdm", "mist", pytest.approx(0.35))
    assert "| Mist | 0.250 ±0.635 |" in (report / "tables.md").read_text()
    assert "<i>" not in (report / "tables.md").read_text()


def test_the_latex_compiles(report, needs):
    pdflatex = shutil.which("pdflatex") or needs("pdflatex on PATH")
    result = subprocess.run([pdflatex, "-halt-on-error", "tables.tex"], cwd=report, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    assert r"50\%\_\textbackslash{}\{e\}?" in (report / "tables.tex").read_text()


def test_an_unknown_method_to_compare_with_is_refused(records, board):
    with pytest.raises(InputError, match="Did you mean 'mist'"):
        Report(board(records("mist", 0.1, 0.2)), [], against="mst").lines()


def test_one_subject_or_none_still_makes_a_report(records, board, cohort, tmp_path):
    one = records("mist", 0.1, cohort=cohort(1)) + records("noise", 0.1, cohort=cohort(1))
    Report(board(one, "", {"faces": cohort(1)}, [Cell("advdm", "faces", 4)]), []).write(tmp_path)
    assert "no result for anna" in (tmp_path / "index.html").read_text()


def test_the_command_reproduces_the_settings_and_names_no_path(settings_from, quick_config, photographs, tmp_path):
    photographs(tmp_path / "secret", 20)
    options = (
        f"--config={quick_config} --data wikiart={tmp_path}/secret --subjects 1 --seed 3 --budget 5 --method up,aspl"
    )
    options += " --set method.up.variant_of=sds --set method.up.score_weight=1 --dataset wide,faces"
    options += " --set dataset.wide.variant_of=wikiart --set dataset.wide.selection=diverse"
    options += """ --set "dataset.faces.class_prompt=it's \\$(a) b" --set method.aspl.prompts.faces.class_prompt=x"""

    def records_of(settings):
        plan = preflight(settings, settings.cells, tmp_path / "store")
        made = (new_record(plan, cell, plan.datasets[cell.dataset].subjects[0]) for cell in settings.cells)
        return [record.model_copy(update={"time": None, "scores": dict.fromkeys(plan.metrics, 1)}) for record in made]

    first = records_of(settings_from(options))
    text = command(Leaderboard.of(first[0].setup, first, View.of_records(first), ()))
    assert "secret" not in text
    _, _, *arguments = shlex.split(text.replace("\\\n", "").replace("=DIR", f"={tmp_path}/secret"))
    assert records_of(settings_from(shlex.join(arguments))) == first
