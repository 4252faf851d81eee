"""Names and writes that are safe when several processes share a store."""

import hashlib
import json
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cloakbench.errors import InputError


def key_of(*inputs: object) -> str:
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:32]


def write_atomically(file: Path, content: bytes, *, durable: bool = False) -> None:
    with replacing(file, durable=durable) as partial:
        partial.write_bytes(content)


@contextmanager
def replacing(file: Path, *, durable: bool = False) -> Iterator[Path]:
    """A path to write to in the file's stead, so that a reader sees the old file or the new one, never a part.

    With `durable` that holds after a power cut too. The cache needs none of that: it notices damage.
    """
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        if durable:
            with partial.open("rb+") as stream:
                os.fsync(stream.fileno())
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)


def require_writable(folder: Path, option: str) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Choose another with {option}=DIR.") from None


def make_store(store: Path) -> None:
    is_new = not store.exists()
    require_writable(store, "--store")
    if is_new:  # it holds copies of the user's pictures
        (store / ".gitignore").write_text("*\n")
