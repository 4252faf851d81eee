"""The cell's fixtures. None loads a model: the stages do that when the store lacks a result."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from cloakbench.catalog import Cell
from cloakbench.plugin.live import append_line
from cloakbench.plugin.state import BOOKS_PROPERTY, PLAN_FILE, PROGRESS_FILE, RUN_FOLDER
from cloakbench.plugin.workers import exit_quickly, lease_gpu
from cloakbench.stages import Controls, Recorder, Regressions, Scorer, Subject, Surrogate, Trainer
from cloakbench.stages.plan import Plan
from cloakbench.stages.progress import Progress
from cloakbench.stages.worker import Worker

if TYPE_CHECKING:
    from cloakbench.stages.conformance import Trial


@pytest.fixture(scope="session")
def cloakbench_worker(pytestconfig: pytest.Config) -> Worker:
    exit_quickly(pytestconfig)
    folder = pytestconfig.stash[RUN_FOLDER]
    plan = Plan.model_validate_json((folder / PLAN_FILE).read_bytes())
    return Worker(
        plan,
        Progress(partial(append_line, folder / PROGRESS_FILE)),
        device=lease_gpu(pytestconfig) if plan.device == "cuda" else plan.device,
        workers=getattr(pytestconfig, "workerinput", {}).get("workercount", 1),
    )


@pytest.fixture
def cell(cloakbench_worker: Worker, request: pytest.FixtureRequest) -> Cell:
    return cloakbench_worker.plan.placed(request.param)


@pytest.fixture
def dataset(cloakbench_worker: Worker, cell: Cell) -> list[Subject]:
    """The subjects of the cell's dataset."""
    return cloakbench_worker.plan.datasets[cell.dataset].subjects


@pytest.fixture(scope="session")
def surrogate(cloakbench_worker: Worker) -> Surrogate:
    """Protects a subject's images."""
    return Surrogate(cloakbench_worker)


@pytest.fixture
def trainer(cloakbench_worker: Worker, cell: Cell) -> Trainer | None:
    """The cell's adversary; None if the run stops before that."""
    return None if cloakbench_worker.plan.settings.until == "protect" else Trainer(cloakbench_worker, cell.adversary)


@pytest.fixture(scope="session")
def scorer(cloakbench_worker: Worker) -> Scorer:
    """Measures the run's metrics."""
    return Scorer(cloakbench_worker)


@pytest.fixture
def recorder(cloakbench_worker: Worker, request: pytest.FixtureRequest) -> Iterator[Recorder]:
    """Writes the cell's records, and sends its stage times to the controller."""
    recorder = Recorder(cloakbench_worker.plan, cloakbench_worker.progress)
    yield recorder
    request.node.user_properties.append((BOOKS_PROPERTY, recorder.books.model_dump_json()))


@pytest.fixture
def controls(trainer: Trainer | None, scorer: Scorer, recorder: Recorder) -> Controls:
    """Makes the clean and untuned rows."""
    return Controls(trainer, scorer, recorder)


@pytest.fixture
def regressions(recorder: Recorder) -> Regressions:
    """Fails the cell if it has moved from the run's baseline."""
    return Regressions(recorder)


@pytest.fixture
def trial(request: pytest.FixtureRequest, tmp_path: Path) -> Iterator["Trial"]:
    """A user's method on the pocket model, which is quickest on one thread."""
    import torch

    from cloakbench.stages.conformance import Trial

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield Trial(request.param, tmp_path)
    torch.set_num_threads(threads)
