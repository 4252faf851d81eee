"""The datasets that the project draws, so that a run needs no download."""

from collections.abc import Callable
from random import Random

import numpy as np

from cloakbench.data.faces import Person
from cloakbench.data.paintings import Artist
from cloakbench.data.subject import PER_ROLE, ROLES, SubjectImages

DRAWN: dict[str, tuple[str, Callable[[Random], Person | Artist]]] = {
    "faces": ("person", Person),
    "paintings": ("artist", Artist),
}
DRAWN_SUBJECTS = 100


def draw_subject(dataset: str, index: int, size: int) -> SubjectImages:
    """The same subject under every run seed, as a folder's would be."""
    noun, make = DRAWN[dataset]
    rng = Random(f"benchmark/{dataset}/{index}")
    subject = make(rng)
    pictures = np.array([subject.picture(rng, size) for _ in range(len(ROLES) * PER_ROLE)])
    return SubjectImages(f"{noun}{index:02d}", *np.split(pictures, len(ROLES)))
