import numpy as np
import pytest
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from bagwise.stats.delong import Placements, auc


def paired_scores(seed, count=80):
    random = np.random.default_rng(seed)
    truth = random.random(count) < 0.4
    first = truth + random.normal(size=count)
    return truth, first.round(1), (first + random.normal(size=count)).round(1)


def covariance_by_pairs(truth, *models):
    """Equation 5 of DeLong et al., from the full table of positive-negative pairs."""
    wins = [(np.sign(s[truth, None] - s[None, ~truth]) + 1) / 2 for s in models]
    of_positives = np.cov([table.mean(axis=1) for table in wins]) / truth.sum()
    return of_positives + np.cov([table.mean(axis=0) for table in wins]) / (~truth).sum()


@pytest.mark.parametrize("seed", range(3))
def test_interval_and_test_agree_with_the_table_of_pairs(seed):
    truth, first, second = paired_scores(seed)
    covariance = covariance_by_pairs(truth, first, second)
    areas = roc_auc_score(truth, first), roc_auc_score(truth, second)
    found = auc(truth, first)
    assert found.value == pytest.approx(areas[0])
    assert (found.low, found.high) == pytest.approx(
        norm.interval(0.95, areas[0], covariance[0, 0] ** 0.5)
    )
    difference, p = Placements.of(truth, first).against(Placements.of(truth, second))
    error = np.sqrt([1, -1] @ covariance @ [1, -1])
    assert difference.value == pytest.approx(areas[0] - areas[1])
    assert p == pytest.approx(2 * norm.sf(abs(areas[0] - areas[1]) / error))


def test_copies_of_a_patients_scan_do_not_narrow_the_interval():
    truth, scores, _ = paired_scores(0)
    copied = auc(truth.repeat(4), scores.repeat(4), np.arange(80).repeat(4))
    assert vars(copied) == pytest.approx(vars(auc(truth, scores)))


def test_intervals_of_slices_within_patients_cover_95_percent():
    random = np.random.default_rng(0)
    patients, true_auc, covered = np.arange(80).repeat(10), norm.cdf(0.5), 0
    for _ in range(1000):
        truth = random.random(800) < random.choice([0, 0.6], 80)[patients]
        found = auc(
            truth, truth + random.normal(size=80)[patients] + random.normal(size=800), patients
        )
        covered += found.low <= true_auc <= found.high
    assert covered / 1000 == pytest.approx(0.95, abs=0.02)


def test_equal_models_are_told_apart_5_percent_of_the_time():
    random = np.random.default_rng(0)
    truth, rejected = np.arange(100) % 2, 0
    for _ in range(1000):
        first, second = truth + random.normal(size=100) + random.normal(size=(2, 100))
        rejected += Placements.of(truth, first).against(Placements.of(truth, second))[1] < 0.05
    assert rejected / 1000 == pytest.approx(0.05, abs=0.02)


def test_several_runs_give_their_mean_auc():
    truth, first, second = paired_scores(1)
    mean = (roc_auc_score(truth, first) + roc_auc_score(truth, second)) / 2
    assert auc(truth, [first, second]).value == pytest.approx(mean)


def test_a_perfect_ranking_of_few_scans_is_not_certain():
    found = auc([0] * 10 + [1] * 5, range(15))
    assert (found.value, found.low, found.high) == pytest.approx((1, 0.025**0.2, 1))


def test_one_class_has_no_auc_and_one_positive_no_interval():
    assert auc([1, 1], [0.2, 0.3]).as_json() == {"value": None, "low": None, "high": None}
    assert auc([0, 0, 1], [0.2, 0.5, 0.3]).as_json() == {"value": 0.5, "low": None, "high": None}


def test_a_model_does_not_differ_from_itself():
    placed = Placements.of(*paired_scores(0)[:2])
    assert placed.against(placed)[1] == 1
