import gc
import weakref
from collections import Counter
from itertools import islice

import pytest
import torch

from cloakbench.diffusion.draws import Draws
from cloakbench.diffusion.pixels import to_tensor
from cloakbench.errors import BrokenRun
from cloakbench.personalize.dreambooth import dreambooth
from cloakbench.personalize.optimizer import rate_share
from cloakbench.personalize.order import in_turn, shuffled


def draws():
    return Draws(0, "faces", "anna", "victim training")


@pytest.fixture
def train(model, pocket, face):
    def run(images=None, precision="fp32", micro_batch=6, **changes):
        images = model.encode(to_tensor(face.protect) if images is None else images)
        prior, settings = (
            model.encode(to_tensor(face.reference)),
            pocket.train.model_copy(update={"steps": 2} | changes),
        )
        tuned = model.at(precision).copy()
        dreambooth(tuned, images, prior, pocket.dataset["faces"], settings, draws(), micro_batch=micro_batch)
        return tuned

    return run


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_a_copy_learns_in_fp32_and_the_base_is_untouched(train, model, weights_of, precision):
    before = weights_of(model.vae, model.unet, model.text_encoder)
    tuned = train(precision=precision, steps=4, lr=5e-7, text_lr=5e-7)
    assert torch.equal(weights_of(model.vae, model.unet, model.text_encoder), before)
    assert not any(weight.requires_grad or weight.grad is not None for weight in model.unet.parameters())
    # In bf16 weights, steps this small would be rounded away.
    assert (weights_of(tuned.unet) != weights_of(model.unet)).float().mean() > 0.9
    assert not torch.equal(weights_of(tuned.text_encoder), weights_of(model.text_encoder))


def test_in_pure_bf16_the_studys_updates_are_rounded_away(train, model, weights_of):
    tuned = train(precision="pure-bf16", lr=5e-7, text_lr=5e-7)
    assert 0 < (weights_of(tuned.unet) != weights_of(model.unet).bfloat16()).float().mean() < 0.01


def test_8_bit_adamw_follows_the_ordinary_one(train, model, weights_of):
    usual, small = (
        weights_of(train(optimizer=name, steps=4).unet) - weights_of(model.unet) for name in ("adamw", "adamw8bit")
    )
    assert 0 < (small - usual).norm() < 0.3 * usual.norm()


def test_a_norm_of_0_turns_clipping_off(train, weights_of):
    off, never, always = (weights_of(train(max_grad_norm=norm).unet) for norm in (0.0, 1e9, 1e-3))
    assert torch.equal(off, never)
    assert not torch.equal(off, always)


def test_in_turn_goes_round_both_sets_from_any_batch(settings_from):
    order = in_turn(4, 5, settings_from("--preset full").train, start=3)
    assert list(islice(order, 3)) == [[3, 7], [0, 8], [1, 4]]


def test_the_precision_can_change_within_a_process(train, weights_of):
    first, mixed, again = (weights_of(train(precision=precision).unet) for precision in ("fp32", "bf16", "fp32"))
    assert torch.equal(first, again)
    assert not torch.equal(first, mixed)


@pytest.mark.parametrize("micro_batch", [1, 4, 6])
def test_it_equals_the_plain_recipe(train, model, pocket, face, weights_of, micro_batch):
    changes = {"steps": 3, "prior_weight": 0.3, "lr": 1e-4, "text_lr": 3e-4, "decay_share": 0.0, "max_grad_norm": 0.05}
    plain, same = model.copy(), draws()
    networks = plain.unet.requires_grad_(), plain.text_encoder.requires_grad_()
    optimizer = torch.optim.AdamW(
        [{"params": n.parameters(), "lr": lr} for n, lr in zip(networks, (1e-4, 3e-4), strict=True)]
    )
    posterior = model.encode(torch.cat([to_tensor(face.protect), to_tensor(face.reference)]))
    for batch in islice(shuffled(4, 4, pocket.train, same), 3):
        instance, prior = (
            plain.denoising_loss(posterior[rows], plain.embed([prompt]), same.of(rows)).mean()
            for rows, prompt in ((batch[:4], "a photo of sks person"), (batch[4:], "a photo of person"))
        )
        optimizer.zero_grad()
        (instance + 0.3 * prior).backward()
        torch.nn.utils.clip_grad_norm_([weight for network in networks for weight in network.parameters()], 0.05)
        optimizer.step()

    tuned = train(micro_batch=micro_batch, **changes)
    for network in ("unet", "text_encoder"):
        ours, theirs, base = (weights_of(getattr(m, network)) for m in (tuned, plain, model))
        assert (ours - theirs).norm() < 0.02 * (theirs - base).norm()


def test_the_studys_order_is_200_fixed_pairs_reshuffled(settings_from):
    order = list(islice(shuffled(4, 200, settings_from("--preset full").train, draws()), 1000))
    assert Counter(map(tuple, order)) == {(i % 4, 4 + i): 5 for i in range(200)}
    assert order[:200] != order[200:400]


def test_every_instance_image_is_used_even_with_one_class_image(settings_from):
    order = islice(shuffled(4, 1, settings_from("--preset full").train, draws()), 4)
    assert sorted(order) == [[0, 4], [1, 4], [2, 4], [3, 4]]


@pytest.mark.parametrize(("share", "rates"), [(0.0, [1] * 8), (0.5, [1, 1, 1, 1, 1, 0.75, 0.5, 0.25])])
def test_the_rate_falls_over_the_last_share(pocket, share, rates):
    settings = pocket.train.model_copy(update={"steps": 8, "decay_share": share})
    assert [rate_share(step, settings) for step in range(8)] == rates


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_non_finite_loss_stops_training(train, precision):
    with pytest.raises(BrokenRun, match="not finite"):
        train(torch.full((4, 3, 64, 64), torch.nan), precision)


def test_the_shared_model_cannot_be_trained(model, pocket, face):
    images = model.encode(to_tensor(face.protect))
    with pytest.raises(BrokenRun, match="must not be trained"):
        dreambooth(model, images, images, pocket.dataset["faces"], pocket.train, draws())


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_trained_model_is_freed_without_a_garbage_collection(train, precision):
    gc.disable()
    try:
        weight = weakref.ref(train(precision=precision).unet.conv_in.weight)
        assert weight() is None
    finally:
        gc.enable()
