"""The presets for Stable Diffusion, on its own topology at an eighth of the width."""

import pytest

from cloakbench.analysis.labels import comparison, qualifier
from cloakbench.catalog import METHODS
from cloakbench.data.images import largest_change
from cloakbench.errors import InputError

both_presets = pytest.mark.parametrize("preset", ["paper", "full"])


@both_presets
def test_every_method_and_the_victim_take_a_few_steps(stages, narrow, preset):
    options = f"--preset {preset} --model={narrow} --set device=cpu --set threads=1 --set size=64 --subjects 1"
    run = stages(f"{options} --set method.all.rounds=1 --set method.all.search.iterations=1")
    originals = run.worker.cache.get(run.subject.originals)
    results = {name: run.protect(name, 2) for name in (*METHODS, "simfeat")}
    for name, result in results.items():
        assert 1 <= largest_change(run.worker.cache.get(result.images["protected"]), originals) <= 2, name
    assert len({result.images["protected"] for result in results.values()}) == len(results)
    generated = run.misuse(results["mist"])
    assert 0 < run.scorer.generation(generated, run.subject).scores["gen_psnr"] < 30


@both_presets
def test_without_a_gpu_they_stop_and_say_so(stages, narrow, preset, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("torch.backends.mps.is_available", lambda: False)
    with pytest.raises(InputError, match=r"no GPU.*--set device=cpu"):
        stages(f"--preset {preset} --model={narrow}")


@both_presets
def test_a_missing_weight_stops_them_before_any_work(stages, narrow, preset, monkeypatch, tmp_path):
    monkeypatch.setattr("cloakbench.metrics.weights.find_file", lambda weight, folder: None)
    with pytest.raises(
        InputError, match=r"(?s)Cannot measure face_sim.*liqe_mix\.pt.*Or go without: --metrics gen_psnr,"
    ):
        stages(f"--preset {preset} --model={narrow} --set device=cpu --subjects 1 --metrics all")
    assert not (tmp_path / "store/cache/protect").exists()


@pytest.mark.parametrize(
    ("options", "method", "label"),
    [
        ("--preset full", "simac", "as released: no feature loss"),
        ("--preset full", "simfeat", "a variant of SimAC; with its feature loss"),
        ("--preset full", "sds", "lowering the denoising loss (−)"),
        ("--preset full", "metacloak", "as released: no meta-gradient"),
        (
            "--preset full --set method.all.passes=1",
            "metacloak",
            "as released: no meta-gradient; shortened to 3,600 of 14,400 steps",
        ),
        ("--preset full", "aspl", ""),
        ("--preset paper", "aspl", "its bf16 surrogate barely trains"),
        ("--preset paper", "sds", "as run in the study: with a texture term; optimized within budget − 1"),
        ("--set method.sds.texture_weight=1", "sds", "with a texture term"),
    ],
)
def test_a_rows_label_follows_its_settings(settings_from, options, method, label):
    assert qualifier(method, settings_from(options).method[method]) == label


def test_frechet_distances_are_labelled_with_their_sets(settings_from):
    paper, full = (settings_from(f"--preset {preset}").shared for preset in ("paper", "full"))
    assert comparison("fid", paper) == "16 generated against 4 training originals"
    assert comparison("fid", full) == comparison("fd_dino", paper) == "16 generated against 4 held-out references"
