import shutil

import pytest
from playwright.sync_api import sync_playwright

from cloakbench.analysis.baseline_files import Outcome
from cloakbench.report.page import render_page
from cloakbench.store.cache import Cache


@pytest.fixture
def browser_page(needs):
    chromium = shutil.which("chromium") or needs("chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": 390, "height": 800})


def test_the_page_in_a_browser(browser_page, records, board, face, pocket, tmp_path):
    cache = Cache(tmp_path)
    images = dict.fromkeys(("original", "protected", "generated"), cache.put(face.protect))
    recorded = (
        records("advdm", 0.5, 0.7)
        + records("mist", 0.2, 0.3, images=images)
        + records("clean", 0.8, 0.9, images=images)
    )
    recorded += records("noise", 0.1, 0.1, failure="<script>alert(1)</script>") + records("untuned", 0.6, 0.6)
    file = tmp_path / "index.html"
    file.write_text(render_page(board(recorded), [cache], "", Outcome()), encoding="utf-8")

    page, events = browser_page, []
    page.on("console", lambda message: events.append(message.text))
    page.on("request", lambda request: events.append(request.url))
    page.goto(file.as_uri())

    rows = [row.split() for row in page.locator("#faces-8 tbody tr").all_inner_texts()]
    assert rows[0] == ["1", "Mist", "0.250", "0.20", "to", "0.30", "30.00", "not", "measured"]
    assert [row[:2] for row in rows[1:]] == [
        ["2", "AdvDM"],
        ["Noise", "failed"],
        ["Clean", "0.850"],
        ["Untuned", "0.600"],
    ]
    assert "<b>bob</b>: <script>alert(1)</script>" in page.inner_text("[data-method=noise]")
    assert page.locator("script, i, u").count() == 0
    assert page.inner_text("#caveat") == pocket.caveat
    assert "noise-faces-eps08" in page.inner_text("#partial")
    assert page.inner_text(".not-measured") == "lpips was not measured. Get the weights."
    assert page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)") == [64] * 8
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.click("summary")
    assert "<u>a</u>" in page.inner_text("details")
    assert events == [file.as_uri()]
