import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm
from sklearn.metrics import recall_score
from statsmodels.stats.contingency_tables import mcnemar as reference

from bagwise.stats.paired import mcnemar, paired_tests


@given(st.integers(0, 400), st.integers(0, 400), st.integers(1, 9))
def test_mcnemar_equals_statsmodels(only_first, only_second, both):
    counts = [only_first, only_second, both]
    expected = reference([[both, only_first], [only_second, 0]], exact=True).pvalue
    p = mcnemar(np.repeat([1, 0, 1], counts), np.repeat([0, 1, 1], counts))
    assert p == pytest.approx(expected, rel=1e-8)


@given(st.lists(st.tuples(st.booleans(), st.booleans(), st.integers(0, 6)), min_size=1))
def test_mcnemar_swaps_a_patients_scans_together(rows):
    first, second, patients = np.array(rows, dtype=int).T
    leads = np.bincount(patients, first - second)
    sums = np.array(list(itertools.product([-1, 1], repeat=len(leads)))) @ leads
    assert mcnemar(first, second, patients) == pytest.approx(np.mean(abs(sums) >= abs(leads.sum())))


def test_the_paired_tests_equal_their_textbook_forms():
    random = np.random.default_rng(0)
    y = np.arange(90) % 3 == 0
    scores = (np.outer([1.5, 0.7], y) + random.normal(size=(2, 90)) + random.normal(size=90)).round(
        1
    )
    y_pred = (scores > 0.5) * 1.0
    y_pred[0, :2] = np.nan
    tests = {test.metric: test for test in paired_tests(y * 1, *zip(scores, y_pred, strict=True))}

    wins = (np.sign(scores[:, y, None] - scores[:, None, ~y]) + 1) / 2
    covariance = np.cov(wins.mean(axis=2)) / y.sum() + np.cov(wins.mean(axis=1)) / (~y).sum()
    gain, error = wins[0].mean() - wins[1].mean(), np.sqrt([1, -1] @ covariance @ [1, -1])
    assert tests["auc"].p == pytest.approx(2 * norm.sf(abs(gain) / error))
    assert tests["auc"].difference.low == pytest.approx(gain - norm.ppf(0.975) * error)

    for metric, among in {"sensitivity": y, "specificity": ~y, "accuracy": y | ~y}.items():
        right = (y_pred == y)[:, among]
        table = np.bincount(2 * right[0] + right[1], minlength=4).reshape(2, 2)
        assert tests[metric].p == pytest.approx(reference(table, exact=True).pvalue)
        assert tests[metric].difference.value == pytest.approx(right[0].mean() - right[1].mean())
    assert tests["sensitivity"].second == recall_score(y, y_pred[1])
