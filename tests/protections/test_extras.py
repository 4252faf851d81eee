"""What each method that is not in the study is about."""

from dataclasses import replace

import pytest
import torch

from cloakbench.api import Model, Posterior, cross_attention, mean_square, random_start, token_positions
from cloakbench.errors import InputError
from cloakbench.extras import ace_attack, disdiff, pid


@pytest.fixture
def copies(monkeypatch):
    """Every copy of a model that gets made."""
    made, copy = [], Model.copy
    monkeypatch.setattr(Model, "copy", lambda self: made.append(copy(self)) or made[-1])
    return made


def changed(copy, model):
    before = model.unet.state_dict() | model.text_encoder.state_dict()
    after = {
        name.replace("base_layer.", ""): w for n in (copy.unet, copy.text_encoder) for name, w in n.state_dict().items()
    }
    return {name for name, weight in after.items() if name not in before or not torch.equal(weight, before[name])}


def test_the_default_grid_is_still_the_studys(pocket):
    assert not {"disdiff", "caat", "pid", "ace_attack"} & set(pocket.methods)


def test_disdiffs_step_falls_from_whole_to_nothing(task, protect, monkeypatch):
    assert disdiff.h(torch.tensor([0, 999]), 1000).tolist() == pytest.approx([1, 0], abs=1e-6)
    monkeypatch.setattr(disdiff, "search_timesteps", lambda *_: {"0": [0], "1": [666]})
    moved = (protect("disdiff", task(), steps=1, step_levels=4) - task().clean).abs().amax(dim=(1, 2, 3)) * 127.5
    assert moved.tolist() == pytest.approx([4, 1], abs=0.01)


def test_disdiff_without_its_two_additions_is_simac(task, protect):
    plain = protect("disdiff", task(), erasure_weight=0, step_schedule=False, search={"budget_share": 0.5})
    assert torch.equal(plain, protect("simac", task()))


def test_disdiff_draws_attention_off_the_identifier(task, protect, method, model):
    def energy(x):
        probe = task("probe")
        with cross_attention(model, 4) as maps:
            for _ in range(8):
                model.denoising_loss(model.encode(x), model.embed([probe.prompts.instance_prompt]), probe.draws)
        assert torch.allclose(maps[0].sum(dim=-1), torch.tensor(1.0))
        return disdiff.energy(probe, torch.cat(maps, dim=1).mean(dim=(0, 1)), method("disdiff")[1])

    with_it, without = (energy(protect("disdiff", task(), steps=20, erasure_weight=w)) for w in (10, 0))
    assert 0.01 < with_it < min(energy(task().clean), without)


def test_disdiffs_coupled_images_get_the_same_gradient_in_micro_batches(task, protect):
    whole, parts = (protect("disdiff", task(micro_batch=size), erasure_weight=100) for size in (2, 1))
    assert (whole != parts).float().mean() < 0.005


def test_the_identifier_is_looked_up(model):
    assert token_positions(model, "a photo of sks person", "sks") == slice(4, 5)
    assert token_positions(model, "a xyz person", "xyz") == slice(2, 5)
    with pytest.raises(InputError, match="lacks 'sks'"):
        token_positions(model, "a photo", "sks")


def test_attention_is_read_at_a_quarter_of_the_latents_side(narrow, settings_from, task):
    from cloakbench.diffusion.checkpoint import locate
    from cloakbench.diffusion.load import load_model

    model = load_model(locate(settings_from(f"--model={narrow}").model))
    with cross_attention(model, 4) as maps:
        model.predict(torch.zeros(1, 4, 16, 16), torch.tensor([5]), model.embed([""]))
    assert [tuple(found.shape) for found in maps] == [(1, 20, 16, 77)] * 5


def test_caat_trains_keys_and_values_in_the_attacks_own_pass(task, protect, model, copies):
    passes = []

    def count(module, inputs, output):
        passes.append("forward")
        output.register_hook(lambda gradient: passes.append("backward"))

    with model.unet.conv_out.register_forward_hook(count):
        protect("caat", task(), steps=3)
    assert passes == ["forward", "backward"] * 3
    expected = {name for name in model.unet.state_dict() if name.endswith(("attn2.to_k.weight", "attn2.to_v.weight"))}
    assert changed(copies[0], model) == expected != set()


def test_pid_needs_no_unet_draws_only_its_start_and_raises_both_terms(task, protect, model):
    blind = task(model=replace(model, unet=None, text_encoder=None))
    result, clean = protect("pid", blind, steps=15), model.encode(blind.clean)
    assert {purpose for _, purpose in blind.draws._streams} == {"start"}
    before, after = (pid.terms(blind, model.encode(x), clean) for x in (random_start(task()), result))
    assert all((new > 2 * old).all() for old, new in zip(before, after, strict=True))
    unscaled = [model.vae.encode(x).latent_dist for x in (result, blind.clean)]
    expected = mean_square(unscaled[0].mean - unscaled[1].mean), mean_square(unscaled[0].logvar - unscaled[1].logvar)
    torch.testing.assert_close(after, expected, rtol=1e-3, atol=1e-6)


def test_ace_pulls_the_predicted_noise_and_aceplus_the_latent_to_the_target(task, method, protect, model, copies):
    z_y = ace_attack.target_latent(task(), method("ace_attack")[1])

    def distances(x):
        z, probe, text = model.encode(x).mean, task("probe"), model.embed(["a photo of sks person"])
        noised = [model.add_noise(Posterior(z, 0 * z), probe.draws) for _ in range(8)]
        return sum(mean_square(model.noise_error(n, text) + n.noise - z_y).sum() for n in noised), mean_square(
            z - z_y
        ).sum()

    ace, plus = (distances(protect("ace_attack", task(), rounds=2, steps=8, latent_weight=w)) for w in (0, 100))
    clean = distances(task().clean)
    assert ace[0] < clean[0]
    assert plus[1] < min(clean[1], ace[1])
    names = changed(copies[0], model)
    assert all(".lora_" in name for name in names)
    assert any("ff.net.0.proj" in name for name in names)
    assert all(weight.any() for name, weight in copies[0].unet.named_parameters() if "lora_B" in name)
