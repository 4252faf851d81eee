"""Being in the catalog enrols a method in these."""

import pytest
import torch

from cloakbench.catalog import METHODS
from cloakbench.data.images import largest_change
from cloakbench.diffusion.pixels import to_pixels
from cloakbench.protections.task import quantize

every_method = pytest.mark.parametrize("name", METHODS)


@every_method
@pytest.mark.parametrize("budget", [1, 7, 255])
def test_uses_its_budget_and_no_more(name, budget, task, protect):
    task = task(budget=budget)
    change = largest_change(quantize(task, protect(name, task)), to_pixels(task.clean))
    assert min(budget, 200) <= change <= budget


@every_method
def test_repeats_and_leaves_everything_else_alone(name, task, protect, model, weights_of):
    networks, first = (model.vae, model.unet, model.text_encoder), task()
    before, state = weights_of(*networks), torch.get_rng_state()
    assert torch.equal(protect(name, first), protect(name, task()))
    assert not torch.equal(protect(name, task()), protect(name, task("other draws")))
    assert torch.equal(weights_of(*networks), before)
    assert torch.equal(first.clean, task().clean)
    assert torch.equal(torch.get_rng_state(), state)


@every_method
def test_micro_batches_change_only_float_noise(name, task, protect):
    assert (protect(name, task(micro_batch=1)) != protect(name, task(micro_batch=2))).float().mean() < 0.005


@pytest.mark.parametrize("name", sorted(METHODS.keys() - {"noise"}))
@pytest.mark.parametrize("kind", ["model", "noise_model"])
def test_raises_its_objective_more_than_noise_does(request, name, kind, task, method, protect):
    model, (module, settings) = request.getfixturevalue(kind), method(name)

    def value(x):
        probe = task("probe", model=model)
        objective = module.objective(probe, settings)
        return sum(objective(x, probe.draws) for _ in range(8))

    attacked = value(protect(name, task(model=model), steps=15))
    assert (attacked > value(protect("noise", task()))).all()
    assert (attacked > value(task().clean)).all()
