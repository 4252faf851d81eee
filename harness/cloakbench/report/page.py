"""index.html: one static file that needs no network."""

from base64 import b64encode
from functools import cache, partial

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from cloakbench.analysis.baseline_files import Outcome
from cloakbench.analysis.labels import comparison
from cloakbench.analysis.leaderboard import Leaderboard, Row
from cloakbench.catalog import CONTROLS, METRICS
from cloakbench.config.tables import flatten
from cloakbench.data.images import png_bytes
from cloakbench.report.text import shown
from cloakbench.store.cache import Cache

THUMBNAIL = 64
SAMPLES_SHOWN = 3


def render_page(board: Leaderboard, caches: list[Cache], partial_because: str, baseline: Outcome) -> str:
    setup = board.setup

    @cache
    def thumbnails(digest: str | None) -> list[str]:
        found = next((images for store in caches if digest and (images := store.find(digest)) is not None), None)
        small = (
            []
            if found is None
            else [Image.fromarray(image).resize((THUMBNAIL,) * 2) for image in found[:SAMPLES_SHOWN]]
        )
        return [f"data:image/png;base64,{b64encode(png_bytes(np.asarray(image))).decode()}" for image in small]

    def pictures(row: Row) -> tuple[list[str], list[str]]:
        """The first subject's training image and samples. A page gets published, so never from a user's folder."""
        if not row.cohort.drawn or row.problems:
            return [], []
        digests = next(record.images for record in row.records if record.subject == row.cohort.subjects[0])
        trained_on = digests["original"] if row.cell.method == "clean" else digests.get("protected")
        return thumbnails(trained_on)[:1], thumbnails(digests.get("generated"))

    methods = {row.cell.method: row.settings for row in board.rows}
    prompts = {row.cell.dataset: row.cohort.prompts for row in board.rows}
    settings = setup | {"method": methods, "dataset": prompts}
    versions = {pair for row in board.rows for record in row.records for pair in record.versions.items()}
    environment = Environment(
        loader=PackageLoader("cloakbench.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("index.html.j2").render(
        board=board,
        setup=setup,
        caveat=board.view.caveat,
        partial_because=partial_because,
        baseline=baseline,
        moved={regression.cell_id for regression in baseline.regressions},
        settings=[(key, value) for key, value in flatten(settings).items() if value is not None],
        versions=sorted(versions),
        shown=shown,
        pictures=pictures,
        comparison=partial(comparison, setup=setup),
        CONTROLS=CONTROLS,
        METRICS=METRICS,
    )
