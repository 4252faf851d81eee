"""Being in the catalog enrols a method in these."""

from dataclasses import replace

import pytest
import torch

from cloakbench.catalog import METHODS
from cloakbench.data.images import largest_change
from cloakbench.diffusion.pixels import to_pixels, to_tensor
from cloakbench.protections.task import run

every_method = pytest.mark.parametrize("name", METHODS)


@pytest.fixture(scope="module")
def twin(model):
    """The same denoiser as the pocket model, which predicts v, made to answer in noise."""

    class AsNoise(type(model)):
        def predict(self, noisy, t, text):
            alpha_bar = self._alpha_bar[t].view(-1, 1, 1, 1)
            return alpha_bar.sqrt() * super().predict(noisy, t, text) + (1 - alpha_bar).sqrt() * noisy

    sampler = model.sampler.from_config(model.sampler.config, prediction_type="epsilon")
    return AsNoise(model.vae, model.unet, model.text_encoder, model.tokenizer, sampler)


@every_method
@pytest.mark.parametrize("budget", [1, 7, 255])
def test_uses_its_budget_and_no_more(name, budget, task, method):
    (module, settings), task = method(name, step_levels=0.7 * budget), task(budget=budget)
    assert min(budget, 200) <= largest_change(run(module.protect, task, settings), to_pixels(task.clean)) <= budget


@every_method
def test_repeats_and_leaves_everything_else_alone(name, task, protect, model, weights_of):
    networks, first = (model.vae, model.unet, model.text_encoder), task()
    before, state = weights_of(*networks), torch.get_rng_state()
    result = protect(name, first)
    assert torch.equal(result, protect(name, task()))
    assert not torch.equal(result, protect(name, task("other draws")))
    assert torch.equal(weights_of(*networks), before)
    assert not any(weight.requires_grad for network in networks for weight in network.parameters())
    assert torch.equal(first.clean, task().clean)
    assert torch.equal(torch.get_rng_state(), state)


@every_method
def test_micro_batches_change_only_float_noise(name, task, protect):
    assert (protect(name, task(micro_batch=1)) != protect(name, task())).float().mean() < 0.005


@every_method
def test_uses_support_images_only_if_the_catalog_says_so(name, task, protect, face):
    same = torch.equal(protect(name, task()), protect(name, task(support=to_tensor(face.reference))))
    assert same is not METHODS[name].needs_support


@pytest.mark.parametrize("name", sorted(METHODS.keys() - {"noise"}))
@pytest.mark.parametrize("kind", ["model", "twin"])
def test_raises_its_objective_more_than_noise_does(request, name, kind, task, method, protect):
    model, (module, settings) = request.getfixturevalue(kind), method(name)

    def value(x):
        probe = task("probe", model=model)
        return sum(module.objective(probe, settings)(x, probe.draws) for _ in range(8))

    attacked = value(protect(name, task(model=model), steps=15))
    assert (attacked > value(protect("noise", task()))).all()
    assert (attacked > value(task().clean)).all()


@pytest.mark.parametrize("name", sorted(METHODS.keys() - {"noise", "sds", "ace_attack", "disdiff"}))
def test_the_prediction_type_only_reweighs_the_timesteps(name, task, method, model, twin):
    """At one timestep, a denoiser's squared error in the noise is ᾱ times that in v."""
    module, settings = method(name)

    def value(model):
        fresh = task(model=model)
        return module.objective(fresh, settings)(fresh.clean, fresh.draws)

    # What does not come from the UNet is the objective of a model without error.
    flawless = replace(twin)
    object.__setattr__(flawless, "error", lambda noised, text: torch.zeros_like(noised.z))
    alpha_bar = model._alpha_bar[task().draws.integers("timestep", model.timesteps, task().clean)]
    rest = value(flawless)
    torch.testing.assert_close(value(twin) - rest, alpha_bar * (value(model) - rest), rtol=1e-3, atol=1e-3)
