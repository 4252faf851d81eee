"""A baseline: what some cells came to, in a file small enough to commit."""

import zlib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ValidationError

from cloakbench.catalog import Cell
from cloakbench.errors import InputError
from cloakbench.store.files import write_atomically
from cloakbench.store.formats import refuse_newer
from cloakbench.store.perturbation import unpack

FORMAT = 1


def _readable(sample: str) -> str:
    try:
        if len(unpack(sample)) >= 16:
            return sample
    except zlib.error:
        pass
    raise ValueError("not a sample of a perturbation")


class Subjects(BaseModel, frozen=True):
    names: list[str]
    pictures: str  # their digest


class Expected(BaseModel, frozen=True):
    """One cell."""

    cell: Cell
    code: str
    settings: dict[str, Any]  # the method's and the prompts, by their dotted names
    means: dict[str, float]
    perturbations: list[Annotated[str, AfterValidator(_readable)]]  # a sample per subject; none for a control
    spread: dict[str, float] = {}  # the largest differences seen in repeated runs


class Baseline(BaseModel, frozen=True):
    format: Literal[1] = 1
    setup: dict[str, Any]  # the model and the shared settings that its numbers depend on, by their dotted names
    datasets: dict[str, Subjects]
    cells: list[Expected]

    @classmethod
    def read(cls, file: Path) -> "Baseline":
        try:
            text = file.read_text(encoding="utf-8-sig")
            refuse_newer(text, file, FORMAT)
            return cls.model_validate_json(text)
        except OSError as error:
            problem = f"Cannot read the baseline {file}: {error.strerror}"
            raise InputError(f"{problem}. Check the path, or write one with --save-baseline=FILE.") from None
        except (ValidationError, UnicodeDecodeError):
            raise InputError(f"{file} is damaged, or not a baseline. Restore it, or name another file.") from None

    def write(self, file: Path) -> None:
        write_atomically(file, f"{self.model_dump_json(indent=1)}\n".encode(), durable=True)

    def get(self, cell: Cell) -> Expected | None:
        return next((expected for expected in self.cells if expected.cell == cell), None)
