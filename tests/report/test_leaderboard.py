import pytest

from cloakbench.report import text
from cloakbench.report.export import results_csv


def ranks(board):
    (table,) = board.tables
    return [(row.cell.method, table.rank(row), row.status) for row in table.methods + table.controls]


def test_the_lowest_likeness_ranks_first_and_controls_have_no_rank(records, board):
    result = board(records("advdm", 0.5, 0.7) + records("mist", 0.2, 0.8) + records("clean", 0.1, 0.1))
    assert ranks(result) == [("mist", 1, ""), ("advdm", 2, ""), ("clean", None, "")]
    assert result.tables[0].methods[0].means == pytest.approx({"dino_sim": 0.5, "psnr": 30})
    assert [line.split() for line in text.lines(result)][2] == ["1", "mist", "0.500", "30.00", "not", "measured"]


def test_a_cell_without_all_its_subjects_has_no_numbers(records, board):
    failed = records("mist", 0.1) + records("mist", 0.1, 0.1, failure="not finite")[1:]
    result = board(records("advdm", 0.1) + failed + records("noise", 0.8, 0.8))
    assert ranks(result) == [("noise", 1, ""), ("advdm", None, "unfinished"), ("mist", None, "failed")]
    assert set(result.long().method) == {"noise"}


def test_a_metric_that_one_subject_lacks_is_not_averaged_over_the_rest(records, board):
    result = board(records("mist", 0.1) + records("mist", 0.1, 0.1, scores={"psnr": 30.0})[1:])
    assert ranks(result) == [("mist", None, "")]
    assert set(result.long().metric) == {"psnr"}
    assert list(result.not_measured) == ["dino_sim", "lpips"]


def test_other_subjects_or_method_settings_do_not_mix(records, board):
    mist = records("mist", 0.1, 0.1)
    elsewhere = records("advdm", 0.1, 0.1, cohort=mist[0].cohort.model_copy(update={"pictures": "second"}))
    everything = mist + records("photoguard", 0.1, 0.1, method_settings={"steps": 1}) + elsewhere
    assert ranks(board(everything)) == [("mist", 1, "")]
    assert ranks(board(everything, cohorts={})) == [("advdm", 1, "")]


@pytest.mark.parametrize(
    "change", ["--subjects 3", "--set dataset.faces.attack_prompt=x", "--set dataset.faces.folder=x"]
)
def test_a_dataset_outside_the_run_must_fit_its_settings(records, board, change):
    assert board(records("mist", 0.1, 0.1), change, cohorts={}).rows == []


def test_the_newest_record_of_a_subject_wins(records, board):
    assert ranks(board(records("mist", 0.1, 0.1, failure="crashed") + records("mist", 0.2, 0.2))) == [("mist", 1, "")]


@pytest.mark.parametrize(("clean", "doubted"), [(0.7, False), (0.5, True)])
def test_a_ranking_is_doubted_if_fine_tuning_gains_nothing(records, board, clean, doubted):
    result = board(records("mist", 0.1, 0.1) + records("clean", clean, clean) + records("untuned", 0.6, 0.6))
    assert any("did not beat the untuned" in line for line in text.lines(result)) is doubted


def test_a_control_that_was_never_reached_is_marked(records, board):
    mist = records("mist", 0.1, 0.1)
    assert ranks(board(mist + records("clean", 0.5, 0.5), selected=[mist[0].cell]))[-1] == (
        "untuned",
        None,
        "unfinished",
    )


def test_older_code_is_marked(records, board):
    assert ranks(board(records("mist", 0.1, 0.1, code="before"))) == [("mist", 1, "older code")]


def test_the_csv_is_long_and_sorted_by_number(records, board):
    result = board(records("mist", 0.25, 1 / 3, budget=16) + records("mist", 0.5, 0.75, budget=4), "--metrics dino_sim")
    assert results_csv(result).splitlines() == [
        "preset,dataset,method,budget,adversary,subject,metric,value",
        "pocket,faces,mist,4,dreambooth,<b>bob</b>,dino_sim,0.75",
        "pocket,faces,mist,4,dreambooth,anna,dino_sim,0.5",
        "pocket,faces,mist,16,dreambooth,<b>bob</b>,dino_sim,0.33333333",
        "pocket,faces,mist,16,dreambooth,anna,dino_sim,0.25",
    ]


@pytest.mark.parametrize(
    ("drawn", "advdm_scores", "order"),
    [
        (False, {"dino_sim": 0.9, "face_sim": 0.1}, ["advdm", "mist"]),
        (False, {"dino_sim": 0.9}, ["mist", "advdm"]),
        (True, {"dino_sim": 0.9, "face_sim": 0.1}, ["mist", "advdm"]),
    ],
)
def test_real_faces_are_ranked_by_identity_where_all_methods_have_it(records, board, drawn, advdm_scores, order):
    cohort = records("mist", 0)[0].cohort.model_copy(update={"drawn": drawn})
    both = records("advdm", 0, 0, cohort=cohort, scores=advdm_scores)
    both += records("mist", 0, 0, cohort=cohort, scores={"dino_sim": 0.5, "face_sim": 0.4})
    result = board(both, "--metrics dino_sim,face_sim", cohorts={"faces": cohort})
    assert ranks(result) == [(order[0], 1, ""), (order[1], 2, "")]
