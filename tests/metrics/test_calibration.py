"""Against published values on TID2013 pictures, which may not be redistributed: set CLOAKBENCH_CALIBRATION."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from cloakbench.metrics.build import build

FOLDER = os.environ.get("CLOAKBENCH_CALIBRATION")


@pytest.mark.skipif(not FOLDER, reason="needs CLOAKBENCH_CALIBRATION")
@pytest.mark.parametrize(
    ("metric", "listed_as", "tolerance"),
    [
        ("psnr", "psnr", {"abs": 0.01}),
        ("ssim", "ssim_study", {"abs": 0.0002}),
        ("lpips", "lpips_alex", {"abs": 0.0002}),
        ("brisque", "brisque", {"abs": 0.05}),
        ("brisque", "brisque_256", {"abs": 0.1}),
        ("ciede2000", "ciede2000_l2", {"rel": 0.0001}),
        ("ciede2000", "ciede2000_l2_study", {"rel": 0.005}),
    ],
)
def test_known_values(request, metric, listed_as, tolerance):
    rows = pd.read_csv(Path(FOLDER, "expected.csv")).query("metric == @listed_as")
    files = [request.getfixturevalue(name) for name in {"lpips": ["alexnet"], "brisque": ["svm"]}.get(metric, [])]
    measure = build(metric, files, **{"side": None} if listed_as == "brisque" else {})
    pairs = [
        [np.asarray(Image.open(Path(FOLDER, name)).convert("RGB"))[None] for name in pair]
        for pair in zip(rows.image, rows.reference.fillna(rows.image), strict=True)
    ]
    assert len(pairs) >= 5
    # pyiqa's BRISQUE itself misses one of the authors' values by 5.
    published = rows.pyiqa_published if metric == "brisque" else rows.official
    assert [measure(*pair) for pair in pairs] == pytest.approx(published.fillna(rows.measured).tolist(), **tolerance)
