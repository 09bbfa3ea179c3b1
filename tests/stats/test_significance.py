import itertools

import numpy as np
import pytest

from bagwise.stats.significance import holm, runs_for_significance, wilcoxon


def test_wilcoxon_counts_the_signs_that_are_as_extreme():
    differences = np.array([1, -2, 3, 4, 5, -6, 7, 8]) / 100
    sums = np.array(list(itertools.product([-1, 1], repeat=8))) @ np.arange(1, 9)
    expected = np.mean(np.abs(sums) >= 20)
    assert wilcoxon(0.8 + differences, np.full(8, 0.8)) == pytest.approx(expected)


def test_five_runs_cannot_go_below_one_in_sixteen():
    assert wilcoxon([0.9, 0.91, 0.92, 0.93, 0.94], [0.5] * 5) == pytest.approx(0.0625)
    assert [runs_for_significance(pairs) for pairs in (1, 3, 36)] == [6, 7, 11]


def test_equal_and_undefined_runs_show_no_difference():
    assert wilcoxon([0.1 + 0.2, 1, np.nan], [0.3, 1, 0.5]) == 1
    assert np.isnan(wilcoxon([np.nan], [np.nan]))


def test_holm_steps_down_and_never_reorders():
    assert holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])
    assert holm([0.02, np.nan, 0.9]) == pytest.approx([0.06, np.nan, 1], nan_ok=True)
