"""VGGFace2 and WikiArt as they unpack, and a seeded choice of subjects from them."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np

from cloakbench.data.folders import WRAPPER_DEPTH, entries, images_in, name_of
from cloakbench.data.images import Pixels, load_image, shorter_side
from cloakbench.data.subject import PER_ROLE, THUMBNAIL, SubjectFiles, split_roles
from cloakbench.errors import InputError

STYLES = (
    "abstract_expressionism action_painting analytical_cubism art_nouveau art_nouveau_modern baroque "
    "color_field_painting contemporary_realism cubism early_renaissance expressionism fauvism high_renaissance "
    "impressionism mannerism_late_renaissance minimalism naive_art_primitivism new_realism northern_renaissance "
    "pointillism pop_art post_impressionism realism rococo romanticism symbolism synthetic_cubism ukiyo_e"
)
# The names of a layout's folders, and of the images in them.
PATTERNS = {
    "vggface2": (r"n\d{6}", r"\d{4}_\d{2}\.\w+"),
    "wikiart": ("(?i)" + STYLES.replace(" ", "|").replace("_", "[-_ ]"), r"[^_A-Z]+_.+"),
}
# Archives and mirrors put a few folders around these, such as vggface2_test/test.
MOST_WRAPPERS = 12

# A copy with reduced images would otherwise be searched to its end.
MOST_MISSES_IN_A_ROW, MOST_FILES_BEFORE_A_LARGE_ONE = 500, 20_000
SAME_PICTURE_LEVELS = 2


@dataclass(frozen=True)
class RawDataset:
    layout: str
    folders: dict[str, Path]  # identities or styles, by name


def find_raw(root: Path, layout: str) -> RawDataset | None:
    """None for a folder of subjects that the user has prepared."""
    for kind, (folder_name, file_name) in PATTERNS.items():
        if layout not in ("auto", kind):
            continue
        folders: dict[str, Path] = {}
        found = list(_folders_named(folder_name, root, WRAPPER_DEPTH))
        if any(re.fullmatch(file_name, file.name) for folder in found[:3] for file in images_in(folder)):
            for folder in found:
                if (other := folders.setdefault(name_of(folder), folder)) != folder:
                    raise InputError(f"Both {other} and {folder} exist. Give --data a folder that holds only one.")
            return RawDataset(kind, folders)
    if layout in PATTERNS:
        raise InputError(f"{root} does not hold {layout} as it unpacks. Check the folder, or the setting layout.")
    return None


def draw_subjects(raw: RawDataset, count: int, size: int, seed: int, pool: int) -> list[SubjectFiles]:
    """Up to `count` subjects with enough different images of at least `size` px. Fewer are the first of more.

    Subjects and files are tried in the order of a hash of their names, which is the same on every system.
    """
    chosen: list[SubjectFiles] = []
    needed = pool + 2 * PER_ROLE
    search, misses = _Search(size, needed), 0
    for name, files in _candidates(raw, seed):
        if len(files) < needed:
            continue
        if good := search.pick(sorted(files, key=lambda file: _rank(seed, f"{name_of(file.parent)}/{name_of(file)}"))):
            chosen.append(SubjectFiles(name, *split_roles(good)))
        misses = 0 if good else misses + 1
        if len(chosen) == count:
            return chosen
        if misses == MOST_MISSES_IN_A_ROW or (search.opened > MOST_FILES_BEFORE_A_LARGE_ONE and not search.large):
            break
    else:
        if chosen:
            return chosen
    raise InputError(
        f"Found {len(chosen)} of {count} subjects with {needed} different images of at least {size} px, after looking "
        f"at {search.opened} files of this {raw.layout}. Use a copy with the images at their full size"
        + (f", or --subjects {len(chosen)}" if chosen else "")
        + ". If you chose these images yourself, add --set dataset.NAME.layout=subjects."
    )


@dataclass
class _Search:
    size: int
    needed: int
    opened: int = 0
    large: int = 0

    def pick(self, files: list[Path]) -> list[Path]:
        """The first files that are large enough, readable and different, or none if there are too few."""
        large = filter(self._is_large, files)
        # Headers are quick to read, so nothing is decoded unless enough images are large.
        queue = list(islice(large, self.needed))
        if len(queue) < self.needed:
            return []
        kept: dict[Path, Pixels] = {}
        for file in chain(queue, large):
            with suppress(InputError):
                thumbnail = load_image(file, THUMBNAIL)
                if not any(_same_picture(thumbnail, other) for other in kept.values()):
                    kept[file] = thumbnail
            if len(kept) == self.needed:
                return list(kept)
        return []

    def _is_large(self, file: Path) -> bool:
        self.opened += 1
        try:
            large = shorter_side(file) >= self.size
        except InputError:  # both datasets have a few damaged files
            return False
        self.large += large
        return large


def _same_picture(a: Pixels, b: Pixels) -> bool:
    """Also when it was saved again or at another size, as happens in both datasets."""
    return bool(np.abs(a.astype(np.int16) - b).mean() < SAME_PICTURE_LEVELS)


def _candidates(raw: RawDataset, seed: int) -> Iterator[tuple[str, list[Path]]]:
    """Subjects and their files, in the seed's order. An identity's folder is listed only when its turn comes."""
    if raw.layout == "vggface2":
        for name in sorted(raw.folders, key=lambda name: _rank(seed, name)):
            yield name, images_in(raw.folders[name])
        return
    works: dict[str, dict[str, Path]] = defaultdict(dict)
    for _, style in sorted(raw.folders.items()):
        for file in images_in(style):
            artist, _, title = name_of(file).partition("_")
            if title:
                works[artist].setdefault(title, file)  # a painting may be filed under two styles
    for artist in sorted(works, key=lambda name: _rank(seed, name)):
        yield artist, list(works[artist].values())


def _rank(seed: int, name: str) -> bytes:
    return hashlib.sha256(f"{seed}/{name}".encode()).digest()


def _folders_named(pattern: str, folder: Path, depth: int) -> Iterator[Path]:
    others = []
    for path in entries(folder):
        if re.fullmatch(pattern, path.name):
            yield from [path] if path.is_dir() else []
        elif depth and path.is_dir():
            others.append(path)
    for other in others if len(others) <= MOST_WRAPPERS else []:
        yield from _folders_named(pattern, other, depth - 1)
