"""What the catalog knows of a user's own method, metric or purifier."""

import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Own:
    definition: Any  # None if it is known from records alone
    defaults: dict[str, Any] = field(default_factory=dict)
    file: Path | None = None  # the --method-file that enrolled it
    data: list[Path] = field(default_factory=list)  # the files that it says it reads
    code: str | None = None  # a digest of that file and of the local modules that it imports

    @property
    def key(self) -> str:
        """For the cache. A function from a notebook can depend on anything, so it never meets a stored result."""
        return self.code or uuid.uuid4().hex
