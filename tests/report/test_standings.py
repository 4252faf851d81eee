import numpy as np
import pytest

from cloakbench.analysis.results import Results
from cloakbench.report import text, words
from cloakbench.report.export import results_csv

SUBJECTS = np.linspace(0.3, 0.7, 12)  # they differ far more than the methods do
JITTER = np.resize([0.001, -0.001], 12)


def only(board):
    (standings,) = Results(board).standings
    return standings


def ranks(board):
    standings = only(board)
    return [(entry.method, standings.rank(entry.method), entry.status) for entry in standings.entries]


def test_the_lowest_likeness_ranks_first_and_controls_have_no_rank(records, board):
    result = board(records("advdm", 0.5, 0.7) + records("mist", 0.2, 0.8) + records("clean", 0.1, 0.1))
    assert ranks(result) == [("mist", 1, ""), ("advdm", 2, ""), ("clean", None, "")]
    assert [line.split() for line in text.lines(Results(result))][2] == [
        "1",
        "mist",
        "0.500",
        "30.00",
        "not",
        "measured",
    ]


@pytest.mark.parametrize(
    ("count", "verdict"), [(9, "no winner named"), (10, "Mist, not separated from PhotoGuard")], ids=["9", "10"]
)
def test_pairing_separates_what_overlapping_intervals_cannot_but_only_10_subjects_name_a_winner(
    records, board, count, verdict
):
    effects = {"mist": -0.02 + JITTER, "photoguard": -0.0199 - JITTER, "advdm": -0.01 + JITTER, "noise": -JITTER}
    effects |= {"sds": 0.01 + JITTER, "aspl": JITTER - 0.0001}
    cells = [record for name, effect in effects.items() for record in records(name, *(SUBJECTS + effect)[:count])]
    contest = only(board(cells)).ranking
    assert words.leaders(contest) == verdict
    assert contest.estimates["mist"].margin > 0.05
    assert [contest.against_noise(name) for name in ("advdm", "aspl", "sds")] == [
        "beats noise",
        "not separated",
        "worse than noise",
    ]


def test_methods_are_ranked_on_their_common_subjects_and_the_rest_is_named(records, board, cohort):
    six = cohort(6)
    cells = records("mist", 0.5, 0.5, 0.5, 0.5, 0.0, 0.0) + records("advdm", 0.4, 0.4, 0.4, 0.4, cohort=six)
    cells += records("sds", 0.1, cohort=six) + records("clean", 0.9, 0.9, 0.9, 0.9, 0, 0)
    cells += records("noise", *[0.1] * 6)[:5] + records("noise", *[0.1] * 6, failure="not finite")[5:]
    result = board(cells)
    assert ranks(result) == [
        ("advdm", 1, "unfinished"),
        ("mist", 2, ""),
        ("noise", None, "failed"),
        ("sds", None, "unfinished"),
        ("clean", None, ""),
    ]
    assert only(result).left_out == ["Compared on the 4 of 6 subjects that these methods all have; left out: s4, s5."]
    assert only(result).estimate("clean", "dino_sim").mean == pytest.approx(0.9)
    assert set(result.long().method) == {"mist", "clean"}


def test_an_average_takes_each_subjects_budgets_first_and_no_method_that_lacks_one(records, board):
    cells = records("mist", 0.1, 0.5, budget=4) + records("mist", 0.3, 0.1, budget=8) + records("advdm", 0.0, 0.0)
    cells += records("sds", 0, 0, budget=4) + records("sds", 0, 0, failure="crashed")
    average = Results(board(cells)).averages["faces"]
    assert dict(zip(average.subjects, average.estimate("mist", "dino_sim").values, strict=True)) == pytest.approx(
        {"anna": 0.2, "<b>bob</b>": 0.3}
    )
    assert [(entry.method, entry.status) for entry in average.entries] == [("mist", ""), ("sds", "failed")]
    assert average.left_out == ["Not averaged, for lack of a budget: AdvDM."]


@pytest.mark.parametrize(("liqe", "flagged"), [((1.01, 1.04, 3.0), True), ((1.01, 1.2, 3.0), False)])
def test_a_metric_at_its_limit_is_flagged(records, board, liqe, flagged):
    standings = only(board(records("mist", 0.1, 0.2, 0.3, metrics={"liqe": liqe})))
    assert words.shown(standings, standings.entries[0], "liqe").endswith("†") is flagged


@pytest.mark.parametrize(
    "earlier", [{"scores": {"psnr": 30.0}}, {"code": "before"}], ids=["protect only", "other code"]
)
def test_a_subject_that_only_an_earlier_run_recorded_is_unfinished(records, board, cohort, earlier):
    cells = records("mist", 0.9, 0.9, 0.9, **earlier)[2:] + records("mist", 0.1, 0.1, cohort=cohort(3))
    result = board(cells + records("advdm", 0.2, 0.2, 0.2))
    assert ranks(result) == [("mist", 1, "unfinished"), ("advdm", 2, "")]
    assert only(result).entries[0].problems == ["other code or fewer metrics for s2"]
    assert set(result.long().method) == {"advdm"}


def test_a_budget_tried_with_one_method_does_not_crowd_the_others_out_of_the_average(records, board):
    cells = [r for name in ("advdm", "mist") for budget in (4, 8) for r in records(name, 0.1, 0.2, budget=budget)]
    average = Results(board(cells + records("mist", 0.5, 0.5, budget=2))).averages["faces"]
    assert (average.budgets, list(average.compared)) == ([4, 8], ["advdm", "mist"])


def test_other_subjects_or_method_settings_do_not_mix(records, board, cohort):
    elsewhere = records("advdm", 0.1, 0.1, cohort=cohort(2, pictures="second"))
    everything = records("mist", 0.1, 0.1) + records("photoguard", 0.1, 0.1, method_settings={"steps": 1}) + elsewhere
    assert ranks(board(everything, "")) == [("mist", 1, "")]
    assert ranks(board(everything, "", cohorts={})) == [("advdm", 1, "")]


@pytest.mark.parametrize(
    "change", ["subjects=3", "dataset.faces.attack_prompt=x", "dataset.faces.folder=x", "dataset.faces.selection=mixed"]
)
def test_a_dataset_outside_the_run_must_fit_its_settings(records, board, change):
    options = "--subjects 3" if change == "subjects=3" else f"--set {change}"
    assert board(records("mist", 0.1, 0.1), options, cohorts={}).rows == []


def test_the_newest_record_of_a_subject_wins(records, board):
    assert ranks(board(records("mist", 0.1, 0.1, failure="crashed") + records("mist", 0.2, 0.2))) == [("mist", 1, "")]


@pytest.mark.parametrize(("clean", "doubted"), [(0.7, False), (0.5, True)])
def test_a_ranking_is_doubted_if_fine_tuning_gains_nothing(records, board, clean, doubted):
    result = board(records("mist", 0.1, 0.1) + records("clean", clean, clean) + records("untuned", 0.6, 0.6))
    assert any("did not beat the untuned" in line for line in text.lines(Results(result))) is doubted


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
    ("drawn", "advdms", "order"),
    [
        (False, {"face_sim": 0.1}, ["advdm", "mist"]),
        (False, {}, ["mist", "advdm"]),
        (True, {"face_sim": 0.1}, ["mist", "advdm"]),
    ],
)
def test_real_faces_are_ranked_by_identity_where_all_methods_have_it(records, board, cohort, drawn, advdms, order):
    both = records("advdm", 0.9, 0.9, cohort=cohort(2, drawn=drawn), metrics=advdms)
    both += records("mist", 0.5, 0.5, cohort=cohort(2, drawn=drawn), metrics={"face_sim": 0.4})
    assert ranks(board(both)) == [(order[0], 1, ""), (order[1], 2, "")]
