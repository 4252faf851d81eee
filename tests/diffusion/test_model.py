from dataclasses import replace

import numpy as np
import pytest
import torch
from diffusers import DDPMScheduler, EulerAncestralDiscreteScheduler

from cloakbench.data.images import largest_change
from cloakbench.diffusion.device import choose_device, take
from cloakbench.diffusion.draws import Draws
from cloakbench.diffusion.pixels import to_pixels, to_tensor
from cloakbench.diffusion.sample import sample
from cloakbench.errors import BrokenRun, InputError


def draws(images=range(4)):
    return Draws(0, "faces", "anna", "test").of(images)


def test_every_level_survives_the_round_trip():
    levels = np.arange(256, dtype=np.uint8).repeat(3).reshape(1, 16, 16, 3)
    assert np.array_equal(to_pixels(to_tensor(levels)), levels)


@pytest.mark.parametrize("kind", ["model", "noise_model"])
def test_the_denoising_loss_is_that_of_diffusers_own_scheduler(request, kind, face):
    model = request.getfixturevalue(kind)
    x, text, scheduler = (
        to_tensor(face.protect),
        model.embed(["a photo"]),
        DDPMScheduler.from_config(model.sampler.config),
    )
    raw, same = model.vae.encode(x).latent_dist, draws()
    z = model.vae.config.scaling_factor * (raw.mean + raw.std * same.normal("denoising latent", raw.mean))
    t, noise = same.integers("timestep", 1000, z), same.normal("noise", z)
    target = scheduler.get_velocity(z, noise, t) if kind == "model" else noise
    predicted = model.unet(scheduler.add_noise(z, noise, t), t, text.repeat(4, 1, 1)).sample
    expected = (predicted - target).square().mean(dim=(1, 2, 3))
    torch.testing.assert_close(model.denoising_loss(model.encode(x), text, draws()), expected)


def test_a_prompt_is_never_cut(model):
    with pytest.raises(InputError, match="Shorten it"):
        model.embed(["a " * 20 + "sks"])


@pytest.mark.parametrize("kind", ["own", "pndm", "ancestral"])
def test_a_sample_depends_on_its_own_seed_only(model, noise_model, kind):
    ancestral = replace(model, sampler=EulerAncestralDiscreteScheduler.from_config(model.sampler.config))
    model = {"own": model, "pndm": noise_model, "ancestral": ancestral}[kind]
    options = {"size": 64, "steps": 3, "guidance": 2.0}
    together = sample(model, "a photo", draws(), micro_batch=3, **options)
    alone = sample(model, "a photo", draws([2, 0]), micro_batch=1, **options)
    assert largest_change(alone, together[[2, 0]]) <= 1
    assert largest_change(together[0], together[1]) > 50


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (lambda x: x * 0.004, "flat colour"),
        (lambda x: x * torch.nan, "not finite"),
        (lambda x: x * 0 + torch.linspace(-1, 1, 64), "same"),
    ],
)
def test_broken_samples_are_refused(model, output, message):
    hook = model.vae.decoder.register_forward_hook(lambda module, inputs, x: output(x))
    with hook, pytest.raises(BrokenRun, match=message):
        sample(model, "a photo", draws(), size=64, steps=2, guidance=2.0, micro_batch=4)


@pytest.mark.parametrize(
    ("gpus", "mps", "setting", "chosen"),
    [
        (2, False, "gpu", "cuda"),
        (2, False, "cuda:1", "cuda:1"),
        (0, True, "gpu", "mps"),
        (0, False, "gpu", None),
        (1, False, "cuda:1", None),
    ],
)
def test_the_device_must_exist(monkeypatch, gpus, mps, setting, chosen):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    if chosen:
        assert choose_device(setting) == chosen
    else:
        with pytest.raises(InputError, match="--set device=cpu"):
            choose_device(setting)


@pytest.mark.parametrize(
    ("threads", "workers", "omp", "expected"), [(1, 1, "8", [1]), (0, 3, None, [2]), (0, 9, None, [1]), (0, 2, "8", [])]
)
def test_workers_share_the_cores(monkeypatch, threads, workers, omp, expected):
    calls = []
    monkeypatch.setattr(torch, "set_num_threads", calls.append)
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: set(range(8)), raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", omp) if omp else monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    take("cpu", threads, workers)
    assert calls == expected
