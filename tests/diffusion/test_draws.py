from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cloakbench.diffusion.draws import Draws


def draws(images=(0,), **changes):
    return replace(Draws(0, "faces", "anna", "attack"), **changes).of(images)


@given(st.permutations(range(5)), st.integers(1, 5))
def test_an_image_draws_the_same_in_any_batch(order, count):
    whole, images = draws(range(5)), order[:count]
    part = draws(images)
    for _ in range(2):
        assert torch.equal(
            part.normal("noise", torch.empty(count, 20)), whole.normal("noise", torch.empty(5, 20))[images]
        )


def test_a_stream_continues_and_ignores_other_streams_and_the_global_one():
    like, busy, idle = torch.empty(1, 20), draws(), draws()
    first = busy.normal("noise", like)
    busy.uniform("start", like)
    torch.manual_seed(5)
    assert torch.equal(first, idle.normal("noise", like))
    assert torch.equal(second := busy[:1].normal("noise", like), idle.normal("noise", like))
    assert not torch.equal(first, second)


@pytest.mark.parametrize(
    "changes", [{"seed": 1}, {"dataset": "paintings"}, {"subject": "bob"}, {"stage": "victim"}, {"images": [1]}]
)
def test_every_part_of_the_key_matters(changes):
    like = torch.empty(1, 20)
    assert not torch.equal(draws().normal("noise", like), draws(**changes).normal("noise", like))
