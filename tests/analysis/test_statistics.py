import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies
from scipy import stats

from cloakbench.analysis.statistics import compare_pairs, holm, summarize


@given(strategies.integers(2, 30), strategies.integers(0, 999))
def test_intervals_and_tests_are_scipys(subjects, seed):
    values = pd.DataFrame(np.random.default_rng(seed).normal(size=(subjects, 2)), columns=["x", "y"])
    mean, margin = summarize(values).loc["x"]
    assert (mean - margin, mean + margin) == pytest.approx(stats.ttest_1samp(values.x, 0).confidence_interval())
    theirs, (ours, mirrored) = stats.ttest_rel(values.x, values.y), compare_pairs(values).itertuples()
    assert (ours.a, mirrored.a, mirrored.difference) == ("x", "y", -ours.difference)
    assert ours.p_holm == pytest.approx(theirs.pvalue)
    assert ours.difference + ours.margin == pytest.approx(theirs.confidence_interval().high)


def test_holm_worked_out_by_hand():
    assert holm([0.04, 0.01, 0.03, 0.005, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.025, 0.9])


def test_eight_equal_methods_are_rarely_separated():
    rng = np.random.default_rng(0)
    tables = (rng.normal(size=(20, 1)) * 5 + rng.normal(size=(20, 8)) for _ in range(400))
    assert 0.01 < np.mean([compare_pairs(pd.DataFrame(table)).separated.any() for table in tables]) < 0.06


@pytest.mark.parametrize("subjects", [4, 16, 50])
def test_the_detectable_effect_is_found_four_times_in_five(subjects):
    unit = stats.zscore(np.arange(subjects), ddof=1)
    effect = compare_pairs(pd.DataFrame({"x": unit, "y": 0 * unit})).detectable[0]
    trials = np.random.default_rng(0).normal(effect, 1, size=(subjects, 20_000))
    assert (stats.ttest_1samp(trials, 0).pvalue < 0.05).mean() == pytest.approx(0.8, abs=0.01)


def test_equal_columns_and_single_subjects_are_not_separated():
    assert not compare_pairs(pd.DataFrame({"x": [1.0, 2, 3], "y": [1.0, 2, 3]})).separated.any()
    assert not compare_pairs(pd.DataFrame({"x": [1.0], "y": [2.0]})).separated.any()
    assert summarize(pd.DataFrame({"x": [1.0]})).margin.isna().all()
    assert compare_pairs(pd.DataFrame({"x": [1.0, 2]})).empty
