import numpy as np
import pytest
from sklearn import metrics as reference

from bagwise.stats.assessment import score

NAN = np.nan


def test_indeterminate_scans_have_a_column_and_count_against_both_rates():
    result = score([0, 0, 0, 0, 1, 1], [0.1] * 5 + [0.9], [0, NAN, NAN, NAN, NAN, 1])
    assert result.confusion.tolist() == [[1, 0, 3], [0, 1, 1]]
    expected = {"specificity": 0.25, "recall": 0.5, "npv": 1, "indeterminate_rate": 4 / 6}
    expected |= {"decided_specificity": 1, "decided_recall": 1}
    assert {name: result.metrics[name].value for name in expected} == pytest.approx(expected)


def test_indeterminate_scans_among_several_classes():
    y_true, y_pred = [0, 0, 0, 1, 1, 2, 2], np.array([0, NAN, NAN, 1, 2, 2, NAN])
    result = score(y_true, np.full((7, 3), 1 / 3), y_pred)
    assert result.confusion.tolist() == [[1, 0, 0, 2], [0, 1, 1, 0], [0, 0, 1, 1]]
    fourth = np.nan_to_num(y_pred, nan=3)
    expected = {
        "accuracy": 3 / 7,
        "decided_accuracy": 3 / 4,
        "recall": reference.recall_score(y_true, fourth, labels=[0, 1, 2], average="macro"),
        "kappa": reference.cohen_kappa_score(y_true, fourth),
    }
    assert {name: result.metrics[name].value for name in expected} == pytest.approx(expected)


def test_nothing_decided_is_nothing_right():
    result = score([0, 1], [0.2, 0.4], [NAN, NAN], uncertainty=[1, 1])
    assert (result.metrics["recall"].value, result.metrics["specificity"].value) == (0, 0)
    assert np.isnan([result.metrics[name].value for name in ("npv", "certain_error")]).all()
    assert result.errors is None


def test_a_scan_without_a_label_counts_only_with_its_slices():
    result = score(
        [0, 1, NAN],
        [0.2, 0.8, 0.9],
        slice_labels=[[0], [1], [0]],
        slice_scores=[[0.2], [0.8], [0.9]],
    )
    assert (result.count, result.metrics["auc"].value) == (2, 1)
    assert result.metrics["slice_auc"].value == 0.5
