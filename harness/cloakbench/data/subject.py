"""A subject's images by role: which files they are, and their pixels."""

from dataclasses import dataclass, field
from itertools import combinations, product
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image

from cloakbench.data.images import Pixels, check_image, fitted, load_image
from cloakbench.errors import InputError, attempt_all

Item = TypeVar("Item")

PER_ROLE = 4
ROLES = ("protect", "reference", "support")

THUMBNAIL = 32
# How far saving again moves a thumbnail: in levels on average and at most, and as a share of its own detail.
RESAVED_MEAN, RESAVED_MOST, RESAVED_SHARE = 1.5, 16, 0.25


@dataclass(frozen=True)
class SubjectFiles:
    name: str
    protect: list[Path]  # or a pool to select them from
    reference: list[Path]
    support: list[Path]  # none, if there are too few
    unused: list[Path] = field(default_factory=list)

    @property
    def everything(self) -> list[Path]:
        return [*self.protect, *self.reference, *self.support, *self.unused]


@dataclass(frozen=True)
class SubjectImages:
    name: str
    protect: Pixels
    reference: Pixels
    support: Pixels | None
    files: SubjectFiles | None = None  # unless it is drawn


def split_roles(items: list[Item]) -> tuple[list[Item], list[Item], list[Item]]:
    """Four of each role in turn. Any more join the images to protect, so that a pool leaves the other roles alone."""
    return items[:PER_ROLE] + items[3 * PER_ROLE :], items[PER_ROLE : 2 * PER_ROLE], items[2 * PER_ROLE : 3 * PER_ROLE]


def read_subject(files: SubjectFiles, size: int) -> SubjectImages:
    roles = [files.protect, files.reference, files.support]
    used = [file for role in roles for file in role]
    read = attempt_all(lambda file: load_image(file, size) if file in used else check_image(file), used + files.unused)
    images = {file: image for file, image in zip(used, read, strict=False) if image is not None}
    thumbnails = {file: fitted(Image.fromarray(image), THUMBNAIL) for file, image in images.items()}
    for one, other in combinations(roles, 2):
        for a, b in product(one, other):
            if _is_copy(thumbnails[a], thumbnails[b]):
                raise InputError(
                    f"{a} and {b} are the same picture, but the images to protect, the references and the support "
                    "images must differ. Replace one of them."
                )
    protect, reference, support = (np.array([images[file] for file in role]) for role in roles)
    return SubjectImages(files.name, protect, reference, support if files.support else None, files)


def _is_copy(a: Pixels, b: Pixels) -> bool:
    """Also in another format or size. Two faint sketches differ by few levels too, but by as much as their detail."""
    values = a.astype(np.int16)
    change = np.abs(values - b)
    detail = max(np.abs(np.diff(values, axis=axis)).mean() for axis in (0, 1))
    return bool(change.mean() <= min(RESAVED_MEAN, RESAVED_SHARE * detail) and change.max() <= RESAVED_MOST)
