"""Everything that can be found wrong before the expensive work starts."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from cloakbench.catalog import Cell
from cloakbench.config.methods import OUTSIDE
from cloakbench.config.schema import ModelSettings, Settings
from cloakbench.diffusion.checkpoint import Checkpoint, check_source, locate
from cloakbench.errors import InputError, attempt_all
from cloakbench.stages.adversaries import check_adversary, find_purifiers
from cloakbench.stages.checks import check_method
from cloakbench.stages.datasets import check_folder, read_dataset, require_support
from cloakbench.stages.measurable import find_measurable, notes_on_faces
from cloakbench.stages.method import ConfiguredMethod
from cloakbench.stages.plan import Dataset, Plan
from cloakbench.store.cache import Cache
from cloakbench.store.files import key_of
from cloakbench.store.records import Record, all_records


def preflight(settings: Settings, cells: list[Cell], store: Path) -> Plan:
    """The cheap checks come first. Those that load a network are remembered, so a stored run loads none."""
    cache, names = Cache(store), sorted({cell.dataset for cell in cells})
    adversaries = sorted({cell.adversary for cell in cells}) if settings.until != "protect" else []
    own_models = {name: model for name in adversaries if (model := settings.adversary[name].model)}
    quick: list[Callable[[], Any]] = [partial(check_folder, name, settings) for name in names]
    quick += [partial(check_source, model) for model in (settings.model, *own_models.values())]
    quick.append(partial(resolve_device, settings))
    *_, (device, settings) = attempt_all(lambda step: step(), quick)
    pairs = sorted({(cell.method, cell.dataset) for cell in cells})
    methods = [ConfiguredMethod(*pair, settings) for pair in pairs if pair[0] not in settings.protected]
    attempt_all(lambda method: cache.checked(method.key, method.validate), methods)

    def read(name: str) -> Dataset:
        outside = [method for method, dataset in pairs if dataset == name and method in settings.protected]
        dataset = read_dataset(name, settings, cache, outside)
        require_support(dataset, [method.name for method in methods if method.dataset == name], settings)
        return dataset

    datasets = dict(zip(names, attempt_all(read, names), strict=True))
    if not any(dataset.subjects for dataset in datasets.values()):
        raise InputError("This shard has no subject. Use no more shards than there are subjects.")
    metrics, not_measured = find_measurable(settings, names, cache)
    notes, purifiers = notes_on_faces(datasets, metrics, cache), find_purifiers(settings, adversaries, cache)

    def identified(model: ModelSettings, methods: list[ConfiguredMethod], used_by: list[str]) -> tuple[Checkpoint, str]:
        checkpoint = locate(model)
        content = key_of([cache.file_hash(file) for file in checkpoint.files])
        asked = [[method.key for method in methods], list(map(settings.recipe, used_by)), settings.shared, device]
        prompts = [(settings.dataset[name].prompts, settings.dataset[name].identifier) for name in names]
        trial = partial(_try_model, checkpoint, methods, used_by, names, settings, device)
        prediction = cache.checked([content, checkpoint.prediction, asked, prompts], trial)
        return checkpoint.model_copy(update={"prediction": prediction}), content

    checkpoint, model_hash = identified(settings.model, methods, [a for a in adversaries if a not in own_models])
    victims = {name: identified(model, [], [name]) for name, model in own_models.items()}
    plan = Plan(
        settings=_with_findings(settings, datasets, victims),
        cells=[],
        store=store,
        datasets=datasets,
        checkpoint=checkpoint,
        model_hash=model_hash,
        device=device,
        victims={name: victim for name, (victim, _) in victims.items()},
        purifiers=purifiers,
        metrics=metrics,
        not_measured=not_measured,
        notes=notes,
    )
    # Loading also refuses the records of a newer version, which this run would overwrite.
    _require_disjoint_splits(all_records(store), datasets)
    return plan.model_copy(update={"cells": list(map(plan.placed, cells))})


def resolve_device(settings: Settings) -> tuple[str, Settings]:
    """The device, and the settings fitted to it."""
    if settings.device == "cpu" and not settings.low_memory:
        return "cpu", settings
    from cloakbench.diffusion.device import choose_device, fit_to_device

    device = choose_device(settings.device)
    return device, fit_to_device(settings, device)


def _try_model(
    checkpoint: Checkpoint,
    methods: list[ConfiguredMethod],
    adversaries: list[str],
    datasets: list[str],
    settings: Settings,
    device: str,
) -> str:
    """Load the model, see that it can do what the settings ask, and return what it predicts."""
    from cloakbench.diffusion.load import load_model

    model = load_model(checkpoint)
    for method in methods:
        model.tokenize([settings.dataset[method.dataset].instance_prompt])  # for the probes
        check_method(method, model, device)
    for name in adversaries:
        check_adversary(name, datasets, settings, model, device)
    return model.sampler.config.prediction_type


def _with_findings(
    settings: Settings, datasets: dict[str, Dataset], victims: dict[str, tuple[Checkpoint, str]]
) -> Settings:
    """Folders and models count by their content, so that records of other content are not taken for this run's."""
    methods, adversaries = dict(settings.method), dict(settings.adversary)
    for name in settings.protected:
        methods[name] = {OUTSIDE: {key: data.outside[name] for key, data in datasets.items() if name in data.outside}}
    for name, (checkpoint, content) in victims.items():
        victim = checkpoint.model_dump(include={"name", "revision", "prediction"}) | {"hash": content}
        adversaries[name] = adversaries[name].model_copy(update={"victim": victim})
    return settings.model_copy(update={"method": methods, "adversary": adversaries})


def _require_disjoint_splits(records: list[Record], datasets: dict[str, Dataset]) -> None:
    splits = {(bool(record.cohort.dev_from), record.images.get("reference")) for record in records}
    for name, dataset in datasets.items():
        is_dev = bool(dataset.cohort.dev_from)
        for subject in (subject for subject in dataset.subjects if (not is_dev, subject.references) in splits):
            use, fix = ("reported", "Raise dev_from") if is_dev else ("used for development", "Lower --subjects")
            raise InputError(f"{subject.name} of {name} was {use} in this store. {fix}, or use another --store.")
