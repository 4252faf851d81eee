"""Tensors on disk: snapshots too large for memory, and the progress of a protection that takes hours."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from cloakbench.store.files import replacing


@dataclass(frozen=True)
class Scratch:
    """A folder that belongs to one task. It outlives an interrupted attempt, and goes when the task is done."""

    folder: Path

    @property
    def snapshots(self) -> "Scratch":
        """For what is large and quick to make again. It does not outlive an error."""
        return Scratch(self.folder / "snapshots")

    def __contains__(self, name: str) -> bool:
        try:
            with safe_open(self.folder / name, "pt"):
                return True
        except (FileNotFoundError, SafetensorError):
            return False

    def save(self, name: str, tensors: dict[str, Tensor]) -> None:
        with replacing(self.folder / name, durable=True) as partial:
            save_file({key: tensor.contiguous() for key, tensor in tensors.items()}, partial)

    def load(self, name: str) -> dict[str, Tensor]:
        return load_file(self.folder / name)

    def remember(self, name: str, compute: Callable[[], Tensor]) -> Tensor:
        """What `compute` gave in an earlier attempt, or else now; on the CPU."""
        if name not in self:
            self.save(name, {"value": compute()})
        return self.load(name)["value"]

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
