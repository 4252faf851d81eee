"""How much a protection computes, in units that an estimate can time."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Work:
    sign_steps: float  # on all of a subject's images
    trainings: int = 0  # each encodes its images and makes a new optimizer
    training_steps: int = 0
    snapshots: int = 0  # on disk at once
