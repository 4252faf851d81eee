"""What a purifier is given besides the pictures, and the checks on its settings and its result."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_type_hints

import numpy as np
from pydantic import create_model

from cloakbench.config.schema import Section
from cloakbench.data.images import Pixels
from cloakbench.diffusion.draws import Draws
from cloakbench.diffusion.model import Model
from cloakbench.errors import BrokenRun


@dataclass(frozen=True)
class Job:
    draws: Draws  # one row per picture; the same for every method
    model: Model  # the adversary's own, frozen and shared
    micro_batch: int = 1
    weights: list[Path] = field(default_factory=list)
    on_step: Callable[[int, int], None] = lambda done, total: None


def checked_settings(purify: Callable[..., Pixels], table: dict[str, Any]) -> dict[str, Any]:
    """By the function's annotations."""
    hints = get_type_hints(purify, include_extras=True)
    fields: dict[str, Any] = {key: (hints.get(key, Any), ...) for key in table}
    return dict(create_model("Settings", __base__=Section, **fields).model_validate(table))


def run(name: str, purify: Callable[..., Pixels], images: Pixels, job: Job, table: dict[str, Any]) -> Pixels:
    with job.draws.as_global("global"):
        purified = purify(images.copy(), job, **checked_settings(purify, table))
    if not (isinstance(purified, np.ndarray) and (purified.dtype, purified.shape) == (images.dtype, images.shape)):
        got = f"{getattr(purified, 'dtype', type(purified).__name__)} {tuple(getattr(purified, 'shape', ()))}"
        raise BrokenRun(f"purifier {name} returned {got}, not a NumPy array of uint8 {images.shape}")
    return purified
