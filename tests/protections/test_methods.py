from dataclasses import replace

import numpy as np
import pytest
import torch

from cloakbench.config.schema import Prompts
from cloakbench.diffusion.pixels import LEVEL, to_pixels
from cloakbench.errors import BrokenRun
from cloakbench.protections import mist
from cloakbench.protections.ascent import Ascent, ascend, gradient, project, random_start
from cloakbench.protections.target import draw_target
from cloakbench.protections.task import Protection, run


def prompts(text):
    return Prompts(instance_prompt=text, class_prompt=text, attack_prompt=text)


def test_an_advdm_step_follows_the_sign_of_the_denoising_gradient(task, protect, model):
    by_hand = task()
    x = random_start(by_hand).requires_grad_()
    model.denoising_loss(model.encode(x), model.embed(["a photo"]), by_hand.draws).sum().backward()
    expected = project(by_hand, x.detach() + 0.5 * LEVEL * x.grad.sign())
    assert torch.equal(protect("advdm", task(), steps=1, step_levels=0.5), expected)


def test_advdm_depends_on_the_prompt_and_the_unet(task, protect, model):
    other = model.copy()
    other.unet.conv_out.weight.mul_(0.5)
    usual = protect("advdm", task())
    assert not torch.equal(usual, protect("advdm", task(prompts=prompts("a painting"))))
    assert not torch.equal(usual, protect("advdm", task(model=other)))


@pytest.mark.parametrize("name", ["advdm", "mist", "photoguard"])
def test_the_start_is_uniform_over_the_budget(name, task, protect):
    start = (protect(name, task(), steps=0) - task().clean) / LEVEL
    assert start.mean().item() == pytest.approx(0, abs=0.2)
    assert start.std().item() == pytest.approx(8 / 3**0.5, rel=0.05)


def test_photoguard_needs_only_the_vae_and_the_target(task, protect, model):
    usual = protect("photoguard", task())
    assert torch.equal(
        usual, protect("photoguard", task(model=replace(model, unet=None, text_encoder=None), prompts=prompts("x")))
    )
    assert not torch.equal(usual, protect("photoguard", task(), target_zoom=1.5))


def test_mist_without_its_denoising_term_is_photoguard(task, protect):
    assert torch.equal(protect("mist", task(), denoising_weight=0.0), protect("photoguard", task()))


def test_mist_without_its_texture_term_is_advdm(task, protect, monkeypatch):
    monkeypatch.setattr(mist, "texture_loss", lambda task, zoom: lambda posterior, draws: 0)
    assert torch.equal(protect("mist", task(), denoising_weight=1.0), protect("advdm", task()))


def test_mists_gradient_weighs_its_terms_per_latent_element(task, method):
    def gradient_of(name, **changes):
        module, settings = method(name, **changes)
        return gradient(fresh := task(), module.objective(fresh, settings), fresh.clean)

    expected = 0.61 * (4 * 16 * 16) * gradient_of("advdm") + gradient_of("photoguard")
    torch.testing.assert_close(gradient_of("mist", denoising_weight=0.61), expected, rtol=1e-3, atol=1e-3)


def test_the_full_preset_has_mists_published_weight(settings_from):
    assert settings_from("--preset full").method["mist"]["denoising_weight"] * 4 * 64 * 64 == 10**4


def test_noise_moves_every_value_by_the_whole_budget(task, protect):
    grey = task(clean=torch.full((2, 3, 64, 64), 100 * LEVEL - 1))
    change = to_pixels(protect("noise", grey)).astype(int) - 100
    assert set(np.unique(change)) == {-8, 8}
    assert abs(change.mean()) < 0.2


def test_the_target_has_the_proportions_of_mists():
    target = draw_target(512, 1)
    assert set(np.unique(target)) == {0, 255}
    assert 0.23 < (target == 255).mean() < 0.29
    assert np.array_equal(target[:64], target[448:])


@pytest.mark.parametrize(
    "objective", [lambda x: x + torch.inf, lambda x: (x - x.detach()).sqrt()], ids=["loss", "gradient"]
)
def test_a_non_finite_attack_fails(task, objective):
    with pytest.raises(BrokenRun, match="not finite"):
        ascend(task(), lambda x, draws: objective(x).sum(dim=(1, 2, 3)), task().clean, Ascent(steps=1, step_levels=1))


@pytest.mark.parametrize("spoil", [lambda x: x * torch.nan, lambda x: x * 255, lambda x: x[:1]])
def test_a_malformed_result_is_refused(task, spoil):
    with pytest.raises(BrokenRun, match="it returned"):
        run(lambda task, settings: spoil(task.clean), task(), Protection())


@pytest.mark.parametrize("other", ["advdm", "photoguard"])
def test_both_of_mists_terms_matter_at_the_pocket_weight(task, protect, other):
    fused, alone = (protect(name, task(budget=16), steps=40) - task().clean for name in ("mist", other))
    assert 0.2 < torch.cosine_similarity(fused.flatten(), alone.flatten(), dim=0) < 0.85


def test_the_studys_budget_handling_stops_a_level_short_on_the_bright_side(task, method):
    module, settings = method("photoguard", budget_offset=-1.0, rounding="floor", steps=12)
    change = run(module.protect, task(budget=4), settings).astype(int) - to_pixels(task().clean)
    assert (change.min(), change.max()) == (-4, 3)


def test_mixed_fp16_keeps_the_small_gradients_that_pure_fp16_loses(task, method, model):
    def zeros(precision):
        (module, settings), fresh = method("advdm"), task(model=model.at(precision))
        objective = module.objective(fresh, settings)
        return (gradient(fresh, lambda x, draws: 1e-2 * objective(x, draws), fresh.clean) == 0).float().mean()

    assert zeros("fp16") < 0.01
    assert zeros("pure-fp16") > 0.2
