"""Finding the images that another program has protected, and preparing them exactly as their originals were."""

from pathlib import Path

import numpy as np
from PIL import Image
from pydantic import BaseModel

from cloakbench.data.folders import entries, files_under, is_image, name_of, stem_of, subject_folders
from cloakbench.data.images import Pixels, fitted, largest_change, read_image
from cloakbench.errors import InputError, attempt_all

# Between 8 × 8 thumbnails, where a perturbation averages out and another crop or picture does not.
NEAR_LEVELS = 8
LEAST_CORRELATION, LEAST_IF_CROPPED = 0.7, 0.9  # a file that comes cropped may be cropped a little differently


class Change(BaseModel, frozen=True):
    """Of one image."""

    largest: int  # in levels, in the file or after our resizing
    side: int  # of its central square, before that resizing
    kept: float  # the share of its root-mean-square change that the resizing left


def subject_folder(root: Path, dataset: str, subject: str, *, alone: bool) -> Path:
    """`root` may be the `--out` of `cloakbench protect` or `export`, and may have a folder for each dataset."""
    folder = root
    for name in ("protected", dataset):
        folder = next((path for path in entries(folder) if path.is_dir() and name_of(path) == name), folder)
    found = {name_of(path): path for path in subject_folders(folder)}
    if subject in found or (alone and len(found) == 1):
        return found.get(subject) or found.popitem()[1]
    raise InputError(
        f"{folder} has no folder for the subject {subject} of {dataset}. Add it, or use --dataset and --subjects."
    )


def read_protected(
    folder: Path, originals: Pixels, sources: list[Path], others: list[Path] | None
) -> tuple[Pixels, list[Change]]:
    """`sources` are the originals' files, and `others` the subject's remaining ones, if all are known.

    A drawn subject has no files: its sources are bare names.
    """
    files = [file for file in files_under(folder) if is_image(file)]
    known = set(map(stem_of, sources + (others or [])))
    strays = [] if others is None else [file for file in files if stem_of(file) not in known]

    def read(item: int | Path) -> tuple[Pixels, Change]:
        if isinstance(item, Path):
            raise InputError(f"{item} matches no original of its subject. Give it its original's name, or remove it.")
        return _read(_match(sources[item], files, folder), originals[item], sources[item])

    results = attempt_all(read, [*range(len(sources)), *strays])
    return np.stack([pixels for pixels, _ in results]), [change for _, change in results]


def _match(source: Path, files: list[Path], folder: Path) -> Path:
    same = [file for file in files if stem_of(file) == stem_of(source)]
    same = [file for file in same if file.parent.name == source.parent.name] or same
    if not same:
        raise InputError(f"{folder} has no image named {stem_of(source)}, with any extension. Protect {source} too.")
    if len(same) > 1:
        raise InputError(f"{same[0]} and {same[1]} both match {source}. Remove one.")
    return same[0]


def _read(file: Path, original: Pixels, source: Path) -> tuple[Pixels, Change]:
    image, size = read_image(file), len(original)
    whole = read_image(source) if source.is_absolute() else Image.fromarray(original)
    if image.size not in (whole.size, (size, size)):
        raise InputError(
            f"{file} is {image.width}×{image.height} px, but its original {source} is {whole.width}×{whole.height}. "
            f"Keep that size, or protect the {size}×{size} crops that `cloakbench export` writes."
        )
    pixels, side = fitted(image, size), min(image.size)
    if not _is_alike(pixels, original, LEAST_CORRELATION if image.size == whole.size else LEAST_IF_CROPPED):
        raise InputError(f"{file} is not the picture {source}, or is cropped or turned differently. Replace it.")
    given, clean = (fitted(image, side), fitted(whole, side)) if image.size == whole.size else (pixels, original)
    largest = max(largest_change(given, clean), largest_change(pixels, original))
    return pixels, Change(largest=largest, side=side, kept=_rms(pixels, original) / (_rms(given, clean) or 1))


def _is_alike(one: Pixels, other: Pixels, correlation: float) -> bool:
    a, b = (np.asarray(Image.fromarray(p).resize((8, 8), Image.Resampling.BOX), dtype=float) for p in (one, other))
    if np.abs(a - b).mean() <= NEAR_LEVELS:
        return True
    a, b = (values - values.mean(axis=(0, 1)) for values in (a, b))
    return bool((a * b).sum() > correlation * np.linalg.norm(a) * np.linalg.norm(b))


def _rms(a: Pixels, b: Pixels) -> float:
    return float(np.sqrt(np.square(a.astype(np.float32) - b).mean()))
