"""What a run has found out before its first cell. It is made once and given to every worker."""

from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from cloakbench.catalog import TO_BE_MEASURED, Cell
from cloakbench.config.schema import Settings
from cloakbench.data.manifest import Manifest
from cloakbench.diffusion.checkpoint import Checkpoint
from cloakbench.store.baseline import Baseline
from cloakbench.store.records import Cohort


class Subject(BaseModel, frozen=True):
    dataset: str
    name: str
    originals: str  # the digest of the images to protect
    references: str  # and of the held-out ones
    support: str | None  # and of those that some methods train on, if the subject has any
    stems: list[str] = []  # the names of the originals' files
    outside: dict[str, str] = {}  # the digests of other programs' protected images, by their row's name


class Dataset(BaseModel, frozen=True):
    subjects: list[Subject]  # of this shard
    cohort: Cohort
    origin: str  # where the subjects come from, for the terminal
    manifest: Manifest | None  # of a raw dataset
    outside: dict[str, dict[str, Any]] = {}  # what was measured of other programs' images, over all shards
    enlarged: int = 0  # how many of its images were smaller than the model's size


class Plan(BaseModel, frozen=True):
    started: datetime = Field(default_factory=lambda: datetime.now(UTC))
    settings: Settings
    cells: list[Cell]  # the selected ones
    store: Path
    datasets: dict[str, Dataset]
    checkpoint: Checkpoint
    model_hash: str
    device: str
    victims: dict[str, Checkpoint]  # of the adversaries that have a model of their own
    purifiers: dict[str, list[Path]]  # their weights
    metrics: dict[str, list[Path]]  # those that can be measured, with their weights
    not_measured: dict[str, str]  # the others, with the reason
    notes: dict[str, str]  # what readers must know of a subject's scores, by its references' digest
    baseline: Baseline | None = None  # that the cells must agree with

    def placed(self, cell: Cell) -> Cell:
        """Another program's images stand at the lowest selected budget that they keep, or else at their own change."""
        if cell.budget != TO_BE_MEASURED:
            return cell
        change = self.datasets[cell.dataset].outside[cell.method]["largest_change"]
        return replace(cell, budget=min((b for b in self.settings.budgets if b >= change), default=change))

    @property
    def model(self) -> dict[str, Any]:
        """All that the model contributes to a stage's output."""
        kind = self.device.partition(":")[0]
        return {"hash": self.model_hash, "prediction": self.checkpoint.prediction, "device": kind}

    @property
    def setup(self) -> dict[str, Any]:
        source = {"name": self.checkpoint.name, "revision": self.checkpoint.revision}
        return self.settings.shared | {"model": source | self.model}
