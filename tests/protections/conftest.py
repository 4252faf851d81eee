from dataclasses import replace
from itertools import count

import pytest

from cloakbench.catalog import METHODS
from cloakbench.config.tables import merge
from cloakbench.data.drawn import draw_subject
from cloakbench.diffusion.draws import Draws
from cloakbench.diffusion.pixels import to_tensor
from cloakbench.protections.scratch import Scratch
from cloakbench.protections.task import Task

SHORT = {
    "steps": 3,
    "rounds": 1,
    "passes": 1,
    "pool_steps": 2,
    "snapshot_every": 2,
    "train": {"steps": 2},
    "search": {"iterations": 2},
}


@pytest.fixture(scope="session")
def class_images(model):
    return model.encode(to_tensor(draw_subject("faces", 1, 64).protect))


@pytest.fixture
def task(model, face, pocket, class_images, tmp_path):
    """Each call has the same draws afresh."""
    folders = count()

    def make(stage="attack", **changes):
        usual = Task(
            clean=to_tensor(face.protect[:2]),
            budget=8,
            model=model,
            prompts=pocket.dataset["faces"],
            draws=Draws(0, "faces", face.name, stage).of(range(2)),
            scratch=Scratch(tmp_path / str(next(folders))),
            support=to_tensor(face.support),
            class_images=class_images,
            micro_batch=4,
        )
        return replace(usual, **changes)

    return make


@pytest.fixture
def method(pocket):
    """A method's module, and its pocket settings on a short schedule."""

    def load(name, **changes):
        module, settings = METHODS[name].load(), pocket.method[name]
        short = {key: value for key, value in SHORT.items() if key in settings}
        return module, module.Settings(**merge(merge(settings, short), changes if settings else {}))

    return load


@pytest.fixture
def protect(method):
    def run(name, task, **changes):
        module, settings = method(name, **changes)
        return module.protect(task, settings)

    return run
