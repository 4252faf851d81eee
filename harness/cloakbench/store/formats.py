"""The version that every lasting file carries."""

from pathlib import Path

from pydantic import BaseModel

from cloakbench.errors import InputError


class _Versioned(BaseModel):
    format: int


def refuse_newer(text: str, file: Path, known: int) -> None:
    """Raises a ValidationError if `text` has no version at all."""
    if (found := _Versioned.model_validate_json(text).format) > known:
        raise InputError(f"{file} has format {found}, from a newer cloakbench than this one. Upgrade cloakbench.")
