from dataclasses import replace

import pytest

from cloakbench.catalog import METHODS
from cloakbench.diffusion.draws import Draws
from cloakbench.diffusion.pixels import to_tensor
from cloakbench.protections.task import Task


@pytest.fixture
def task(model, face):
    """Each call has the same draws afresh."""

    def make(stage="attack", **changes):
        draws = Draws(0, "faces", face.name, stage).of(range(2))
        return replace(Task(to_tensor(face.protect[:2]), 8, model, "a photo", draws, micro_batch=2), **changes)

    return make


@pytest.fixture
def method(pocket):
    """A method's module, and its pocket settings on a short schedule."""

    def load(name, **changes):
        module, settings = METHODS[name].load(), pocket.method[name]
        return module, module.Settings(**settings | ({"steps": 3} | changes if settings else {}))

    return load


@pytest.fixture
def protect(method):
    def run(name, task, **changes):
        module, settings = method(name, **changes)
        return module.protect(task, settings)

    return run
