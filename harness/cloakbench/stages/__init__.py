"""The steps of a cell, each cached in the store. They import torch only when there is something to compute."""

from cloakbench.stages.controls import Controls
from cloakbench.stages.plan import Subject
from cloakbench.stages.recorder import Recorder
from cloakbench.stages.regressions import Regressions
from cloakbench.stages.scorer import Scorer
from cloakbench.stages.surrogate import Surrogate
from cloakbench.stages.trainer import Trainer

__all__ = ["Controls", "Recorder", "Regressions", "Scorer", "Subject", "Surrogate", "Trainer"]
