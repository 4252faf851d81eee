"""Seeing before a run that its adversaries can do what their settings ask."""

from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ValidationError

from cloakbench.catalog import PLAIN, PURIFIERS
from cloakbench.config.checks import invalid
from cloakbench.config.prompts import VictimPrompts
from cloakbench.config.schema import Settings
from cloakbench.errors import InputError
from cloakbench.metrics.weights import WEIGHTS, advice, find_all
from cloakbench.stages.checks import check_sampling_steps, check_training
from cloakbench.store.cache import Cache

if TYPE_CHECKING:
    from cloakbench.diffusion.model import Model


def find_purifiers(settings: Settings, adversaries: Collection[str], cache: Cache) -> dict[str, list[Path]]:
    """Their weights, by name."""
    found = {}
    for name in adversaries:
        if (purifier := settings.adversary[name].purifier) is None:
            continue
        own, weights = PURIFIERS[purifier].own, [WEIGHTS[key] for key in PURIFIERS[purifier].weights]
        cache.checked([purifier, own and own.key, settings.recipe(name)], partial(_check_purifier, name, settings))
        try:
            found[purifier] = find_all(weights, settings.weights)
        except InputError as error:
            raise InputError(f"Cannot run the purifier {purifier}. {error}") from None
        for weight, file in zip(weights, found[purifier], strict=True):
            if cache.file_hash(file) != weight.sha256:
                raise InputError(f"{file} does not hold the published weights; delete it. {advice([weight])}")
    return found


def check_adversary(name: str, datasets: Collection[str], settings: Settings, victim: "Model", device: str) -> None:
    from cloakbench.diffusion.draws import Draws
    from cloakbench.personalize.trainers import prepare

    adversary, prefix = settings.adversary[name], "" if name == PLAIN else f"adversary.{name}."
    if settings.sample.images < 2 * len(adversary.sample_prompts):
        raise InputError(f"Adversary {name} needs two generated images for each prompt. Raise sample.images.")
    check_sampling_steps("sample.steps", settings.sample.steps, victim.timesteps)
    if adversary.purifier == "sdedit":
        check_sampling_steps(f"{prefix}purify.steps", adversary.purify["steps"], victim.timesteps)
    check_training(prefix, adversary.train, "precision", settings.precision, victim.timesteps, device)
    for dataset in datasets:
        model, prompts = victim, VictimPrompts.of(adversary, settings.dataset[dataset])
        if adversary.trainer != PLAIN:
            model, _, prompts = prepare(adversary.trainer, victim, prompts, adversary.train, Draws(0, "", "", ""))
        model.tokenize([prompts.instance_prompt, prompts.class_prompt, *prompts.sample_prompts])


def _check_purifier(name: str, settings: Settings) -> None:
    from cloakbench.purifiers.job import checked_settings

    adversary = settings.adversary[name]
    assert adversary.purifier
    try:
        checked_settings(PURIFIERS[adversary.purifier].load(adversary.purifier), adversary.purify)
    except ValidationError as error:
        raise invalid(error, f"adversary.{name}.purify.") from None
