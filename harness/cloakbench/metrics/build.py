"""Building a metric by name, and proving that its weights are the real ones."""

from collections.abc import Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import skimage.data

from cloakbench.catalog import METRICS
from cloakbench.data.checksum import sha256_of
from cloakbench.data.images import Pixels
from cloakbench.errors import BrokenRun, InputError
from cloakbench.metrics.measure import Measure
from cloakbench.metrics.weights import WeightFile, advice, weights_of


def build(metric: str, files: Sequence[object], **settings: Any) -> Measure:
    """`files` are the metric's weights, or for a probe the model."""
    if own := METRICS[metric].own:
        return partial(_own_score, metric, own.definition)
    measure = getattr(import_module(f"cloakbench.metrics.{METRICS[metric].module}"), metric)(*files, **settings)

    def checked(images: Pixels, against: Pixels) -> float:
        if min(images.shape[1:3]) < METRICS[metric].min_size:
            raise InputError(f"{metric} needs images of at least {METRICS[metric].min_size} px.")
        return float(measure(images, against))

    return checked


def _own_score(metric: str, measure: Measure, images: Pixels, against: Pixels) -> float:
    value = measure(images.copy(), against.copy())
    try:
        return float(value)
    except (TypeError, ValueError, RuntimeError):
        raise BrokenRun(f"metric {metric} returned {type(value).__name__}, not one number") from None


def probe(photograph: bool) -> tuple[Pixels, Pixels]:
    """Two fixed pictures, from a PNG file or made with integers, so that they are the same everywhere."""
    if photograph:
        return (skimage.data.chelsea()[None],) * 2
    y, x, channel = np.indices((64, 64, 3))
    ramps = 2 * x + y * channel
    return ((ramps + (x * y // 32 + channel) % 2 * 48) % 256).astype(np.uint8)[None], ramps.astype(np.uint8)[None]


def verify(metric: str, files: list[Path]) -> None:
    """See that the metric builds. A file of the right name may hold anything, and would give plausible numbers."""
    weights = weights_of(metric)
    for weight, file in zip(weights, files, strict=True):
        if weight.sha256 and not weight.known_answer and not sha256_of(file).startswith(weight.sha256):
            raise _not_real(weight)
    try:
        build(metric, files)
        known = {weight: weight.known_answer for weight in weights if weight.known_answer}
        errors = {w: abs(build(k.metric, files)(*probe(k.photograph)) - k.value) for w, k in known.items()}
    except ImportError as error:
        # Not the error's own text: this one gets published, and that may hold a path.
        problem = f"Its library does not import ({error.name or type(error).__name__})"
        raise InputError(f"{problem}. See the README's requirements.") from error
    except Exception as error:  # a damaged file can raise nearly anything
        if not files:
            raise
        problem = f"{files[-1].name} cannot be loaded ({type(error).__name__})"
        raise InputError(f"{problem}; delete it. {advice(weights)}") from error
    for weight, answer in known.items():
        if not errors[weight] < answer.tolerance:
            raise _not_real(weight)


def _not_real(weight: WeightFile) -> InputError:
    return InputError(f"{weight.name} does not hold the published weights; delete it. {advice([weight])}")
