"""Failures that users of similar tools have met, where no other test covers them."""

import os
import subprocess
import sys
from importlib.metadata import version

import numpy as np
import pytest
import torch

from cloakbench.catalog import METRICS
from cloakbench.diffusion.device import take
from cloakbench.errors import BrokenRun
from cloakbench.metrics.build import build
from cloakbench.metrics.features import BATCH, frechet_distance
from cloakbench.store.records import all_records


def test_every_metric_has_a_written_recipe(root):
    text = (root / "docs/metrics.md").read_text()
    assert [name for name, metric in METRICS.items() if not metric.own and f"`{name}`" not in text] == []


@pytest.mark.usefixtures("offline")
def test_a_result_is_stored_with_its_versions_settings_and_seed(quick_config, tmp_path):
    selection = "--dataset=faces --method=noise --budget=5 --subjects=1 --set=seed=7 --store=store"
    command = [sys.executable, "-c", "from cloakbench.cli import main; raise SystemExit(main())", "run"]
    subprocess.run([*command, f"--config={quick_config}", *selection.split()], cwd=tmp_path, check=True)
    (record,) = (record for record in all_records(tmp_path / "store") if record.cell.method == "noise")
    assert record.scores["max_change"] == 5
    assert (record.setup["seed"], record.setup["train"]["steps"]) == (7, 3)
    assert all(record.versions[name] == version(name) for name in ("torch", "diffusers", "transformers"))


def test_a_gpu_is_made_deterministic(monkeypatch):
    switched = []
    monkeypatch.setattr(os, "environ", {"OMP_NUM_THREADS": "1"})
    monkeypatch.setattr(torch, "use_deterministic_algorithms", switched.append)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    monkeypatch.setattr(torch.cuda, "set_device", lambda index: None)
    take("cuda", threads=0, workers=1)
    assert switched == [True]
    assert os.environ["CUBLAS_WORKSPACE_CONFIG"] == ":4096:8"
    assert not torch.backends.cudnn.allow_tf32


def test_a_score_depends_on_neither_batch_nor_position(dino_files, face):
    measure = build("dino_sim", dino_files)
    pictures, reference = np.concatenate([face.protect, face.support, face.reference])[: BATCH + 1], face.reference[3:]
    alone = [measure(picture[None], reference) for picture in pictures]
    assert np.std(alone) > 1e-3
    for stack in (pictures, pictures[::-1].copy()):
        assert measure(stack, reference) == pytest.approx(np.mean(alone), abs=1e-5)


def test_a_negative_brisque_is_kept(monkeypatch, tmp_path, face):
    scores = iter([-3.2, 1.2])
    monkeypatch.setattr("pyiqa.create_metric", lambda *_, **__: lambda picture: next(scores))
    torch.save({}, tmp_path / "svm.pth")
    assert build("brisque", [tmp_path / "svm.pth"])(face.protect[:2].repeat(4, 1).repeat(4, 2), None) == pytest.approx(
        -1
    )


def test_a_frechet_distance_of_few_images_is_real_and_of_one_is_refused():
    features = torch.randn(2, 2048, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    assert frechet_distance(features, features + 1) == pytest.approx(2048)
    with pytest.raises(BrokenRun, match="two images on each side"):
        frechet_distance(features[:1], features)
