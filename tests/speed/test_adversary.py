"""One subject: 1,000 training steps, and 16 images of 100 steps, which take PNDM 101 passes."""

import pytest
from ours import Ours, settings_for
from plain import Plain
from stopwatch import Step


def steps(side, rig):
    """Of training, and of sampling."""
    if side == "plain":
        training, together = {Step(Plain, "dreambooth", (2, True)): 1000}, 1
    else:
        training, together = {Step(Ours, "fine_tuning"): 1000}, min(16, 2 * settings_for(rig).micro_batch)
    recipes = Plain if side == "plain" else Ours
    return training, {Step(recipes, "sampling"): 101 * 16 / together, Step(recipes, "decoding"): 16}


@pytest.mark.parametrize("side", ["plain", "ours"])
@pytest.mark.parametrize("job", ["dreambooth", "sampling", "dreambooth and sampling"])
def test_adversary(race, rig, job, side):
    training, sampling = steps(side, rig)
    race(job, side, rig, {"dreambooth": training, "sampling": sampling}.get(job, training | sampling))
