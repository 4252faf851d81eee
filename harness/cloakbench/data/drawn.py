"""The datasets that the project draws, so that a run needs no download."""

from collections.abc import Callable
from random import Random

import numpy as np

from cloakbench.data.faces import Person
from cloakbench.data.paintings import Artist
from cloakbench.data.subject import PER_ROLE, SubjectImages, split_roles

DRAWN: dict[str, tuple[str, Callable[[Random], Person | Artist]]] = {
    "faces": ("person", Person),
    "paintings": ("artist", Artist),
}
DRAWN_SUBJECTS = 100


def draw_subject(dataset: str, index: int, size: int, pool: int = PER_ROLE) -> SubjectImages:
    """The same subject under every run seed, as a folder's would be. A larger pool only adds pictures."""
    noun, make = DRAWN[dataset]
    rng = Random(f"benchmark/{dataset}/{index}")
    subject = make(rng)
    pictures = [subject.picture(rng, size) for _ in range(2 * PER_ROLE + pool)]
    protect, reference, support = map(np.array, split_roles(pictures))
    return SubjectImages(f"{noun}{index:02d}", protect, reference, support)
