"""What the controller and the workers agree on. Without `-n`, one process is both."""

from pathlib import Path

import pytest

from cloakbench.config.schema import Settings

SETTINGS = pytest.StashKey[Settings]()

# The controller collects nothing, so it learns of the cells only after its workers have started. It then leaves the
# plan in this folder of the store, and they write their progress there.
RUN_FOLDER = pytest.StashKey[Path]()
PLAN_FILE, PROGRESS_FILE = "plan.json", "progress.log"

# One JSON string: other types of value can kill an xdist worker without failing the run.
BOOKS_PROPERTY = "cloakbench"
