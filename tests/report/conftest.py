import pytest

from cloakbench.analysis.leaderboard import Leaderboard
from cloakbench.catalog import Cell
from cloakbench.store.code import cell_code
from cloakbench.store.records import Cohort, Record

SETUP = {"preset": "pocket", "size": 64, "seed": 0, "model": {"name": "<i>model</i>"}}
COHORT = Cohort(key="first", subjects=["anna", "<b>bob</b>"], prompts={"class_prompt": "<u>a</u>"}, drawn=True)


@pytest.fixture
def records():
    """A cell's records, one per value of dino_sim."""

    def make(method, *values, budget=8, **changes):
        is_control = method in ("clean", "untuned")
        return [
            Record(
                setup=SETUP,
                cohort=COHORT,
                cell=Cell(method, "faces", 0 if is_control else budget),
                method_settings={},
                subject=subject,
                code=cell_code(method),
                versions={"torch": "2"},
                scores={"dino_sim": value} | ({} if is_control else {"psnr": 30.0}),
                not_measured={"lpips": "Get the weights."},
            ).model_copy(update=changes)
            for subject, value in zip(COHORT.subjects, values, strict=False)
        ]

    return make


@pytest.fixture
def board():
    def make(records, metrics=("dino_sim", "psnr", "lpips"), cohorts=None):
        cohorts = {"faces": COHORT} if cohorts is None else cohorts
        return Leaderboard.of(
            records, preset="pocket", metrics=list(metrics), method_settings={}, cohorts=cohorts, selected=[]
        )

    return make
