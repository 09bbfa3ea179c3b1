import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from statsmodels.stats.proportion import proportion_confint

from bagwise.stats.calibration import (
    Calibration,
    can_calibrate,
    patient_weights,
    threshold_for_sensitivity,
)
from bagwise.stats.estimate import exact_rate


def test_the_line_is_logistic_regression_on_platts_targets():
    random = np.random.default_rng(0)
    scores = 50 + 10 * random.normal(size=60)
    truth = (random.random(60) < expit((scores - 52) / 5)) * 1
    soft = np.where(truth, (truth.sum() + 1) / (truth.sum() + 2), 1 / (62 - truth.sum()))
    reference = LogisticRegression(C=1e12, solver="newton-cholesky", tol=1e-10).fit(
        np.tile(scores, 2)[:, None], np.repeat([1, 0], 60), sample_weight=np.r_[soft, 1 - soft]
    )
    line = Calibration.fit(scores, truth)
    expected = reference.coef_[0, 0], reference.intercept_[0]
    assert (line.slope, line.intercept) == pytest.approx(expected, rel=1e-4)


def test_separable_scores_do_not_become_certain():
    line = Calibration.fit(np.repeat([-1.0, 1.0], 8), np.repeat([0, 1], 8))
    assert expit(line.slope + line.intercept) == pytest.approx(9 / 10)


@pytest.mark.parametrize("scores", [-np.arange(20.0), np.zeros(20)])
def test_a_ranking_is_never_reversed(scores):
    assert Calibration.fit(scores, np.repeat([0, 1], 10)).slope > 0


def test_five_of_each_class_are_needed():
    assert can_calibrate(np.repeat([0, 1], 5))
    assert not can_calibrate(np.repeat([0, 1], [50, 4]))


def test_new_positives_reach_the_threshold_at_the_target_rate():
    held_out = np.random.default_rng(0).random((2000, 39))
    reached = [1 - threshold_for_sensitivity(positives, 0.9) for positives in held_out]
    assert np.mean(reached) == pytest.approx(0.9, abs=0.005)


def test_too_few_positives_give_the_lowest():
    assert threshold_for_sensitivity(np.array([0.7, 0.4, 0.9]), 0.99) == 0.4


def test_repeated_scans_of_a_patient_change_neither_the_line_nor_the_threshold():
    random = np.random.default_rng(0)
    truth = np.arange(60) % 2
    scores, patients = (
        truth + random.normal(size=60),
        np.arange(60).repeat(random.integers(1, 5, 60)),
    )
    once, weights = Calibration.fit(scores, truth), patient_weights(patients)
    repeated = Calibration.fit(scores[patients], truth[patients], weights)
    assert repeated(scores) == pytest.approx(once(scores), abs=1e-4)
    for target in (0.8, 0.9, 0.95):
        threshold = threshold_for_sensitivity(scores[patients], target, patients)
        assert threshold == threshold_for_sensitivity(scores, target)
    assert not can_calibrate(np.repeat([0, 1], 10), np.arange(20) // 3)


@pytest.mark.parametrize(("hits", "trials"), [(0, 7), (7, 7), (36, 39), (1, 200)])
def test_the_exact_interval_equals_statsmodels(hits, trials):
    rate = exact_rate(hits, trials)
    assert (rate.low, rate.high) == pytest.approx(proportion_confint(hits, trials, method="beta"))


def test_the_interval_holds_the_true_sensitivity_although_the_threshold_was_fitted():
    held = []
    for positives in np.random.default_rng(0).random((2000, 39)):
        threshold = threshold_for_sensitivity(positives, 0.9)
        rate = exact_rate(np.sum(positives >= threshold), 39)
        held.append(rate.low <= 1 - threshold <= rate.high)
    assert 0.95 <= np.mean(held) < 0.99
