from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import brier_score_loss, recall_score

from bagwise import BagwiseError, load_model, make_model
from bagwise.models.recalibration import CalibrationGoal, recalibrate
from tests.support.centroid import Centroid, planted_bags

HOME, HOME_Y, _ = planted_bags(60, shift=2.5)


def elsewhere(count, seed):
    """Another scanner, on which everything looks fainter."""
    bags, y, _ = planted_bags(count, shift=2.5, seed=seed)
    return [bag - 1 for bag in bags], y


BAGS, Y = elsewhere(400, 1)
NEW, NEW_Y = elsewhere(1000, 2)


@pytest.fixture(scope="module")
def model():
    return make_model("top-logistic").fit(HOME, HOME_Y)


def test_a_copy_reaches_the_target_on_new_bags_and_knows_its_bags(model, tmp_path):
    before = model.predict_proba(NEW)[:, 1]
    model.recalibrated(BAGS, Y, target_sensitivity=0.9).save(tmp_path / "local.bagwise")
    local = load_model(tmp_path / "local.bagwise")
    after = local.predict_proba(NEW)[:, 1]
    assert recall_score(NEW_Y, model.predict(NEW)) < 0.7
    assert recall_score(NEW_Y, local.predict(NEW)) == pytest.approx(0.9, abs=0.04)
    assert brier_score_loss(NEW_Y, after) < brier_score_loss(NEW_Y, before) - 0.03
    np.testing.assert_array_equal(after.argsort(), before.argsort())
    np.testing.assert_array_equal(model.predict_proba(NEW)[:, 1], before)
    assert "sensitivity was 0.905 (0.856 to 0.942), among 200 positive" in local.notes_[-1]
    seen = local.explain_all([HOME[0], BAGS[0], NEW[0]])
    assert [one.seen_in_training for one in seen] == [True, False, False]
    assert [one.seen_in_calibration for one in seen] == [False, True, False]
    again = local.recalibrated(NEW, NEW_Y)
    assert (len(again.calibration_digests_), again.notes_[-2][:19]) == (1000, "Calibrated on 1,000")
    assert not local.fit(HOME, HOME_Y).calibration_digests_


def test_a_prevalence_moves_the_odds_by_bayes_rule_and_keeps_the_decisions(model):
    plain, rare = (model.recalibrated(BAGS, Y, prevalence=share) for share in (None, 0.1))
    odds = [np.divide(*local.predict_proba(NEW).T[::-1]) for local in (plain, rare)]
    np.testing.assert_allclose(odds[1], odds[0] / 9, rtol=1e-6)
    np.testing.assert_array_equal(rare.predict(NEW), plain.predict(NEW))
    assert model.recalibrated(BAGS, Y, prevalence=0.1, threshold=0.3).threshold_ == 0.3


def test_a_threshold_and_a_prevalence_need_no_labels(model):
    cut = model.recalibrated(BAGS, threshold=0.2)
    np.testing.assert_array_equal(cut.predict(NEW), model.predict_proba(NEW)[:, 1] >= 0.2)
    assert not cut.calibration_digests_
    rare = model.recalibrated(BAGS, prevalence=0.05)
    assert rare.predict_proba(BAGS)[:, 1].mean() == pytest.approx(0.05)


def test_training_bags_and_their_patients_are_left_out_and_copies_count_once(model):
    plain = model.recalibrated(BAGS, Y, target_sensitivity=0.9)
    bags, y = [*HOME[:2], NEW[0], *BAGS, *BAGS[:50]], [0, 1, 0, *Y, *Y[:50]]
    mixed = model.recalibrated(bags, y, ["a", "b", "a"] + [None] * 450, target_sensitivity=0.9)
    assert mixed.threshold_ == pytest.approx(plain.threshold_, abs=1e-5)
    assert mixed.notes_[-1] == plain.notes_[-1]
    assert "left out 3 scans" in mixed.notes_[-3]


def test_a_positive_that_is_out_of_scope_is_a_miss_at_any_threshold(model):
    predictions = model.explain_all(BAGS)
    for bag in range(1, 20, 2):
        predictions[bag] = replace(predictions[bag], out_of_scope=True, warning="No brain.")

    def fitted(target):
        goal = CalibrationGoal(target_sensitivity=target)
        return recalibrate(model, predictions, Y[:, None] * 1.0, [None] * 400, goal)

    assert fitted(0.9).sensitivity.value == np.mean(fitted(0.9).after.y_pred[1::2] == 1) == 0.905
    assert fitted(0.99).sensitivity.value == 0.95
    assert "about 0.95, not 0.99" in fitted(0.99).notes[0]


def two_findings(count, seed, offset=0):
    random = np.random.default_rng(seed)
    kinds, bags = np.arange(count) % 3, random.normal(size=(count, 4, 3)) + offset
    bags[np.arange(count), 0, kinds] += 3 * (kinds > 0)
    return list(bags), kinds


def test_several_labels_are_calibrated_as_far_as_the_table_holds_them():
    (home, kinds), (bags, local) = two_findings(90, 0), two_findings(300, 1, -1)
    model = Centroid().fit(home, pd.DataFrame({"a": kinds == 1, "b": kinds == 2}))
    y = pd.DataFrame({"b": local == 2, "a": local == 1})
    both = model.recalibrated(bags, y, target_sensitivity=0.9)
    assert recall_score(y[["a", "b"]], both.predict(bags), average=None).tolist() == [0.91, 0.91]
    rare = model.recalibrated(bags, y, target_sensitivity=0.9, prevalence=0.1)
    np.testing.assert_array_equal(rare.predict(bags), both.predict(bags))
    assert (rare.predict_proba(bags) < both.predict_proba(bags)).all()
    for given, changed in ((y[["b"]], [0, 0, 1]), (local > 0, [1, 0, 0])):
        partly = model.recalibrated(bags, given)
        assert (partly.calibrator_.slopes != model.calibrator_.slopes).tolist() == changed
        assert "is unchanged" in " ".join(partly.notes_)


@pytest.mark.parametrize("first", ["none", "c"])
def test_several_classes_get_better_probabilities_and_have_no_threshold(first):
    names = np.array([first, "a", "b"])
    (home, kinds), (bags, local) = two_findings(90, 0), two_findings(300, 1, -1)
    model = Centroid().fit(home, names[kinds])
    truth = names[local][:, None] == model.classes_
    old, new = (m.predict_proba(bags) for m in (model, model.recalibrated(bags, names[local])))
    assert np.square(new - truth).mean() < 0.8 * np.square(old - truth).mean()
    with pytest.raises(BagwiseError, match="no threshold to set"):
        model.recalibrated(bags, names[local], target_sensitivity=0.9)


@pytest.mark.parametrize(
    ("arguments", "goal", "message"),
    [
        ((BAGS, Y), {"target_sensitivity": 95}, "such as 0.95"),
        ((BAGS, Y), {"prevalence": 1}, "between 0 and 1"),
        ((BAGS, Y), {"target_sensitivity": 0.9, "threshold": 0.2}, "or a threshold"),
        ((BAGS,), {"target_sensitivity": 0.9}, "Without labels"),
        ((BAGS[:9], Y[:9]), {}, "have 4 and 5"),
        ((BAGS[:40], Y[:40], np.arange(40) // 10), {}, "have 4 and 4"),
        ((BAGS, Y[1:]), {}, "400 bags but 399 labels"),
        ((BAGS, Y + 1), {}, "The label 2 is none of this model's"),
        ((HOME, HOME_Y), {}, "was trained on these scans"),
    ],
)
def test_what_cannot_be_calibrated_is_refused(model, arguments, goal, message):
    with pytest.raises(BagwiseError, match=message):
        model.recalibrated(*arguments, **goal)
