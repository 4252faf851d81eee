"""Stage outputs by their inputs, and images by their content."""

import hashlib
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from PIL import Image
from pydantic import BaseModel, Field, ValidationError

from cloakbench.data.checksum import sha256_of
from cloakbench.data.images import Pixels, png_bytes
from cloakbench.errors import BrokenRun
from cloakbench.store.code import ANY_CODE, check_code
from cloakbench.store.files import key_of, write_atomically


class Entry(BaseModel):
    """What a stage made, and how long its parts took."""

    images: str | None = None  # a digest
    value: Any = None
    seconds: dict[str, float] = {}
    fresh: bool = Field(default=False, exclude=True)  # computed by this call
    checksum: str = ""

    @property
    def expected_checksum(self) -> str:
        return key_of(self.images, self.value)


class Cache:
    def __init__(self, store: Path) -> None:
        self.root = store / "cache"

    def once(
        self, stage: str, code: str, inputs: object, compute: Callable[[], Entry], lock: str | None = None
    ) -> Entry:
        """The stored entry for this code and these inputs, or else `compute`'s. Of several that ask, one computes.

        Entries that are computed together name one `lock`.
        """
        if entry := self.stored(stage, code, inputs):
            return entry
        # A singleton, so that its holder can take it again.
        with FileLock(self.root / "locks" / (lock or key_of(stage, code, inputs)), is_singleton=True):
            if entry := self.stored(stage, code, inputs):
                return entry
            entry = compute()
            entry.checksum = entry.expected_checksum
            write_atomically(self._file(stage, code, inputs), entry.model_dump_json().encode())
        return entry.model_copy(update={"fresh": True})

    def stored(self, stage: str, code: str, inputs: object) -> Entry | None:
        """None if it is absent or damaged."""
        try:
            entry = Entry.model_validate_json(self._file(stage, code, inputs).read_bytes())
        except (FileNotFoundError, ValidationError):
            return None
        intact = entry.checksum == entry.expected_checksum and not (entry.images and self.find(entry.images) is None)
        return entry if intact else None

    def checked(self, inputs: list[Any], check: Callable[[], object]) -> Any:
        """The result of a check before a run. It is made again only for other inputs or code, or if it failed."""
        return self.once("check", check_code(), inputs, lambda: Entry(value=check())).value

    @contextmanager
    def scratch(self, code: str, inputs: object) -> Iterator[Path]:
        """A folder for one computation's temporary files. An interruption leaves it behind, to resume from."""
        folder = self.root / "scratch" / code / key_of(inputs)
        try:
            yield folder
        except BrokenRun:  # it would fail in the same way again
            shutil.rmtree(folder, ignore_errors=True)
            raise
        shutil.rmtree(folder, ignore_errors=True)

    def lock(self, key: str) -> FileLock:
        return FileLock(self.root / "locks" / key)

    def put(self, images: Pixels) -> str:
        """Store images as PNGs, and return their digest."""
        digest = digest_of(images)
        if self.find(digest) is None:
            for index, image in enumerate(images):
                write_atomically(self._png(digest, index), png_bytes(image))
        return digest

    def get(self, digest: str) -> Pixels:
        images = self.find(digest)
        if images is None:
            raise FileNotFoundError(f"Images {digest} left the cache during the run. Run again.")
        return images

    def find(self, digest: str) -> Pixels | None:
        """The images as read from their files, or None if any is missing or damaged."""
        with suppress(OSError, ValueError, SyntaxError):  # Pillow raises the last for a broken PNG
            count = int(digest.partition("-")[0])
            images = np.stack([_read_png(self._png(digest, index)) for index in range(count)])
            if digest_of(images) == digest:
                return images
        return None

    def file_hash(self, file: Path) -> str:
        """The SHA-256 of a file, read again only when the file has been touched: weights are gigabytes."""
        stat = file.stat()
        state = [str(file), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
        return self.once("hash", ANY_CODE, state, lambda: Entry(value=sha256_of(file))).value

    def _file(self, stage: str, code: str, inputs: object) -> Path:
        return self.root / stage / code / f"{key_of(inputs)}.json"

    def _png(self, digest: str, index: int) -> Path:
        return self.root / "images" / digest / f"{index}.png"


def digest_of(images: Pixels) -> str:
    return f"{len(images)}-{key_of(images.shape, hashlib.sha256(images.tobytes()).hexdigest())}"


def _read_png(file: Path) -> Pixels:
    with Image.open(file) as image:
        return np.asarray(image)
