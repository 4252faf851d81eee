"""Everything that can be found wrong before the expensive work starts."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from cloakbench.catalog import METRICS, Cell
from cloakbench.config.schema import Settings
from cloakbench.data.drawn import DRAWN, DRAWN_SUBJECTS, draw_subject
from cloakbench.data.folders import read_subject, subject_folders
from cloakbench.diffusion.checkpoint import Checkpoint, check_source, locate
from cloakbench.errors import InputError, attempt_all, first_line
from cloakbench.metrics.weights import find_weights
from cloakbench.stages.plan import Dataset, Plan, Subject
from cloakbench.stages.surrogate import method_settings
from cloakbench.store.cache import Cache, Entry
from cloakbench.store.code import check_code
from cloakbench.store.files import key_of
from cloakbench.store.records import Cohort


def preflight(settings: Settings, cells: list[Cell], store: Path) -> Plan:
    """The cheap checks come first. Those that load a network are remembered, so a stored run loads none."""
    cache = Cache(store)
    names = sorted({cell.dataset for cell in cells})
    steps: list[Callable[[], Any]] = [partial(_read_dataset, name, settings, cache) for name in names]
    steps.append(partial(check_source, settings.model))
    *read, _ = attempt_all(lambda step: step(), steps)
    datasets = dict(zip(names, read, strict=True))
    device = resolve_device(settings)
    for method in sorted({cell.method for cell in cells}):
        _remembered(cache, [method, settings.method[method]], partial(_try_method, method, settings))

    if settings.weights and not settings.weights.is_dir():
        raise InputError(f"The weights folder {settings.weights} does not exist. Check the setting weights.")
    metrics, not_measured = {}, {}
    for metric in settings.active_metrics:
        try:
            metrics[metric] = _usable_weights(metric, settings, cache)
        except InputError as error:
            not_measured[metric] = str(error)
    if not_measured and not settings.skip_unavailable_metrics:
        lines = [f"Cannot measure {metric}. {reason}" for metric, reason in not_measured.items()]
        raise InputError("\n".join([*lines, *([f"Or go without: --metrics {','.join(metrics)}"] if metrics else [])]))

    checkpoint = locate(settings.model)
    model_hash = key_of([cache.file_hash(file) for file in checkpoint.files])
    prompts = [prompt for name in names for prompt in settings.dataset[name].prompts.values()]
    inputs = [model_hash, checkpoint.prediction, device, prompts, settings.shared]
    prediction = _remembered(cache, inputs, partial(_try_model, checkpoint, prompts, settings, device))
    return Plan(
        settings=settings,
        store=store,
        datasets=datasets,
        checkpoint=checkpoint.model_copy(update={"prediction": prediction}),
        model_hash=model_hash,
        device=device,
        metrics=metrics,
        not_measured=not_measured,
    )


def resolve_device(settings: Settings) -> str:
    if settings.device == "cpu":
        return "cpu"
    from cloakbench.diffusion.device import choose_device

    return choose_device(settings.device)


def _read_dataset(name: str, settings: Settings, cache: Cache) -> Dataset:
    root = settings.dataset[name].folder
    if root is None and name not in DRAWN:
        raise InputError(f"Dataset {name} needs its folder: add --data {name}=DIR, or try --dataset faces.")
    folders = subject_folders(root) if root else []
    available = len(folders) if root else DRAWN_SUBJECTS
    if available < settings.subjects and not settings.allow_fewer_subjects:
        raise InputError(f"Dataset {name} has {available} subjects, not {settings.subjects}. Lower --subjects.")

    def read(index: int) -> Subject:
        images = read_subject(folders[index], settings.size) if root else draw_subject(name, index, settings.size)
        originals, references = cache.put(images.protect), cache.put(images.reference)
        return Subject(dataset=name, name=images.name, originals=originals, references=references)

    subjects = attempt_all(read, range(min(available, settings.subjects)))
    names, prompts = [subject.name for subject in subjects], settings.dataset[name].prompts
    if len(set(names)) < len(names):
        raise InputError(f"Two subjects in {root} have the same name but for its Unicode form. Rename one.")
    key = key_of(prompts, [subject.model_dump() for subject in subjects])
    cohort = Cohort(key=key, subjects=names, prompts=prompts, drawn=root is None)
    return Dataset(subjects=subjects, cohort=cohort, available=available)


def _usable_weights(metric: str, settings: Settings, cache: Cache) -> list[Path]:
    if settings.size < METRICS[metric].min_size:
        raise InputError(f"It needs images of at least {METRICS[metric].min_size} px. Raise the setting size.")
    files = find_weights(metric, settings.weights)
    _remembered(cache, [metric, [cache.file_hash(file) for file in files]], partial(_try_metric, metric, files))
    return files


def _remembered(cache: Cache, inputs: list[Any], check: Callable[[], object]) -> Any:
    return cache.once("check", [*inputs, check_code()], lambda: Entry(value=check())).value


def _try_method(method: str, settings: Settings) -> None:
    method_settings(method, settings)


def _try_metric(metric: str, files: list[Path]) -> None:
    from cloakbench.metrics.build import verify

    verify(metric, files)


def _try_model(checkpoint: Checkpoint, prompts: list[str], settings: Settings, device: str) -> str:
    """Load the model, see that it can do what the settings ask, and return what it predicts."""
    from cloakbench.diffusion.load import load_model
    from cloakbench.personalize.dreambooth import make_accelerator

    model = load_model(checkpoint)
    model.tokenize(prompts)
    for key, steps in (("sample.steps", settings.sample.steps), ("train.class_steps", settings.train.class_steps)):
        if steps >= model.timesteps:
            raise InputError(f"Setting {key} = {steps}: it must be below the model's {model.timesteps} timesteps.")
    try:
        make_accelerator(device.partition(":")[0], settings.precision)
    except ValueError as error:
        raise InputError(f"{first_line(error)}. Use --set precision=fp32.") from None
    return model.sampler.config.prediction_type
