"""Everything that can be found wrong before the expensive work starts."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cloakbench.catalog import Cell
from cloakbench.config.schema import Precision, Settings, TrainSettings
from cloakbench.diffusion.checkpoint import Checkpoint, check_source, locate
from cloakbench.errors import InputError, attempt_all, first_line
from cloakbench.stages.datasets import check_folder, read_dataset, require_support
from cloakbench.stages.measurable import find_measurable, notes_on_faces
from cloakbench.stages.method import ConfiguredMethod
from cloakbench.stages.plan import Dataset, Plan
from cloakbench.store.cache import Cache
from cloakbench.store.files import key_of
from cloakbench.store.records import Records

if TYPE_CHECKING:
    from cloakbench.diffusion.model import Model


def preflight(settings: Settings, cells: list[Cell], store: Path) -> Plan:
    """The cheap checks come first. Those that load a network are remembered, so a stored run loads none."""
    cache = Cache(store)
    names = sorted({cell.dataset for cell in cells})
    quick: list[Callable[[], Any]] = [partial(check_folder, name, settings) for name in names]
    quick += [partial(check_source, settings.model), partial(resolve_device, settings)]
    *_, (device, settings) = attempt_all(lambda step: step(), quick)
    methods = [ConfiguredMethod(*pair, settings) for pair in sorted({(cell.method, cell.dataset) for cell in cells})]
    attempt_all(lambda method: cache.checked([method.name, method.table], method.validate), methods)

    def read(name: str) -> Dataset:
        dataset = read_dataset(name, settings, cache)
        require_support(dataset, [method.name for method in methods if method.dataset == name], settings)
        return dataset

    datasets = dict(zip(names, attempt_all(read, names), strict=True))
    if not any(dataset.subjects for dataset in datasets.values()):
        raise InputError("This shard has no subject. Use no more shards than there are subjects.")
    metrics, not_measured = find_measurable(settings, names, cache)
    notes = notes_on_faces(datasets, metrics, cache)

    checkpoint = locate(settings.model)
    model_hash = key_of([cache.file_hash(file) for file in checkpoint.files])
    inputs = [model_hash, checkpoint.prediction, device, settings.shared, [settings.dataset[n].prompts for n in names]]
    inputs += [[method.table for method in methods], settings.until]
    prediction = cache.checked(inputs, partial(_try_model, checkpoint, methods, settings, device))
    plan = Plan(
        settings=settings,
        cells=cells,
        store=store,
        datasets=datasets,
        checkpoint=checkpoint.model_copy(update={"prediction": prediction}),
        model_hash=model_hash,
        device=device,
        metrics=metrics,
        not_measured=not_measured,
        notes=notes,
    )
    Records(store, plan.setup).load()  # it refuses those of a newer version, which this run would overwrite
    return plan


def resolve_device(settings: Settings) -> tuple[str, Settings]:
    """The device, and the settings fitted to it."""
    if settings.device == "cpu" and not settings.low_memory:
        return "cpu", settings
    from cloakbench.diffusion.device import choose_device, fit_to_device

    device = choose_device(settings.device)
    return device, fit_to_device(settings, device)


def check_method(method: ConfiguredMethod, model: "Model", device: str) -> None:
    model.tokenize(list(method.prompts.values()))
    if method.trains:
        train = method.settings.train
        _check_training(f"method.{method.name}.", train, train.precision, model.timesteps, device)


def _check_training(prefix: str, train: TrainSettings, precision: Precision, timesteps: int, device: str) -> None:
    """See that this machine can fine-tune with these settings."""
    import torch

    from cloakbench.personalize.optimizer import make_accelerator, make_adamw

    _check_sampling_steps(f"{prefix}train.class_steps", train.class_steps, timesteps)
    try:
        make_accelerator(device.partition(":")[0], precision)
    except ValueError as error:
        key = f"{prefix}train.precision" if prefix else "precision"
        raise InputError(f"{first_line(error)}. Use --set {key}=fp32.") from None
    if train.optimizer != "adamw":
        unet, text = (torch.zeros(4096, device=device, requires_grad=True) for _ in range(2))
        (unet + text).sum().backward()
        try:
            make_adamw([unet], [text], train).step()
        except Exception as error:  # bitsandbytes has no one error for a device or build that it does not support
            problem = f"bitsandbytes' 8-bit AdamW does not work on {device} here: {first_line(error)}"
            raise InputError(f"{problem}. Use --set {prefix}train.optimizer=adamw.") from None


def _try_model(checkpoint: Checkpoint, methods: list[ConfiguredMethod], settings: Settings, device: str) -> str:
    """Load the model, see that it can do what the settings ask, and return what it predicts."""
    from cloakbench.diffusion.load import load_model

    model = load_model(checkpoint)
    for method in methods:
        prompts = settings.dataset[method.dataset]
        model.tokenize([prompts.instance_prompt, prompts.class_prompt])
        check_method(method, model, device)
    if settings.until != "protect":
        _check_sampling_steps("sample.steps", settings.sample.steps, model.timesteps)
        _check_training("", settings.train, settings.precision, model.timesteps, device)
    return model.sampler.config.prediction_type


def _check_sampling_steps(key: str, steps: int, timesteps: int) -> None:
    if steps >= timesteps:
        raise InputError(f"Setting {key} = {steps}: it must be below the model's {timesteps} timesteps.")
