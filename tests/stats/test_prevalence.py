import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import confusion_matrix, precision_score

from bagwise.stats.prevalence import decision_curve, predictive_values

Y = np.arange(120) % 3 == 0
CHANCE = (0.3 * Y + 0.7 * np.random.default_rng(0).random(120)).round(2)


def weights_for(prevalence):
    return np.where(Y, prevalence / Y.sum(), (1 - prevalence) / (~Y).sum())


@pytest.mark.parametrize("prevalence", [None, 0.05])
def test_net_benefit_equals_that_of_a_weighted_confusion_matrix(prevalence):
    curve, weights = decision_curve(Y, CHANCE, prevalence), weights_for(prevalence or Y.mean())
    for threshold, benefit, of_all in list(zip(*curve, strict=True))[::7]:
        for value, acted in ((benefit, threshold <= CHANCE), (of_all, Y | ~Y)):
            (_, fp), (_, tp) = confusion_matrix(Y, acted, sample_weight=weights)
            assert value == pytest.approx(tp - fp * threshold / (1 - threshold))


@pytest.mark.parametrize("prevalence", [0.02, 1 / 3, 0.9])
def test_predictive_values_equal_weighted_precision(prevalence):
    y_pred = np.where(np.arange(120) < 10, np.nan, CHANCE >= 0.5)
    values = predictive_values(Y, y_pred, prevalence)
    for name, result in (("ppv_at_prevalence", 1), ("npv_at_prevalence", 0)):
        expected = precision_score(
            result == Y, y_pred == result, sample_weight=weights_for(prevalence)
        )
        assert values[name].low < values[name].value < values[name].high
        assert values[name].value == pytest.approx(expected)


def test_no_false_alarm_does_not_make_the_ppv_certain():
    ppv = predictive_values(Y, Y, 0.05)["ppv_at_prevalence"]
    false_alarms = binomtest(0, 80).proportion_ci().high
    assert (ppv.value, ppv.low) == pytest.approx((1, 0.05 / (0.05 + 0.95 * false_alarms)))


def test_one_class_gives_no_predictive_values():
    assert all(np.isnan(v.value) for v in predictive_values([1, 1], [1, 0], 0.1).values())
