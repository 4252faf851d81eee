"""Finding subjects and images in a user's folder."""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from cloakbench.data.subject import PER_ROLE, SubjectFiles, split_roles
from cloakbench.errors import InputError

# HEIC and JPEG XL cannot be read, but are listed so that they are refused by name instead of passed over.
SUFFIXES = {".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".jxl"}
SUFFIXES |= {".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}


def entries(folder: Path) -> list[Path]:
    """What is not hidden, in an order that is the same on every system and has 2 before 10."""

    def order(path: Path) -> tuple[list[str | int], str]:
        name = name_of(path)
        return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", name.casefold()))], name

    try:
        return sorted((path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX"))), key=order)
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


def subject_folders(root: Path) -> list[Path]:
    """One folder per subject. A folder that itself holds a subject's images is that one subject."""
    folders = [path for path in entries(root) if path.is_dir()]
    if not folders or (root / "set_B").is_dir():
        return [root]
    if loose := images_in(root):
        raise InputError(
            f"{root} holds both images ({loose[0].name}) and folders ({folders[0].name}). "
            "Put each subject's images in a folder of their own."
        )
    return folders


def subject_files(folder: Path, pool: int = PER_ROLE) -> SubjectFiles:
    if any((folder / name).is_dir() for name in ("set_A", "set_B", "set_C")):
        protect = _at_least(pool, folder / "set_B", "to protect" if pool == PER_ROLE else "to select from")
        reference = _at_least(PER_ROLE, folder / "set_C", "to compare with")
        support = images_in(folder / "set_A") if (folder / "set_A").is_dir() else []
    elif pool > PER_ROLE:
        purpose = f"({pool} to select from, {PER_ROLE} to compare with and {PER_ROLE} for support)"
        protect, reference, support = split_roles(_at_least(pool + 2 * PER_ROLE, folder, purpose))
    else:
        files = _at_least(2 * PER_ROLE, folder, f"({PER_ROLE} to protect and {PER_ROLE} to compare with)")
        protect, reference, support = files[:PER_ROLE], files[PER_ROLE : 2 * PER_ROLE], files[2 * PER_ROLE :]
    taken = PER_ROLE if len(support) >= PER_ROLE else 0
    unused = protect[pool:] + reference[PER_ROLE:] + support[taken:]
    return SubjectFiles(name_of(folder), protect[:pool], reference[:PER_ROLE], support[:taken], unused)


def images_in(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if is_image(path)]


def _at_least(count: int, folder: Path, purpose: str) -> list[Path]:
    files = images_in(folder)
    if len(files) < count:
        nested = "" if files or not any(path.is_dir() for path in entries(folder)) else " Its subfolders are not read."
        raise InputError(f"{folder} holds {len(files)} images, and needs at least {count} {purpose}.{nested}")
    return files
