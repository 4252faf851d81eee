"""A choice of images from a raw dataset, in a file that another lab can apply to its own copy."""

from functools import cache
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, ValidationError

from cloakbench.data.checksum import sha256_of
from cloakbench.data.folders import images_in, name_of
from cloakbench.data.raw import RawDataset
from cloakbench.data.subject import PER_ROLE, ROLES, SubjectFiles
from cloakbench.errors import InputError, attempt_all


class Listed(BaseModel, frozen=True):
    file: str  # "folder/name", without the wrapper folders, which differ between copies
    sha256: str


Role = Annotated[list[Listed], Field(min_length=PER_ROLE, max_length=PER_ROLE)]


class Entry(BaseModel, frozen=True):
    name: str
    protect: Annotated[list[Listed], Field(min_length=PER_ROLE)]  # or the pool to select them from
    reference: Role
    support: Role


class Manifest(BaseModel, frozen=True):
    format: Literal[1] = 1
    layout: str
    subjects: Annotated[list[Entry], Field(min_length=1)]

    @classmethod
    def of(cls, raw: RawDataset, subjects: list[SubjectFiles]) -> "Manifest":
        entries = [
            Entry(name=subject.name, **{role: list(map(_listed, getattr(subject, role))) for role in ROLES})
            for subject in subjects
        ]
        return cls(layout=raw.layout, subjects=entries)

    @classmethod
    def read(cls, file: Path) -> "Manifest":
        try:
            return cls.model_validate_json(file.read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise InputError(f"Cannot read the manifest {file}: {error.strerror}. Check the path.") from None
        except (ValidationError, UnicodeDecodeError):
            raise InputError(f"{file} is not a manifest. Use a manifest-NAME.json from a report folder.") from None

    def files(self, raw: RawDataset, count: int) -> list[SubjectFiles]:
        """The first `count` subjects' files in this copy of the dataset."""
        if raw.layout != self.layout:
            raise InputError(f"The manifest is of {self.layout}, and the folder holds {raw.layout}. Check both.")

        @cache
        def listing(folder: str) -> dict[str, Path]:
            return {name_of(file): file for file in images_in(raw.folders[folder])} if folder in raw.folders else {}

        def find(listed: Listed) -> Path:
            folder, _, name = listed.file.partition("/")
            if name not in listing(folder):
                raise InputError(f"The manifest's {listed.file} is not in this {raw.layout}. Unpack all of it.")
            if _listed(listing(folder)[name]) != listed:
                raise InputError(f"{listing(folder)[name]} is not the manifest's file. Use the original dataset.")
            return listing(folder)[name]

        def subject(entry: Entry) -> SubjectFiles:
            return SubjectFiles(entry.name, *([find(listed) for listed in getattr(entry, role)] for role in ROLES))

        return attempt_all(subject, self.subjects[:count])


def _listed(file: Path) -> Listed:
    return Listed(file=f"{name_of(file.parent)}/{name_of(file)}", sha256=sha256_of(file))
