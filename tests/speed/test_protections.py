"""One subject at one budget. FSGM trains once for the study's four budgets, on both sides."""

from collections import Counter

import pytest
from ours import Ours, settings_for
from plain import Plain
from stopwatch import Step

from cloakbench.stages.method import ConfiguredMethod

SEARCH_ITERATIONS = 4 * 30  # per image, as many as the rule usually takes


def plain_steps(method):
    def training(calls, steps):
        first, later = (Step(Plain, "surrogate_training", (first,)) for first in (True, False))
        return {first: calls, later: steps - calls}

    attack, copy = Step(Plain, "four_images", (method,)), Step(Plain, "copy")
    return {
        "fsgm": {attack: 100, Step(Plain, "dreambooth", (4, False)): 1000 / 4},
        "aspl": {attack: 300, copy: 150} | training(100, 300),
        "simac": {attack: 300, copy: 150, Step(Plain, "search"): SEARCH_ITERATIONS} | training(100, 300),
        "metacloak": {attack: 14_400, copy: 2401} | training(2401, 5800),
    }.get(method, {Step(Plain, "one_image", (method,)): 400})


def our_steps(method, rig):
    settings = ConfiguredMethod(method, "faces", settings_for(rig)).settings
    work, rounds = settings.work(1000), getattr(settings, "rounds", 0)
    like = "aspl" if method in ("fsgm", "simac") else method  # the same step, which is then timed once
    steps = Counter({Step(Ours, "sign_step", (like,)): work.sign_steps})
    if method == "caat":
        steps = Counter({Step(Ours, "caat"): settings.steps})
    elif method == "ace_attack":
        steps[Step(Ours, "surrogate_training", (method, False))] = work.training_steps
        steps[Step(Ours, "encoding")] = 2 * work.trainings
    elif method == "fsgm":
        steps[Step(Ours, "surrogate_training", ("fsgm", False))] = work.training_steps / 4
    elif work.trainings:
        steps[Step(Ours, "surrogate_training", ("aspl", True))] = work.trainings
        steps[Step(Ours, "surrogate_training", ("aspl", False))] = work.training_steps - work.trainings
        steps[Step(Ours, "embedding")] = work.trainings if method == "metacloak" else rounds
        # Of two images. ASPL's support images and MetaCloak's clean ones are encoded once.
        steps[Step(Ours, "encoding")] = 1 + (work.trainings if method == "metacloak" else 1.5 * rounds)
        steps[Step(Ours, "look_ahead")] = work.snapshots * (1 + settings.passes) if method == "metacloak" else rounds
    if hasattr(settings, "search"):
        steps[Step(Ours, "sign_step", (like,))] = rounds * settings.steps
        steps[Step(Ours, "search")] = SEARCH_ITERATIONS
    return steps


@pytest.mark.parametrize("side", ["plain", "ours"])
@pytest.mark.parametrize("method", ["advdm", "photoguard", "mist", "sds", "fsgm", "aspl", "simac", "metacloak"])
def test_protection(race, rig, method, side):
    race(method, side, rig, plain_steps(method) if side == "plain" else our_steps(method, rig))


@pytest.mark.parametrize("method", ["disdiff", "caat", "pid", "ace_attack"])
def test_further_protection(race, rig, method):
    race(method, "ours", rig, our_steps(method, rig))
