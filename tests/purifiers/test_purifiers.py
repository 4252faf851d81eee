"""Each purifier's defining property."""

from io import BytesIO

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms.functional import gaussian_blur

from cloakbench.catalog import PURIFIERS
from cloakbench.data.images import largest_change
from cloakbench.diffusion.draws import Draws
from cloakbench.diffusion.pixels import to_pixels, to_tensor
from cloakbench.metrics.weights import WEIGHTS, find_file
from cloakbench.purifiers.adverse import RADIUS, REGULARIZER, guided_filter
from cloakbench.purifiers.job import Job, run

GREY = np.full((2, 64, 64, 3), 128, np.uint8)
NOISE = np.random.default_rng(0).choice([-6, 6], GREY.shape)


@pytest.fixture
def purify(model, pocket, needs):
    def apply(name, images, micro_batch=4, **changes):
        usual = next(adversary.purify for adversary in pocket.adversary.values() if adversary.purifier == name)
        weights = [find_file(WEIGHTS[key], None) or needs(WEIGHTS[key].source) for key in PURIFIERS[name].weights]
        job = Job(Draws(0, "faces", "anna", "purifying").of(range(len(images))), model, micro_batch, weights)
        return run(name, PURIFIERS[name].load(name), images, job, usual | changes)

    return apply


def rms(a, b):
    return np.sqrt(np.square(a.astype(float) - b).mean())


@pytest.mark.parametrize("name", PURIFIERS)
def test_it_repeats_in_any_batch_and_keeps_the_picture(purify, face, name):
    short = {"steps": 2} if name == "impress" else {}
    purified = purify(name, face.protect[:2], **short)
    assert largest_change(purified, purify(name, face.protect[:2], micro_batch=1, **short)) <= 1
    assert 0 < rms(purified, face.protect[:2]) < rms(face.protect[2:], face.protect[:2]) / 2


def test_jpeg_is_saving_at_that_quality(purify, face):
    Image.fromarray(face.protect[0]).save(file := BytesIO(), "JPEG", quality=30)
    assert np.array_equal(purify("jpeg", face.protect, quality=30)[0], Image.open(file))


def test_blur_is_torchvisions(purify, face):
    expected = to_pixels(gaussian_blur(to_tensor(face.protect), [7, 7], [1.5, 1.5]))
    assert largest_change(purify("blur", face.protect, sigma=1.5), expected) <= 1


def test_gaussian_noise_has_its_spread_in_every_channel_alone_and_is_clipped(purify):
    noise = purify("gauss", GREY) - 128.0
    assert (noise.mean(), noise.std()) == pytest.approx((0, 0.05 * 255), abs=0.3)
    assert np.abs(np.corrcoef([*noise[0].reshape(-1, 3).T, noise[1, ..., 0].ravel()]) - np.eye(4)).max() < 0.06
    assert purify("gauss", GREY + 127).min() > 180


def test_rescaling_removes_what_the_small_picture_cannot_hold(purify):
    fine, coarse = (
        (GREY + 40 * np.cos(2 * np.pi * np.arange(64) / period)[:, None]).astype(np.uint8) for period in (2, 16)
    )
    assert rms(purify("rescale", fine), GREY) < 3
    assert rms(purify("rescale", coarse), coarse) < 2


def test_adversecleaner_removes_faint_noise_and_keeps_an_edge_sharp(purify):
    edge = GREY.copy()
    edge[:, :, 32:] = 220
    cleaned = purify("adverse", (edge + NOISE).astype(np.uint8))
    assert rms(cleaned, edge) < 1.5
    assert (cleaned[:, :, 32].astype(int) - cleaned[:, :, 31]).mean() > 88
    assert np.array_equal(purify("adverse", GREY), GREY)


def test_the_guided_filter_averages_each_windows_ridge_regression():
    guide, picture = np.random.default_rng(0).uniform(0, 30, (2, 20, 20, 3))

    def fit(y, x):
        a, b = (
            values[y - RADIUS : y + RADIUS + 1, x - RADIUS : x + RADIUS + 1].reshape(-1, 3)
            for values in (guide, picture)
        )
        centred = a - a.mean(axis=0)
        slope = np.linalg.solve(centred.T @ centred / len(a) + REGULARIZER * np.eye(3), centred.T @ b / len(a))
        return (guide[10, 10] - a.mean(axis=0)) @ slope + b.mean(axis=0)

    around = range(10 - RADIUS, 11 + RADIUS)
    assert guided_filter(guide, picture, 1)[10, 10] == pytest.approx(
        np.mean([fit(y, x) for y in around for x in around], axis=0)
    )


def test_the_round_trip_decodes_the_posteriors_mean(purify, model, face):
    expected = model.vae.decode(model.vae.encode(to_tensor(face.protect)).latent_dist.mode()).sample
    assert largest_change(purify("vae", face.protect), to_pixels(expected)) <= 1


def test_sdedit_strays_from_the_round_trip_with_its_strength(purify, face):
    start = purify("vae", face.protect)
    weak, usual, strong = (rms(purify("sdedit", face.protect, strength=s, steps=25), start) for s in (0.01, 0.2, 0.8))
    assert weak < usual < strong
    assert weak < 6


def test_impress_makes_a_picture_consistent_with_its_reconstruction_and_lpips_holds_it_back(purify, model, face):
    given = (face.protect[:1] + 2 * NOISE[:1]).clip(0, 255).astype(np.uint8)

    @torch.no_grad()
    def inconsistency(images):
        return rms(to_pixels(model.decode(model.encode(to_tensor(images)).mean)), images)

    free, held = (purify("impress", given, steps=20, p=0.0, alpha=alpha) for alpha in (0.0, 10.0))
    assert inconsistency(free) < inconsistency(given) / 2
    assert rms(held, given) < rms(free, given)
