import pytest

from cloakbench.analysis.leaderboard import Leaderboard
from cloakbench.analysis.view import View
from cloakbench.catalog import Cell
from cloakbench.store.code import cell_code
from cloakbench.store.records import Cohort, Record

SETUP = {
    "preset": "pocket",
    "size": 64,
    "seed": 0,
    "compare_with": "references",
    "sample": {"images": 8},
    "model": {"name": "<i>model</i>"},
}
PROMPTS = {
    "instance_prompt": "a photo of sks person",
    "class_prompt": "<u>a</u>",
    "attack_prompt": "a photo",
    "quality_word": "face",
}
COHORT = Cohort(pictures="first", subjects=["anna", "<b>bob</b>"], prompts=PROMPTS, drawn=True, faces=True)


@pytest.fixture
def records(pocket):
    """A cell's records, one per value of dino_sim."""

    def make(method, *values, budget=8, **changes):
        is_control = method in ("clean", "untuned")
        return [
            Record(
                setup=SETUP,
                cohort=COHORT,
                cell=Cell(method, "faces", 0 if is_control else budget),
                method_settings=pocket.method.get(method, {}),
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
def board(settings_from):
    def make(records, command_line="", cohorts=None, selected=()):
        usual = "--metrics dino_sim,psnr,lpips --subjects 2 --set dataset.faces.class_prompt=<u>a</u>"
        settings = settings_from(command_line if "--metrics" in command_line else f"{usual} {command_line}")
        view = View.of_settings(records, settings, {"faces": COHORT} if cohorts is None else cohorts)
        return Leaderboard.of(SETUP, records, view, selected)

    return make
