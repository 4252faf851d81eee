from dataclasses import replace

import pytest
import torch

from cloakbench.diffusion.pixels import LEVEL
from cloakbench.protections.ascent import gradient


@pytest.fixture
def gradient_of(task, method):
    def of(name, model, **changes):
        (module, settings), fresh = method(name, **changes), task(model=model)
        return gradient(fresh, module.objective(fresh, settings), fresh.clean)

    return of


def test_it_depends_on_the_unet_without_a_backward_pass_through_it(task, protect, model):
    other, tracked = model.copy(), []
    other.unet.conv_out.weight.mul_(0.5)
    other.unet.conv_out.register_forward_hook(lambda module, inputs, output: tracked.append(output.requires_grad))
    assert not torch.equal(protect("sds", task()), protect("sds", task(model=other)))
    assert tracked == [False] * 3


def test_flipping_the_sign_negates_the_first_step(task, protect):
    clean = task().clean
    up, down = (protect("sds", task(), steps=1, score_weight=sign) - clean for sign in (1.0, -1.0))
    unclipped = clean.abs() < 1 - 2 * LEVEL
    torch.testing.assert_close(up[unclipped], -down[unclipped])
    assert up[unclipped].abs().mean() == pytest.approx(LEVEL, rel=0.01)


def test_it_is_advdm_only_for_a_denoiser_whose_jacobian_is_1(gradient_of, noise_model):
    def agreement(model):
        return (gradient_of("sds", model, score_weight=1.0).sign() == gradient_of("advdm", model).sign()).float().mean()

    identity = replace(noise_model)
    object.__setattr__(identity, "predict", lambda noisy, t, text: noisy)
    assert agreement(identity) > 0.999
    assert agreement(noise_model) < 0.9


def test_the_score_is_the_error_in_the_noise_also_for_a_v_predicting_model(task, gradient_of, model):
    fresh = task()
    x = fresh.clean.requires_grad_()
    noised = model.add_noise(model.encode(x), fresh.draws)
    v = model.predict(noised.z_t, noised.t, model.embed(["a photo"]))
    error = noised.signal * v + noised.spread * noised.z_t - noised.noise
    (noised.z * error.detach()).sum().backward()
    torch.testing.assert_close(gradient_of("sds", model, score_weight=1.0), x.grad, rtol=1e-3, atol=1e-5)


def test_the_texture_term_is_photoguards(gradient_of, model):
    expected = -5 * gradient_of("sds", model, score_weight=1.0) + gradient_of("photoguard", model)
    both = gradient_of("sds", model, score_weight=-5.0, texture_weight=1.0)
    torch.testing.assert_close(both, expected, rtol=1e-3, atol=1e-3)
