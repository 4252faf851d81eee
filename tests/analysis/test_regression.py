import numpy as np
import pytest
from hypothesis import given, strategies

from cloakbench.analysis.regression import TYPICAL, VALUES, compare
from cloakbench.catalog import Cell
from cloakbench.store.baseline import Expected
from cloakbench.store.perturbation import sample_perturbation, shares_differing, shortened

ORIGINALS = np.full((4, 64, 64, 3), 128, dtype=np.uint8)


def sample(changed_share=0.0, seed=0, originals=ORIGINALS):
    changed = np.random.default_rng(seed).random(originals.shape) < changed_share
    return sample_perturbation(np.where(changed, 120, 136).astype(np.uint8), originals)


def cell(changed_share=0.0, steps=40, **means):
    usual = {"psnr": 30.0, "dino_sim": 0.8, "loss_gain": 0.1, "latent_shift": 0.2}
    return Expected(
        cell=Cell("mist", "faces", 8),
        code="",
        settings={"method.mist.steps": steps},
        means=usual | means,
        perturbations=[sample(changed_share)],
    )


@given(strategies.floats(0, 1), strategies.integers(0, 99))
def test_the_sample_estimates_the_share_of_changed_values(share, seed):
    assert np.mean(shares_differing([sample()], [sample(share, seed)])) == pytest.approx(share, abs=0.04)


@pytest.mark.parametrize("part", [np.s_[3], np.s_[:, :16], np.s_[:, :, -16:]], ids=["image", "top", "side"])
@pytest.mark.parametrize("size", [64, 512])
def test_even_a_short_sample_covers_every_part_of_the_images(part, size):
    originals = np.zeros((4, size, size, 3), dtype=np.uint8)
    changed = originals.copy()
    changed.reshape(4, 64, size // 64, 64, size // 64, 3).transpose(0, 1, 3, 2, 4, 5)[part] = 1
    old, new = (shortened(sample_perturbation(images, originals), 256) for images in (originals, changed))
    assert np.mean(shares_differing([old], [new])) == pytest.approx(0.25, abs=0.08)


@pytest.mark.parametrize(
    ("by_image", "moved"), [((0.04, 0.003, 0, 0), False), ((0.015,) * 4, True), ((0, 0, 0, 0.2), True)]
)
def test_noise_in_one_image_passes_but_as_many_changes_over_all_do_not(by_image, moved):
    assert bool(compare(cell(), cell(np.reshape(by_image, (4, 1, 1, 1))))) is moved


def test_float_noise_passes_and_generations_have_more_room():
    assert compare(cell(), cell(0.001, psnr=30.01, dino_sim=0.81, loss_gain=0.10001)) is None
    (finding,) = compare(cell(), cell(psnr=30.375)).findings
    assert str(finding) == "psnr: 30 → 30.375 (tolerance ±0.06)"


@pytest.mark.parametrize(
    ("new", "verdict"),
    [
        (cell(0.02), "different, equally strong"),
        (cell(0.5, loss_gain=0.103), "different, equally strong"),
        (cell(0.5, loss_gain=-0.1), "different, and weaker by loss_gain"),
        (cell(0.5, loss_gain=0.2, latent_shift=0.1), "different, and weaker by latent_shift, stronger by loss_gain"),
        (cell(dino_sim=0.9), "the protected images are the same"),
    ],
)
def test_the_verdict_tells_different_from_weaker(new, verdict):
    assert compare(cell(), new).verdict == verdict


def test_a_method_that_lowers_the_loss_is_weaker_when_it_lowers_it_less():
    assert compare(cell(loss_gain=-0.1), cell(0.5, loss_gain=-0.05)).verdict == "different, and weaker by loss_gain"


def test_a_changed_setting_is_a_regression_even_with_the_same_result():
    assert list(map(str, compare(cell(), cell(steps=20)).findings)) == ["method.mist.steps: 40 → 20 (tolerance none)"]


@pytest.mark.parametrize("lack", [{"means": {"psnr": 30.0}}, {"perturbations": []}])
def test_what_is_missing_never_passes(lack):
    assert {finding.new for finding in compare(cell(), cell().model_copy(update=lack)).findings} == {"missing"}


def test_repeated_runs_widen_only_what_differed_in_them():
    noisy = cell().model_copy(update={"spread": {VALUES: 0.02, TYPICAL: 0.02}})
    assert compare(noisy, cell(0.04)) is None
    assert compare(noisy, cell(0.08))
    assert compare(noisy, cell(psnr=30.1))
