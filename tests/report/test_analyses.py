"""On planted effects."""

import numpy as np
import pytest

from cloakbench.analysis.results import Results

RNG = np.random.default_rng


def curve(records, method, *points, **options):
    return [
        record
        for budget, (psnr, likeness) in zip((4, 8, 16), points, strict=False)
        for record in records(method, likeness - 0.1, likeness + 0.1, budget=budget, metrics={"psnr": psnr}, **options)
    ]


def test_equal_visibility_reverses_a_lead_that_was_bought_with_visibility(records, board):
    cells = curve(records, "advdm", (34, 0.6), (24, 0.4)) + curve(records, "mist", (40, 0.7), (30, 0.45))
    results = Results(board(cells + curve(records, "sds", (50, 0.9), (45, 0.95))))
    tradeoff = results.tradeoffs["faces"]
    assert [standings.ranking.order[0] for standings in results.standings] == ["advdm", "advdm"]
    assert tradeoff.levels == pytest.approx([33.6, 32, 30.4])
    contest = tradeoff.at(32)
    assert {name: contest.estimates[name].mean for name in contest.order} == pytest.approx({"mist": 0.5, "advdm": 0.56})
    assert contest.order == ["mist", "advdm"]  # and nothing for sds, which is never that visible
    assert [(point.method, point.budget) for point in tradeoff.front] == [
        ("advdm", 8),
        ("mist", 8),
        ("advdm", 4),
        ("mist", 4),
        ("sds", 4),
    ]


def test_datasets_that_order_the_methods_in_reverse_disagree(records, board, cohort):
    cells = []
    for place, method in enumerate(("advdm", "mist", "sds")):
        cells += records(method, place, place)
        cells += records(method, -place, -place, dataset="paintings", cohort=cohort(2, family="paintings"))
    (agreement,) = Results(board(cells)).agreements
    assert (agreement.tau, agreement.orders["paintings"]) == (-1, ["sds", "mist", "advdm"])


def test_a_planted_correlation_is_found_and_an_absent_one_is_not(records, board):
    psnr, ssim, noise = RNG(0).normal(size=(3, 200))
    clean = records("clean", *(0.6 * psnr + 0.8 * noise))
    for record, a, b in zip(clean, psnr, ssim, strict=True):
        record.training_set = {"psnr": a, "ssim": b, "lpips": 0.5}
    found = Results(board(clean + records("mist", *noise))).correlations["faces"]
    ((_, low, high),), ((_, none_low, none_high),), (constant,) = found.by_trait.values()
    assert found.subjects == 200
    assert 0.4 < low < 0.6 < high < 0.75
    assert none_low < 0 < none_high
    assert constant is None


def test_planted_shares_of_variance_are_found(records, board):
    subjects, cells = np.resize([-1, 1], 300) * 0.5**0.5, []
    for method, effect in (("advdm", 0.3**0.5), ("mist", -(0.3**0.5)), ("noise", 99)):
        for budget, shift in ((4, 0.1**0.5), (8, -(0.1**0.5))):
            chance = RNG([budget, len(method)]).normal(0, 0.1**0.5, 300)
            cells += records(method, *(subjects + effect + shift + chance), budget=budget)
    variance = Results(board(cells)).variances["faces"]
    assert variance.grid == (300, 2, 2)
    assert variance.shares["dino_sim"] == pytest.approx([0.525, 0.3, 0.1], abs=0.03)


def test_a_planted_effect_of_the_selection_is_found_in_pairs(records, board, cohort):
    subjects, cells = RNG(0).normal(0.7, 0.1, 12), []
    for dataset, selection, gain in (("a_mixed", "mixed", 0.02), ("faces", "first", 0), ("wide", "diverse", 0)):
        same = {"dataset": dataset, "cohort": cohort(12, selection=selection)}
        chance = RNG(len(dataset)).normal(0, 0.003, (2, 12))
        cells += records("clean", *(subjects + gain + chance[0]), **same)
        cells += records("mist", *(subjects - 0.2 + chance[1]), **same)
    results = Results(board(cells))
    (variants,) = results.variants
    (_, clean), (_, mist) = variants.contests
    assert list(variants.selections.values()) == ["first", "mixed", "diverse"]
    assert [clean.separated("faces", name) for name in ("a_mixed", "wide")] == [True, False]
    assert not mist.pairs.separated.any()
    assert results.agreements == []
