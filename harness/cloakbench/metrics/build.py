"""Building a metric by name, and proving that its weights are the real ones."""

from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from cloakbench.catalog import METRICS
from cloakbench.data.images import Pixels
from cloakbench.errors import InputError, first_line
from cloakbench.metrics.measure import Measure
from cloakbench.metrics.weights import WEIGHTS, advice

# Well above float noise, and well below what any other weights come to.
TOLERANCE = 5e-4


def build(metric: str, files: list[Path], **settings: Any) -> Measure:
    return getattr(import_module(f"cloakbench.{METRICS[metric].module}"), metric)(*files, **settings)


def probe() -> tuple[Pixels, Pixels]:
    """Two fixed pictures, made with integers so that they are the same everywhere."""
    y, x, channel = np.indices((64, 64, 3))
    ramps = 2 * x + y * channel
    return ((ramps + (x * y // 32 + channel) % 2 * 48) % 256).astype(np.uint8)[None], ramps.astype(np.uint8)[None]


def verify(metric: str, files: list[Path]) -> None:
    """See that the metric works. A file of the right name may hold anything, and would give plausible numbers."""
    try:
        answer = build(metric, files)(*probe())
    except ImportError as error:
        raise InputError(f"Its library does not import: {first_line(error)}. See the README's requirements.") from error
    except Exception as error:  # a damaged file can raise nearly anything
        if not files:
            raise
        problem = f"{files[-1].name} cannot be loaded ({type(error).__name__})"
        raise InputError(f"{problem}; delete it. {advice(metric)}") from error
    if files and not abs(answer - WEIGHTS[metric].known_answer) < TOLERANCE:
        raise InputError(f"{files[-1].name} does not hold the published weights; delete it. {advice(metric)}")
