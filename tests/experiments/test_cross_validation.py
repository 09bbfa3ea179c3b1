import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from bagwise import BagwiseError
from bagwise.experiments import cross_validate, runs
from tests.support.brightness import Brightness
from tests.support.centroid import Centroid, planted_bags
from tests.support.memory import head_scans


@pytest.fixture
def fits(monkeypatch):
    """The training set of every fit, inner ones included."""
    seen, fit = [], Centroid._fit
    monkeypatch.setattr(Centroid, "_fit", lambda self, data: seen.append(data) or fit(self, data))
    return seen


def test_answers_equal_scikit_learns_on_the_same_folds():
    bags, y, marks = planted_bags()
    folds = np.arange(60) // 2 % 3
    found = cross_validate(Centroid(), bags, y, folds=folds)
    expected = cross_val_predict(
        Centroid(), bags, y, cv=PredefinedSplit(folds), method="predict_proba"
    )
    assert found.answers.probabilities == pytest.approx(expected)
    assert found.folds.tolist() == folds.astype(str).tolist()
    metrics = found.metrics(marks)
    assert min(metrics[name].value for name in ("auc", "slice_auc", "top_slice_hit")) > 0.9


def test_no_patient_is_on_both_sides_of_any_split_inner_ones_included(monkeypatch):
    bags, y, _ = planted_bags()
    patients = np.random.default_rng(0).integers(25, size=60)
    bags[7], y[7] = bags[0], y[0]
    for bag, patient in zip(bags, patients, strict=True):
        bag[:, 2] = patient
    fit, infer, checked = Centroid._fit, Centroid._infer, []

    def noting_fit(self, data):
        self.patients_ = {bag[0, 2] for bag in data.bags}
        return fit(self, data)

    def checking_infer(self, bags):
        checked.extend((len(self.patients_), bag[0, 2] in self.patients_) for bag in bags)
        return infer(self, bags)

    monkeypatch.setattr(Centroid, "_fit", noting_fit)
    monkeypatch.setattr(Centroid, "_infer", checking_infer)
    cross_validate(Centroid(target_sensitivity=0.9), bags, y, groups=patients)
    assert len(checked) == 60 + 4 * 60
    assert not any(leaked for _, leaked in checked)


def test_given_folds_that_part_a_patient_are_mended():
    bags, y, _ = planted_bags(12)
    with pytest.warns(UserWarning, match=r"Bags \[11\] moved"):
        found = cross_validate(Centroid(), bags, y, folds=[0] * 6 + [1] * 6, groups=[*range(11), 0])
    assert found.folds[11] == found.folds[0]


@pytest.mark.parametrize(
    ("folds", "message"),
    [
        (1, "at least 2"),
        (13, "12 patients"),
        ([0, 1] * 6, "every scan of one class"),
        ([0], "1 folds"),
    ],
)
def test_impossible_folds_are_refused(folds, message):
    with pytest.raises(BagwiseError, match=message):
        cross_validate(Centroid(), *planted_bags(12)[:2], folds=folds)


def test_finished_folds_are_reused_until_anything_changes(tmp_path, fits):
    bags, y, _ = planted_bags(20)

    def new_fits(model=Centroid(), bags=bags, y=y, seed=0):  # noqa: B008
        before = len(fits)
        found = cross_validate(model, bags, y, folds=2, seed=seed, keep=tmp_path)
        return len(fits) - before, found.answers

    (count, first), (again, second) = new_fits(), new_fits()
    assert (count, again) == (2, 0)
    np.testing.assert_equal([*map(vars, second)], [*map(vars, first)])
    next(tmp_path.iterdir()).write_bytes(b"damaged")
    assert new_fits()[0] == 1
    assert new_fits(model=Centroid(random_state=1))[0] == 2
    assert new_fits(bags=[bags[0] + 1, *bags[1:]])[0] == 2
    assert new_fits(y=1 - y)[0] == 2
    assert new_fits(seed=1)[0] == 2


def test_workers_give_the_same_answers(monkeypatch, fits):
    bags, y, _ = planted_bags(20)
    here = cross_validate(Centroid(), bags, y, folds=3)
    monkeypatch.setattr(runs, "_SECONDS_WORTH_WORKERS", 0)
    monkeypatch.setattr(runs, "_has_gpu", lambda: False)
    monkeypatch.setattr("joblib.cpu_count", lambda: 2)
    there = cross_validate(clone(Centroid()), bags, y, folds=3)
    assert len(fits) == 3 + 1
    np.testing.assert_equal([*map(vars, there.answers)], [*map(vars, here.answers)])


def test_several_classes_and_several_labels():
    bags, y, _ = planted_bags(shift=6)
    second = (np.arange(60) % 4 == 0).astype(int)
    for bag in bags[::4]:
        bag[0, 1] += 6
    classes = cross_validate(Centroid(), bags, np.array(["c", "a", "b"])[y + 2 * second])
    labels = cross_validate(Centroid(), bags, pd.DataFrame({"a": y, "b": second}))
    assert classes.metrics(resamples=0)["accuracy"].value > 0.9
    assert (labels.answers.indicator == np.column_stack([y, second])).mean() > 0.9


def test_a_zeroed_or_misplaced_run_is_done_again(tmp_path, fits):
    bags, y, _ = planted_bags(30)
    first = cross_validate(Centroid(), bags, y, folds=3, keep=tmp_path).answers
    zeroed, misplaced, intact = sorted(tmp_path.iterdir())
    zeroed.write_bytes(zeroed.read_bytes()[:-40] + bytes(40))
    misplaced.write_bytes(intact.read_bytes())
    for _ in range(2):
        again = cross_validate(Centroid(), bags, y, folds=3, keep=tmp_path).answers
        np.testing.assert_array_equal(again.probability, first.probability)
        assert len(fits) == 3 + 2


def test_scans_are_preprocessed_for_all_folds_at_once(monkeypatch):
    scans, y = head_scans(range(6), size=32, slices=3)
    calls, task_for = [], Brightness.task_for
    monkeypatch.setattr(Brightness, "task_for", lambda *given: calls.append(1) or task_for(*given))
    # Unset, the field of view and the windows would be chosen by a look at the first scan.
    model = Brightness(task_settings={"image_size": 32, "field_of_view": 240, "windows": "40/80"})
    held_out = cross_validate(model, scans, y, folds=3)
    assert len(calls) == 1
    assert {len(scan.reads) for scan in scans} == {1}, "a tested scan comes from the cache"
    assert repr(held_out) == "OutOfFold(6 bags in 3 folds)"
