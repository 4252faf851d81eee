"""Records of users' own code, of other programs' images and of other labs."""

from cloakbench.analysis.borrowed import standing_in
from cloakbench.analysis.view import View
from cloakbench.store.records import OwnCode


def made_by(kind, name, code):
    return {"own": {f"{kind} {name}": OwnCode(kind=kind, name=name, code=code)}}


def test_two_versions_of_a_metric_are_never_ranked_together(board, records, forget_own_code):
    old = records("mist", 0.1, 0.2, metrics={"red": 1.0}, **made_by("generation", "red", "old"))
    new = records("sds", 0.1, 0.2, metrics={"red": 2.0}, **made_by("generation", "red", "new"))
    shown = board(old + new)
    assert shown.long().query("metric == 'red'").method.tolist() == ["sds", "sds"]
    assert "edited" in shown.not_measured["red"]


def test_nor_two_versions_of_a_purifier_and_an_edited_method_is_marked(board, records):
    def rows(kind):
        old, new = (
            records("mist", 0.1, 0.2, budget=b, **made_by(kind, "x", code)) for b, code in ((4, "old"), (8, "new"))
        )
        return [(row.cell.budget, row.status) for row in board(old + new).rows]

    assert rows("purifier") == [(8, "")]
    assert rows("method") == [(4, "older code"), (8, "")]


def test_another_programs_images_can_be_scored_one_dataset_at_a_time(board, records):
    def scored(dataset, pictures, budget=8):
        measured = {"pictures": pictures, "largest_change": 8, "resized": 0, "kept": 1}
        return records(
            "glaze", 0.1, 0.2, dataset=dataset, budget=budget, method_settings={"outside": {dataset: measured}}
        )

    cells = scored("faces", "replaced", 4) + scored("faces", "a") + scored("paintings", "b")
    assert [row.cell.id for row in board(cells).rows] == ["glaze-faces-eps08", "glaze-paintings-eps08"]
    assert [row.cell.id for row in board(cells, "--protected glaze=anywhere").rows] == ["glaze-faces-eps08"]


def test_an_unfinished_cell_of_ours_does_not_displace_a_labs_whole_one(records):
    theirs, ours = records("mist", 0.1, 0.2, source="oslo"), records("mist", 0.3, 0.4)
    view = View.of_records(ours)
    assert standing_in(ours[:1], theirs, view) == theirs
    assert standing_in(ours, theirs, view) == ours
    assert standing_in(ours[:1], theirs, view, [ours[0].cell]) == ours[:1]
