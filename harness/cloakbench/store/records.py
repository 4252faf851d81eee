"""The lasting results: one small JSON file per cell and subject."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError

from cloakbench.catalog import Cell
from cloakbench.config.names import NAME
from cloakbench.store.files import key_of, write_atomically
from cloakbench.store.formats import refuse_newer

FORMAT = 1


class Cohort(BaseModel, frozen=True):
    """The subjects that a dataset's cells were measured on."""

    pictures: str  # a digest of their names and pixels
    subjects: list[str]
    prompts: dict[str, str]
    drawn: bool  # by the project, so that its pictures may be published
    faces: bool  # so that the face metrics apply
    family: str  # the dataset that it is a variant of, or else its own name
    selection: str = "first"  # how the images to protect were chosen
    pool: int | None = None  # and from how many
    identifier: str = "sks"
    dev_from: int | None = None  # if they are development subjects: how many come before them


class OwnCode(BaseModel, frozen=True):
    """A user's method, metric or purifier, so that a report can show it without its file."""

    kind: Literal["method", "purifier", "perceptibility", "generation"]
    name: Annotated[str, Field(pattern=f"^{NAME}$")]
    code: str | None
    description: str = ""
    better: Literal["higher", "lower"] = "higher"  # of a metric
    decimals: int = 3


class Record(BaseModel):
    format: Literal[1] = 1
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))

    setup: dict[str, Any]  # the settings, model and kind of device that all cells of a leaderboard share
    caveat: str = ""  # to be printed with every result
    cohort: Cohort
    cell: Cell
    method_settings: dict[str, Any]
    adversary_settings: dict[str, Any] = {}
    subject: str
    stems: list[str] = []  # of the files that were protected
    source: str | None = Field(default=None, exclude=True)  # the lab that it was borrowed from

    code: str | None  # None for results from elsewhere
    own: dict[str, OwnCode] = {}  # by kind and name
    versions: dict[str, str]
    images: dict[str, str] = {}  # digests of the original, reference, support, protected, training and generated images
    perturbation: str | None = None  # a fixed sample of its values
    scores: dict[str, float] = {}
    halves: dict[str, tuple[float, float]] = {}  # of a primary metric: on the even generated images, and on the odd
    older_scores: list[str] = []  # those kept from a record of other code
    training_set: dict[str, float] = {}  # of the clean control: its images' consistency and quality, by metric
    not_measured: dict[str, str] = {}  # why, by metric
    note: str | None = None  # what readers must know of these scores
    seconds: dict[str, float] = {}  # by stage, from when it was computed
    failure: str | None = None

    @property
    def fingerprint(self) -> str | None:
        """Of all the code that made its images."""
        own = [part.code for _, part in sorted(self.own.items()) if part.kind in ("method", "purifier")]
        return key_of(self.code, own) if own else self.code


class Records:
    """The records of one setup."""

    def __init__(self, store: Path, setup: dict[str, Any]) -> None:
        self.folder = store / "records" / key_of(setup)

    def save(self, new: Record) -> None:
        """The newest record wins, but a run that measured less keeps what is still true of the same images.

        A failure has a file of its own, so that it never takes the place of the last scores.
        """
        old = None if new.failure else _read(self._file(new, failed=False))
        same_images = old and all(old.images.get(role, digest) == digest for role, digest in new.images.items())
        if old and same_images and (more := sorted(old.scores.keys() - new.scores.keys())):
            fields = ("images", "scores", "halves", "own", "seconds", "training_set")
            kept = {field: getattr(old, field) | getattr(new, field) for field in fields}
            older = [name for name in more if old.code != new.code or name in old.older_scores]
            new = new.model_copy(update=kept | {"note": new.note or old.note, "older_scores": older})
        write_atomically(
            self._file(new, failed=bool(new.failure)), new.model_dump_json(indent=1).encode(), durable=True
        )
        if not new.failure:
            self._file(new, failed=True).unlink(missing_ok=True)

    def find(self, like: Record, since: datetime) -> Record | None:
        """The newest record of the same cell and subject, if it is recent enough."""
        records = read_records(self._file(like, failed=failed) for failed in (False, True))
        return records[-1] if records and records[-1].time >= since else None

    def load(self) -> list[Record]:
        """Oldest first. A damaged record is missing, which the report then says of its cell."""
        return read_records(self.folder.glob("*.json"))

    def _file(self, record: Record, *, failed: bool) -> Path:
        identity = key_of(record.cohort.model_dump(), record.method_settings, record.adversary_settings, record.subject)
        return self.folder / f"{record.cell.id}-{identity}{'-failed' * failed}.json"


def manifest_file(store: Path, cohort: Cohort) -> Path:
    """Where the choice of a raw dataset's images is kept."""
    return store / "records" / f"manifest-{cohort.pictures}.json"


def all_records(store: Path) -> list[Record]:
    """Of every setup, oldest first."""
    return read_records(store.glob("records/*/*.json"))


def read_records(files: Iterable[Path]) -> list[Record]:
    return sorted((record for file in files if (record := _read(file))), key=lambda record: record.time)


def _read(file: Path) -> Record | None:
    try:
        text = file.read_text(encoding="utf-8")
        refuse_newer(text, file, FORMAT)
        record = Record.model_validate_json(text)
    except (FileNotFoundError, UnicodeDecodeError, ValidationError):
        return None
    # These become parts of files' names, and a record may come from anywhere.
    names = record.cell.method, record.cell.dataset, record.cell.adversary
    return record if all(re.fullmatch(NAME, name) for name in names) else None
