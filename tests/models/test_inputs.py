"""Bags as Python users pass them."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV, StratifiedKFold

from bagwise import BagwiseError, load_model, make_model, read_bags
from bagwise.experiments import cross_validate
from tests.support.centroid import planted_bags
from tests.support.memory import head, scan_of

BAGS, Y, _ = planted_bags(24, shift=8.0)
NAMES = [f"feature_{number}" for number in range(BAGS[0].shape[1])]
FRAMES = [pd.DataFrame(bag, columns=NAMES) for bag in BAGS]


@pytest.fixture(scope="module")
def model():
    return make_model("top-logistic").fit(FRAMES, Y)


def table(folder, frames):
    rows = [frame.assign(bag=f"b{n}", label=Y[n]) for n, frame in enumerate(frames)]
    pd.concat(rows).to_csv(folder / "bags.csv", index=False)
    return read_bags(folder / "bags.csv")


def test_named_features_are_found_by_name(model, tmp_path):
    expected = model.predict_proba(BAGS)
    mixed = [frame[NAMES[::-1]] if n % 2 else frame for n, frame in enumerate(FRAMES)]
    wider = table(tmp_path, [frame.assign(feature_00a=1.0) for frame in FRAMES])
    for bags in (mixed, wider):
        np.testing.assert_allclose(model.predict_proba(bags), expected, atol=1e-6)
    np.testing.assert_array_equal(
        make_model("top-logistic").fit(mixed, Y).predict_proba(BAGS), expected
    )


def test_other_features_are_refused(model, tmp_path):
    others = table(tmp_path, [frame.add_suffix("_b") for frame in FRAMES])
    with pytest.raises(BagwiseError, match=r"lacks features.*feature_0"):
        model.predict(others)
    make_model("top-logistic").fit(others, Y).save(tmp_path / "model")
    with pytest.raises(BagwiseError, match=r"lacks features.*feature_0_b"):
        load_model(tmp_path / "model").explain(FRAMES[0])


def test_the_score_takes_labels_in_any_spelling(model):
    truth = np.r_[1 - Y[:6], Y[6:]]
    expected = (model.predict(BAGS) == truth).mean()
    for labels in (truth, truth.astype(str), np.where(truth, "Yes", "no")):
        assert model.score(BAGS, labels) == expected


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        (lambda model: model.predict(scan_of(head(0)[0])), r"\[scan\]"),
        (lambda model: model.predict("export"), "read_scans"),
        (lambda model: make_model("vgpmil", seed=1), "random_state"),
        (lambda model: cross_validate(GridSearchCV(model, {}), BAGS, Y), "make_model"),
        (lambda model: cross_validate(model, BAGS, Y, folds=StratifiedKFold()), "splitter"),
    ],
)
def test_a_slip_gets_its_remedy(model, call, remedy):
    with pytest.raises(BagwiseError, match=remedy):
        call(model)
