"""FSGM, ASPL, SimAC and MetaCloak, through what they ask of the shared loops."""

from dataclasses import replace
from itertools import islice, tee
from types import SimpleNamespace

import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from torchvision.transforms.functional import gaussian_blur

from cloakbench.diffusion.model import Model
from cloakbench.diffusion.pixels import LEVEL
from cloakbench.protections import advdm, ascent, metacloak, simac, surrogate, timesteps
from cloakbench.protections.ascent import ascend, gradient
from cloakbench.protections.transform import blur_and_flip


@pytest.fixture
def calls(monkeypatch, weights_of):
    """Every training run and sign step, in order, with the weights that it met."""
    log, dreambooth, differentiate = [], surrogate.dreambooth, ascent.gradient

    def weights(model):
        return weights_of(model.unet, model.text_encoder).detach()

    def train(model, images, classes, prompts, settings, draws, order, **options):
        order, seen = tee(order) if order else (None, [])
        call = SimpleNamespace(kind="train", steps=settings.steps, images=images.mean, before=weights(model))
        dreambooth(model, images, classes, prompts, settings, draws, order=order, **options)
        call.after, call.batches = weights(model), list(islice(seen, settings.steps))
        log.append(call)

    def step(task, objective, x):
        log.append(SimpleNamespace(kind="step", x=x, before=weights(task.model)))
        return differentiate(task, objective, x)

    monkeypatch.setattr(surrogate, "dreambooth", train)
    monkeypatch.setattr(ascent, "gradient", step)
    return log


def outline(calls):
    return " ".join(f"train{call.steps}" if call.kind == "train" else "step" for call in calls)


def close(a, b):
    return a.shape == b.shape and torch.allclose(a, b, atol=1e-4)


def test_fsgm_trains_on_the_support_images_alone_and_then_attacks_that_model(task, protect, calls, model):
    for budget in (2, 8):
        protect("fsgm", task(budget=budget), steps=2, train={"steps": 3})
    assert outline(calls) == "train3 step step train3 step step"
    assert close(calls[0].images, model.encode(task().support).mean)
    assert not torch.equal(calls[0].before, calls[0].after)
    assert all(torch.equal(call.before, calls[0].after) for call in calls if call.kind == "step")


def test_fsgm_without_training_is_advdm_from_the_clean_image_under_the_instance_prompt(task, protect, method):
    _, settings = method("advdm", step_levels=0.6375)
    same = task(prompts=task().prompts.model_copy(update={"attack_prompt": "a photo of sks person"}))
    expected = ascend(same, advdm.objective(same, settings), same.clean, settings)
    assert torch.equal(protect("fsgm", task(), train={"steps": 0}), expected)
    assert torch.equal(protect("fsgm", task(), steps=0), task().clean)


def test_aspl_looks_ahead_on_the_support_images_and_keeps_only_what_it_learns_from_x(task, protect, calls, model):
    protect("aspl", task(), rounds=2, steps=2, train={"steps": 3})
    assert outline(calls) == "train3 step step train3 train3 step step"
    for ahead, step in (calls[:2], calls[4:6]):
        assert close(ahead.images, model.encode(task().support).mean)
        assert torch.equal(step.before, ahead.after)
    assert torch.equal(calls[3].before, calls[0].before)
    assert close(calls[3].images, model.encode(calls[5].x).mean)
    assert torch.equal(calls[4].before, calls[3].after)
    assert not torch.equal(calls[4].before, calls[0].before)


@pytest.mark.parametrize("name", ["aspl", "simac"])
def test_every_training_run_has_a_new_optimizer(task, protect, name):
    counters = []
    with register_optimizer_step_post_hook(
        lambda optimizer, *_: counters.append(int(max(state["step"] for state in optimizer.state.values())))
    ):
        protect(name, task(), rounds=2, steps=1, train={"steps": 3})
    assert counters == [1, 2, 3] * 3


@pytest.mark.parametrize(("restart", "second"), [(True, [[0, 4], [1, 5], [2, 6]]), (False, [[3, 7], [0, 4], [1, 5]])])
def test_as_released_aspl_never_reaches_its_fourth_image(task, protect, calls, restart, second):
    protect("aspl", task(), rounds=2, steps=0, train={"steps": 3}, restart_order=restart)
    assert [calls[0].batches, calls[2].batches] == [[[0, 4], [1, 5], [2, 6]], second]


def test_aspl_that_cannot_learn_is_fsgm_without_training(task, protect):
    still = protect("aspl", task(), rounds=2, steps=2, train={"lr": 0.0, "text_lr": 0.0})
    assert torch.equal(still, protect("fsgm", task(), steps=4, train={"steps": 0}))


def test_simac_attacks_each_image_at_its_own_timesteps_and_trains_at_all(task, protect, monkeypatch):
    used, add_noise = {"attack": [], "attack/surrogate training": []}, Model.add_noise

    def spy(self, posterior, draws, timesteps=None):
        noised = add_noise(self, posterior, draws, timesteps)
        used[draws.stage] += zip(draws.images, noised.t.tolist(), strict=True)
        return noised

    monkeypatch.setattr(Model, "add_noise", spy)
    monkeypatch.setattr(timesteps, "search", lambda task, row, *_: [10 * row + 1, 10 * row + 2])
    protect("simac", task(), steps=8)
    assert set(used["attack"]) == {("0", 1), ("0", 2), ("1", 11), ("1", 12)}
    assert max(t for _, t in used["attack/surrogate training"]) > 100


def test_the_search_keeps_the_timesteps_with_large_gradients(task, method, model, monkeypatch):
    stub, scratch, step = replace(model), [], timesteps.step_along
    monkeypatch.setattr(timesteps, "step_along", lambda *given: scratch.append(step(*given)) or scratch[-1])
    object.__setattr__(stub, "error", lambda noised, text: noised.z * (1000 - noised.t.view(-1, 1, 1, 1)) / 1000)
    _, settings = method("simac", search={"iterations": 50, "window": 40})
    fresh = task(model=stub, budget=4)
    kept = timesteps.search(fresh, 1, settings.search, settings.step_levels)
    assert 0 < len(kept) <= 100
    assert sum(kept) / len(kept) < 200
    assert torch.equal(fresh.clean, task().clean)
    assert (scratch[-1] - fresh.clean[1]).abs().max() == pytest.approx(2 * LEVEL, rel=1e-3)


def test_a_search_that_reaches_its_cap_returns_what_is_left(task, method):
    _, settings = method("simac", search={"iterations": 1, "window": 40})
    assert len(timesteps.search(task(), 0, settings.search, 1)) == 960


def test_simac_without_its_search_is_aspl_unless_the_feature_loss_counts(task, protect):
    aspl = protect("aspl", task())
    assert torch.equal(protect("simac", task(), search={"iterations": 0}), aspl)
    assert (protect("simac", task(), search={"iterations": 0}, feature_weight=1.0) != aspl).float().mean() > 0.01


def test_the_feature_loss_grows_with_the_distance_from_the_clean_image(task, method, protect):
    def feature_loss(x):
        with_it, without = (
            simac.objective(fresh := task(), method("simac", feature_weight=weight)[1])(x, fresh.draws)
            for weight in (1.0, 0.0)
        )
        return with_it - without

    clean, attacked = feature_loss(task().clean), feature_loss(protect("photoguard", task(budget=16), steps=16))
    assert (clean >= 0).all()
    assert (attacked > 3 * clean).all()


def test_metacloak_starts_every_visit_from_its_snapshot(task, protect, calls, model, weights_of):
    protect("metacloak", fresh := task(), pool_steps=4, snapshot_every=2, passes=2, rounds=2, steps=1)
    assert outline(calls) == " ".join(["train3", *["step train2 step"] * 6])
    pool, starts = calls[0], [call.before for call in calls[1::3]]
    assert sorted(file.name for file in fresh.scratch.snapshots.folder.glob("snapshot*")) == [
        f"snapshot {n}" for n in (0, 1, 3)
    ]
    assert torch.equal(starts[0], weights_of(model.unet, model.text_encoder))
    assert not any(torch.equal(starts[1], other) for other in (starts[0], starts[2]))
    assert torch.equal(starts[2], pool.after)
    assert all(map(torch.equal, starts[:3], starts[3:]))
    assert torch.equal(calls[3].before, calls[2].after)


def test_metacloak_transforms_in_attack_steps_only(task, protect, calls, model, monkeypatch):
    drawn, original = [], metacloak.random_blur_and_flip
    monkeypatch.setattr(metacloak, "random_blur_and_flip", lambda *given: drawn.append(original(*given)) or drawn[-1])
    x = protect("metacloak", task(), pool_steps=0, rounds=2)
    assert len({tau(x).sum().item() + tau(x)[0, 0, 0, 0].item() for tau in drawn}) == len(drawn) == 6
    assert any(close(calls[4].images, model.encode(calls[5].x[order]).mean) for order in ([0, 1], [1, 0]))


@pytest.mark.parametrize("sigma", [0.1, 2.0])
def test_the_transform_is_torchvisions_blur_and_a_flip_mirrors_the_gradient(task, method, sigma):
    x = task().clean
    plain, flipped = (blur_and_flip(x, sigma, flip) for flip in (False, True))
    torch.testing.assert_close(plain(x), gaussian_blur(x, [7, 7], [sigma, sigma]))

    def through(tau, x):
        objective = advdm.objective(fresh := task(), method("advdm")[1])
        return gradient(fresh, lambda x, draws: objective(tau(x), draws), x)

    torch.testing.assert_close(through(flipped, x), through(plain, x.flip(-1)).flip(-1), rtol=1e-3, atol=1e-6)


def test_the_studys_metacloak_blends_images_and_weights(task, protect, calls):
    protect("metacloak", task(), pool_steps=0, rounds=2, steps=1, blend=0.3)
    _, first, trained, second = calls
    assert (second.x - first.x).abs().max() == pytest.approx(0.7 * LEVEL, rel=1e-3)
    torch.testing.assert_close(second.before, 0.3 * trained.before + 0.7 * trained.after)


def test_as_released_metacloak_trains_on_raw_pixels(task, protect, calls, model):
    clean = task().clean[:1]
    one = task(clean=clean, draws=task().draws[:1])
    protect("metacloak", one, passes=0, raw_pixels=True, train={"precision": "pure-bf16"})
    assert close(calls[0].images, model.at("pure-bf16").encode(127.5 * (clean + 1)).mean)
