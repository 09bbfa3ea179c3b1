import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from scipy.stats import binomtest
from sklearn import metrics as reference

from bagwise.stats import curves
from bagwise.stats.bootstrap import bootstrap
from bagwise.stats.metrics import certainty_metrics, class_metrics, scan_metrics, slice_metrics


def simulated(random, count):
    truth = random.random(count) < 0.4
    return truth, expit(1.5 * (random.normal(size=count) + 1.5 * truth) - 1.4)


def values(metrics):
    return {name: estimate.value for name, estimate in metrics.items()}


def by_scikit_learn(truth, chance, indeterminate=False):
    """An indeterminate scan is predicted as a third class, which no scan has."""
    called = np.where(indeterminate, 2, chance >= 0.5)
    y_true, decided = truth * 1, called != 2
    false_rate, sensitivity, _ = reference.roc_curve(truth, chance, drop_intermediate=False)
    options = {"labels": [0, 1], "zero_division": np.nan}
    (npv, ppv), (specificity, recall), (_, f1), _ = reference.precision_recall_fscore_support(
        y_true, called, **options
    )
    of_decided = reference.recall_score(y_true[decided], called[decided], average=None, **options)
    return {
        "auc": reference.roc_auc_score(truth, chance),
        "accuracy": reference.accuracy_score(y_true, called),
        "f1": f1,
        "precision": ppv,
        "npv": npv,
        "recall": recall,
        "specificity": specificity,
        "kappa": reference.cohen_kappa_score(y_true, called),
        "brier": reference.brier_score_loss(truth, chance),
        "average_precision": reference.average_precision_score(truth, chance),
        "sensitivity_at_specificity": sensitivity[false_rate <= 0.1 + 1e-12].max(),
        "indeterminate_rate": np.mean(~decided),
        "decided_accuracy": reference.accuracy_score(y_true[decided], called[decided]),
        "decided_recall": of_decided[1],
        "decided_specificity": of_decided[0],
    }


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 10), st.booleans()), max_size=60))
def test_values_agree_with_scikit_learn_ties_and_indeterminate_scans_included(cases):
    cases = [(True, 6, False), (False, 3, False), *cases]
    truth, tenths, indeterminate = map(np.array, zip(*cases, strict=True))
    y_pred = np.where(indeterminate, np.nan, tenths >= 5)
    found = values(scan_metrics(truth, tenths / 10, y_pred, resamples=0))
    assert found == pytest.approx(by_scikit_learn(truth, tenths / 10, indeterminate), nan_ok=True)


def test_intervals_cover_95_percent():
    random = np.random.default_rng(0)

    def measured(count, resamples):
        truth, chance = simulated(random, count)
        y_pred = np.where(random.random(count) < 0.15, np.nan, chance >= 0.5)
        return scan_metrics(truth, chance, y_pred, resamples=resamples)

    true = values(measured(400_000, resamples=0))
    samples = [measured(200, resamples=400) for _ in range(400)]
    for name, value in true.items():
        covered = np.mean([found[name].low <= value <= found[name].high for found in samples])
        assert covered == pytest.approx(0.95, abs=0.035), name


def test_the_bootstrap_draws_patients_not_scans():
    truth, chance = simulated(np.random.default_rng(0), 60)
    once = scan_metrics(truth, chance)
    copied = scan_metrics(truth.repeat(5), chance.repeat(5), groups=np.arange(60).repeat(5))
    for name, estimate in once.items():
        assert vars(copied[name]) == pytest.approx(vars(estimate)), name


def test_the_bootstrap_of_a_mean_gives_its_standard_error():
    sample = np.random.default_rng(0).normal(size=400)
    mean = bootstrap(lambda w: {"mean": w @ sample / 400}, np.arange(400))["mean"]
    assert mean.high - mean.low == pytest.approx(2 * 1.96 * sample.std() / 20, rel=0.05)


def test_a_faultless_share_gets_the_exact_binomial_interval():
    recall = scan_metrics([1] * 8 + [0] * 8, [0.9] * 10 + [0.1] * 6)["recall"]
    assert (recall.low, recall.high) == pytest.approx(binomtest(8, 8).proportion_ci())


def test_no_metric_of_a_faultless_result_claims_certainty():
    found = scan_metrics([1] * 8 + [0] * 8, [0.9, 0.8] * 4 + [0.1] * 8)
    found |= certainty_metrics([0] * 9 + [1], range(10))
    assert all(estimate.low < estimate.high for estimate in found.values())
    assert found["f1"].low == pytest.approx(2 / (1 + 1 / found["recall"].low))
    assert found["kappa"].low == pytest.approx(2 * found["accuracy"].low - 1)


def test_one_class_keeps_the_metrics_that_it_can_have():
    found = scan_metrics([0, 0, 0, 0], [0.1, 0.2, 0.7, 0.3])
    assert found["specificity"].value == 0.75
    for name in ("auc", "recall", "average_precision", "sensitivity_at_specificity"):
        assert found[name].as_json()["value"] is None


def test_several_classes_agree_with_scikit_learn():
    random = np.random.default_rng(0)
    truth = random.integers(3, size=90)
    chances = np.exp(random.normal(size=(90, 3)) + np.eye(3)[truth])
    chances /= chances.sum(axis=1, keepdims=True)
    called, found = chances.argmax(axis=1), values(class_metrics(truth, chances, resamples=50))
    expected = {
        "auc": reference.roc_auc_score(truth, chances, multi_class="ovr"),
        "accuracy": reference.accuracy_score(truth, called),
        "f1": reference.f1_score(truth, called, average="macro"),
        "precision": reference.precision_score(truth, called, average="macro"),
        "kappa": reference.cohen_kappa_score(truth, called),
        "brier": 3 * reference.mean_squared_error(np.eye(3)[truth], chances),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_a_faultless_choice_of_classes_claims_no_certainty():
    y_true = np.repeat([0, 1, 2], [4, 8, 8])
    found = class_metrics(y_true, 0.1 + 0.7 * np.eye(3)[y_true])
    lowest = [binomtest(count, count).proportion_ci().low for count in (4, 8, 8, 20)]
    assert (found["auc"].value, found["auc"].high) == (1, 1)
    assert found["auc"].low == pytest.approx(np.mean(lowest[:3]))
    assert found["accuracy"].low == pytest.approx(lowest[3])
    assert [name for name, estimate in found.items() if estimate.low > 0.9] == []


def test_slice_metrics_pool_slices_and_share_ties():
    truth = [[0, 1, 0], [1, 0], [0, 0], [1, 0, np.nan]]
    scores = [[0.1, 0.9, 0.2], [0.3, 0.8], [0.4, 0.1], [0.6, 0.6, 1.0]]
    found = values(slice_metrics(truth, scores))
    pooled = reference.roc_auc_score(np.concatenate(truth)[:-1], np.concatenate(scores)[:-1])
    assert found == pytest.approx({"slice_auc": pooled, "top_slice_hit": (1 + 0 + 0.5) / 3})


def test_slice_metrics_without_a_positive_slice_are_undefined():
    assert np.isnan(list(values(slice_metrics([[0, 0]], [[0.1, 0.2]])).values())).all()


def test_errors_among_the_most_certain():
    wrong = [0, 0, 1, 0, 0, 0, 0, 1, 1, 1]
    found = values(certainty_metrics(wrong, np.arange(10) / 10))
    assert found == pytest.approx({"certain_error": 1 / 7, "certain_error_ratio": (1 / 7) / 0.4})
    assert certainty_metrics(wrong, np.ones(10))["certain_error_ratio"].value == pytest.approx(1)


def test_curves_agree_with_their_metrics():
    truth, chance = simulated(np.random.default_rng(1), 150)
    chance = chance.round(1)
    expected = by_scikit_learn(truth, chance)
    roc, precision = curves.roc_curve(truth, chance), curves.precision_recall_curve(truth, chance)
    assert np.trapezoid(roc.y, roc.x) == pytest.approx(expected["auc"])
    assert np.diff(precision.x) @ precision.y[1:] == pytest.approx(expected["average_precision"])
    errors = curves.error_curve([0, 1, 0, 1], [0.1, 0.5, 0.2, 0.9])
    assert errors.y == pytest.approx([0, 0, 1 / 3, 1 / 2])


def test_reliability_bins_have_wilson_intervals():
    found = curves.reliability_curve([0] * 9 + [1] + [1] * 7 + [0] * 3, [0.1] * 10 + [0.8] * 10)
    assert np.array([found.predicted, found.observed]).ravel() == pytest.approx(
        [0.1, 0.8, 0.1, 0.7]
    )
    wilson = binomtest(7, 10).proportion_ci(method="wilson")
    assert (found.low[1], found.high[1]) == pytest.approx(wilson)
