import numpy as np
import pytest

from cloakbench.analysis.leaderboard import Leaderboard
from cloakbench.analysis.view import View
from cloakbench.catalog import CONTROLS, Cell
from cloakbench.store.code import cell_code
from cloakbench.store.records import Cohort, Record

MODEL = {"name": "<i>model</i> 50%_\\{é}模", "revision": None}
PROMPTS = {
    "instance_prompt": "a photo of sks person",
    "class_prompt": "<u>a</u>",
    "attack_prompt": "a photo",
    "quality_word": "face",
}


def cohort_of(count, **changes):
    names = ["anna", "<b>bob</b>", *(f"s{index}" for index in range(2, count))][:count]
    usual = Cohort(pictures="first", subjects=names, prompts=PROMPTS, drawn=True, faces=True, family="faces")
    return usual.model_copy(update=changes)


@pytest.fixture
def cohort():
    return cohort_of


@pytest.fixture
def records(pocket):
    """A cell's records, one per value of dino_sim. Other metrics are given by name, as one value or one per subject."""

    def make(method, *values, budget=8, dataset="faces", cohort=None, metrics=None, **changes):
        cohort, is_control = cohort or cohort_of(max(2, len(values))), method in CONTROLS
        scores = {"dino_sim": values} | ({} if is_control else {"psnr": 30.0}) | (metrics or {})
        return [
            Record(
                setup=pocket.shared | {"model": MODEL},
                caveat=pocket.caveat,
                cohort=cohort,
                cell=Cell(method, dataset, 0 if is_control else budget),
                method_settings=pocket.method.get(method, {}),
                subject=cohort.subjects[index],
                code=cell_code(method),
                versions={"torch": "2"},
                scores={name: np.broadcast_to(score, len(values))[index] for name, score in scores.items()},
                not_measured={"lpips": "Get the weights."},
            ).model_copy(update=changes)
            for index in range(len(values))
        ]

    return make


@pytest.fixture
def board(settings_from):
    """As `cloakbench report` would show the records, or with options, as a run would."""

    def make(records, options=None, cohorts=None, selected=()):
        view = View.of_records(records)
        if options is not None:
            usual = "--set metrics=dino_sim,psnr,lpips --subjects 2 --set dataset.faces.class_prompt=<u>a</u>"
            cohorts = {"faces": cohort_of(2)} if cohorts is None else cohorts
            view = View.of_settings(records, settings_from(f"{usual} {options}"), cohorts)
        return Leaderboard.of(records[0].setup, records, view, selected)

    return make
