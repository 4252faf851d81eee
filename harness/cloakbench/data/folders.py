"""Finding subjects and images in a user's folder."""

import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from cloakbench.data.subject import PER_ROLE, SubjectFiles, split_roles
from cloakbench.errors import InputError

# JPEG XL cannot be read, but is listed so that it is refused by name instead of passed over.
SUFFIXES = {".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".jxl"}
SUFFIXES |= {".hif", ".mpo", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
# How the names of hidden files begin, and of the folders that archives, disks and network drives add.
HIDDEN = (".", "__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")
SETS = ("set_A", "set_B", "set_C")
WRAPPER_DEPTH = 3


def entries(folder: Path) -> list[Path]:
    """What is not hidden, in an order that is the same on every system and has 2 before 10."""

    def order(path: Path) -> tuple[list[str | int], str]:
        name = name_of(path)
        return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", name.casefold()))], name

    try:
        return sorted((path for path in folder.iterdir() if not path.name.startswith(HIDDEN)), key=order)
    except OSError as error:
        raise InputError(f"Cannot read the folder {folder}: {error.strerror}. Check the path.") from None


def name_of(path: Path) -> str:
    """macOS stores accents decomposed, and a name on Linux need not be text at all."""
    return unicodedata.normalize("NFC", path.name.encode(errors="surrogateescape").decode(errors="backslashreplace"))


def stem_of(path: Path) -> str:
    return name_of(path.with_suffix(""))


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.is_dir()


def files_under(folder: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every visible file at any depth. Links are followed, but not in a circle."""
    if folder.resolve() not in ancestors:
        for path in entries(folder):
            yield from files_under(path, ancestors | {folder.resolve()}) if path.is_dir() else [path]


def subject_folders(root: Path, depth: int = WRAPPER_DEPTH) -> list[Path]:
    """One folder per subject. A folder that itself holds a subject's images is that one subject."""
    folders = _subfolders(root)
    if not folders or _has_sets(root):
        return [root]
    if loose := images_in(root):
        raise InputError(
            f"{root} holds both images ({loose[0].name}) and folders ({folders[0].name}). "
            "Put each subject's images in a folder of their own."
        )
    if depth and len(folders) == 1 and not images_in(folders[0]):  # a wrapper, as archives unpack
        return subject_folders(folders[0], depth - 1)
    return folders


def subject_files(folder: Path, pool: int = PER_ROLE) -> SubjectFiles:
    if _has_sets(folder):
        protect = _at_least(pool, folder / "set_B", "to protect" if pool == PER_ROLE else "to select from")
        reference = _at_least(PER_ROLE, folder / "set_C", "to compare with")
        support = _unambiguous(folder / "set_A") if folder / "set_A" in _subfolders(folder) else []
    elif pool > PER_ROLE:
        purpose = f"({pool} to select from, {PER_ROLE} to compare with and {PER_ROLE} for support)"
        protect, reference, support = split_roles(_at_least(pool + 2 * PER_ROLE, folder, purpose))
    else:
        files = _at_least(2 * PER_ROLE, folder, f"({PER_ROLE} to protect and {PER_ROLE} to compare with)")
        protect, reference, support = files[:PER_ROLE], files[PER_ROLE : 2 * PER_ROLE], files[2 * PER_ROLE :]
    taken = PER_ROLE if len(support) >= PER_ROLE else 0
    unused = protect[pool:] + reference[PER_ROLE:] + support[taken:]
    # "." and ".." are no names, but a link keeps its own.
    name = name_of(Path(os.path.normpath(folder.absolute())))
    return SubjectFiles(name, protect[:pool], reference[:PER_ROLE], support[:taken], unused)


def images_in(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if is_image(path)]


def _has_sets(folder: Path) -> bool:
    return any((folder / name).is_dir() for name in SETS)


def _subfolders(folder: Path) -> list[Path]:
    paths = entries(folder)
    for path in paths:
        # Passing over it would put another subject in its place.
        if path.is_symlink() and not path.exists() and not is_image(path):
            raise InputError(f"{path} is a link to {path.readlink()}, which does not exist. Repair or remove the link.")
    return [path for path in paths if path.is_dir()]


def _unambiguous(folder: Path) -> list[Path]:
    """Its images. Two of one name are mostly one picture in two formats, and would shift the roles of the rest."""
    by_stem: dict[str, Path] = {}
    for file in images_in(folder):
        if (other := by_stem.setdefault(stem_of(file), file)) != file:
            raise InputError(f"{other} and {file} have the same name. Remove one, or rename it if they differ.")
    return list(by_stem.values())


def _at_least(count: int, folder: Path, purpose: str) -> list[Path]:
    files = _unambiguous(folder)
    if len(files) < count:
        nested = "" if files or not any(path.is_dir() for path in entries(folder)) else " Its subfolders are not read."
        raise InputError(f"{folder} holds {len(files)} images, and needs at least {count} {purpose}.{nested}")
    return files
