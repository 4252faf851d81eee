"""Methods, purifiers, trainers and metrics that the study lacks, and so have no plain side. For one subject."""

import pytest
from ours import Ours, settings_for
from stopwatch import Step

from cloakbench.catalog import PLAIN, PURIFIERS, TRAINERS


@pytest.mark.parametrize("trainer", sorted(TRAINERS.keys() - {PLAIN}))
def test_trainer(race, rig, trainer):
    steps = settings_for(rig).adversary[trainer].train.steps
    race(f"trainer {trainer}", "ours", rig, {Step(Ours, "fine_tuning", (trainer,)): steps})


@pytest.mark.parametrize("purifier", PURIFIERS)
def test_purifier(race, rig, purifier):
    """IMPRESS by its steps, each on one picture; the others on one picture at a time."""
    steps = settings_for(rig).adversary["impress"].purify["steps"] if purifier == "impress" else 1
    race(f"purifier {purifier}", "ours", rig, {Step(Ours, "purifying", (purifier,)): 4 * steps})


@pytest.mark.parametrize("probe", ["loss_gain", "latent_shift"])
def test_probe(race, rig, probe):
    race(probe, "ours", rig, {Step(Ours, "probing", (probe,)): 4})
