from functools import partial
from types import SimpleNamespace

import pytest

from cloakbench.stages import Controls, Recorder, Scorer, Surrogate, Trainer
from cloakbench.stages.preflight import preflight
from cloakbench.stages.progress import Progress
from cloakbench.stages.worker import Worker
from cloakbench.store.records import Records


@pytest.fixture
def stages(settings_from, quick_config, tmp_path):
    """A fresh worker's stages, on this test's store."""

    def make(command_line="", store="store", dataset="faces", quick=True):
        config = f"--config={quick_config}" if quick else ""
        settings = settings_from(f"{config} --dataset {dataset} {command_line}")
        plan = preflight(settings, settings.cells, tmp_path / store)
        worker = Worker(plan, Progress(print), "cpu")
        trainer, scorer, recorder = Trainer(worker), Scorer(worker), Recorder(plan, worker.progress)
        subjects = plan.datasets[dataset].subjects
        return SimpleNamespace(
            worker=worker,
            subjects=subjects,
            subject=subjects[0],
            surrogate=Surrogate(worker),
            protect=partial(Surrogate(worker).protect, subjects[0]),
            trainer=trainer,
            misuse=lambda protected: trainer.personalize(subjects[0], trainer.purify(subjects[0], protected)),
            scorer=scorer,
            recorder=recorder,
            controls=Controls(trainer, scorer, recorder),
            records=Records(plan.store, plan.setup),
        )

    return make
