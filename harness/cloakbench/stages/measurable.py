"""Which of a run's metrics can be measured, found out before it starts."""

from functools import cache, partial
from pathlib import Path
from typing import Any

from cloakbench.catalog import METRICS
from cloakbench.config.schema import Settings
from cloakbench.data.subject import PER_ROLE
from cloakbench.errors import InputError
from cloakbench.metrics.weights import find_weights
from cloakbench.stages.plan import Dataset
from cloakbench.store.cache import Cache


def find_measurable(
    settings: Settings, datasets: list[str], store: Cache
) -> tuple[dict[str, list[Path]], dict[str, str]]:
    """The metrics that can be measured, with their weights, and the others, with the reason."""
    check_weights_folder(settings)
    metrics, not_measured = {}, {}
    for metric in wanted_metrics(settings, datasets):
        try:
            _check_settings(metric, settings)
            files = find_weights(metric, settings.weights)
            if METRICS[metric].kind != "probe":
                store.checked([metric, [store.file_hash(f) for f in files]], partial(_try_metric, metric, files))
            metrics[metric] = files
        except InputError as error:
            not_measured[metric] = str(error)
    if not_measured and not settings.skip_unavailable_metrics:
        lines = [f"Cannot measure {metric}. {reason}" for metric, reason in not_measured.items()]
        raise InputError("\n".join([*lines, *([f"Or go without: --metrics {','.join(metrics)}"] if metrics else [])]))
    return metrics, not_measured


def wanted_metrics(settings: Settings, datasets: list[str]) -> list[str]:
    return [name for name in METRICS if any(name in settings.metrics_of(dataset) for dataset in datasets)]


def check_weights_folder(settings: Settings) -> None:
    if settings.weights and not settings.weights.is_dir():
        raise InputError(f"The weights folder {settings.weights} does not exist. Check the setting weights.")


def notes_on_faces(datasets: dict[str, Dataset], metrics: dict[str, list[Path]], store: Cache) -> dict[str, str]:
    """face_sim has nothing to compare with in a reference without a face. Says so, by the references' digest."""
    if "face_sim" not in metrics:
        return {}
    detector = metrics["face_sim"][0]

    @cache
    def fail_rate() -> Any:
        from cloakbench.metrics.build import build

        return build("face_fail_rate", [detector])

    def faceless(digest: str) -> int:
        return round(PER_ROLE * fail_rate()(store.get(digest), None))

    notes, hopeless = {}, []
    for subject in (subject for dataset in datasets.values() if dataset.cohort.faces for subject in dataset.subjects):
        count = store.checked([store.file_hash(detector), subject.references], partial(faceless, subject.references))
        if count == PER_ROLE:
            hopeless.append(f"{subject.dataset}/{subject.name}")
        elif count:
            notes[subject.references] = (
                f"face_sim leaves out {count} of {PER_ROLE} references, in which no face is found"
            )
    if hopeless:
        others = ",".join(metric for metric in metrics if metric != "face_sim")
        raise InputError(
            f"Cannot measure face_sim: no face is found in any reference image of {', '.join(hopeless)}. Give them "
            f"other images, or if the dataset is not of faces, set dataset.NAME.faces=false."
            + (f" Or go without: --metrics {others}" if others else "")
        )
    return notes


def _check_settings(metric: str, settings: Settings) -> None:
    if settings.size < METRICS[metric].min_size:
        raise InputError(f"It needs images of at least {METRICS[metric].min_size} px. Raise the setting size.")
    if METRICS[metric].frechet and settings.sample.images < 2:
        raise InputError("It needs at least 2 generated images. Raise the setting sample.images.")


def _try_metric(metric: str, files: list[Path]) -> None:
    from cloakbench.metrics.build import verify

    verify(metric, files)
