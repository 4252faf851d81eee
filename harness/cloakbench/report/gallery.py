"""The pictures of a report: clean, protected, the magnified perturbation, and generations."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from PIL import Image

from cloakbench.analysis.leaderboard import Row
from cloakbench.analysis.standings import Entry, Standings
from cloakbench.data.images import Pixels, png_bytes
from cloakbench.store.cache import Cache
from cloakbench.store.files import key_of, write_atomically

FOLDER = "gallery-images"
GENERATED = 4
LARGEST_GENERATION = 256  # px; the other pictures are shown pixel for pixel


@dataclass(frozen=True)
class Strip:
    """One subject under one method: the files' names, where the cache still has the pictures."""

    clean: str | None
    protected: str | None
    perturbation: str | None
    generated: list[str]


class Gallery:
    """Writes pictures into `folder` as pages ask for them. `shows` decides whose."""

    def __init__(self, folder: Path, caches: list[Cache], size: int, shows: Callable[[Standings], bool]) -> None:
        self.folder, self.caches, self.shows = folder, caches, shows
        self.subjects_shown = 3 if size <= 128 else 1
        self._used: set[str] = set()
        self._find = lru_cache(4)(self._read)

    def subjects(self, standings: Standings) -> list[str]:
        """The first, never the most striking."""
        return standings.subjects[: self.subjects_shown] if self.shows(standings) else []

    def strip(self, standings: Standings, entry: Entry, subject: str) -> Strip:
        found = (record.images for record in entry.row.records if record.subject == subject and not record.failure)
        digests = next(found, {}) if self.shows(standings) else {}
        clean, protected, generated = (digests.get(role) for role in ("original", "protected", "generated"))
        count = min(GENERATED, int(generated.partition("-")[0])) if generated else 0
        samples = (self._file(partial(_thumbnail, index), generated, name=str(index)) for index in range(count))
        return Strip(
            None if entry.method == "untuned" else self._file(_first, clean),
            self._file(_first, protected),
            self._file(partial(_magnified, standings.budgets[0]), protected, clean, name=standings.budget),
            [name for name in samples if name],
        )

    def generated(self, row: Row, subject: str) -> str | None:
        """The first, of a subject that `subjects` has given."""
        digests = next((record.images for record in row.records if record.subject == subject), {})
        return self._file(partial(_thumbnail, 0), digests.get("generated"), name="0")

    def remove_the_rest(self) -> None:
        """An earlier report may have published pictures that this one must not."""
        for file in (self.folder / FOLDER).glob("*.png"):
            if file.name not in self._used:
                file.unlink(missing_ok=True)

    def _file(self, make: Callable[..., Pixels], *digests: str | None, name: str = "") -> str | None:
        file = self.folder / FOLDER / f"{key_of(digests, name)[:20]}.png"
        if not file.is_file():
            sources = [self._find(digest) for digest in digests]
            if any(images is None for images in sources):
                return None
            write_atomically(file, png_bytes(make(*sources)))
        self._used.add(file.name)
        return f"{FOLDER}/{file.name}"

    def _read(self, digest: str | None) -> Pixels | None:
        found = (store.find(digest) for store in self.caches if digest)
        return next((images[:GENERATED].copy() for images in found if images is not None), None)


def _first(images: Pixels) -> Pixels:
    return images[0]


def _thumbnail(index: int, images: Pixels) -> Pixels:
    image = Image.fromarray(images[index])
    image.thumbnail((LARGEST_GENERATION,) * 2)
    return np.asarray(image)


def _magnified(budget: int, protected: Pixels, clean: Pixels) -> Pixels:
    """Grey is no change, and black and white are the whole budget."""
    change = protected[0].astype(np.int16) - clean[0]
    return (127.5 + 127.5 * change / max(1, budget)).round().clip(0, 255).astype(np.uint8)
