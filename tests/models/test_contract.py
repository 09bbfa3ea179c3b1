"""What every model in the catalogue must do."""

import json
import pickle
from functools import cache

import numpy as np
import pytest
import safetensors
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import roc_auc_score

import bagwise
from bagwise import BagwiseError, load_model, make_model
from bagwise.models import MODELS
from tests.support.centroid import planted_bags

QUICK = {"epochs": 8, "learning_rate": 0.02, "inducing_points": 8, "trees": 12, "rounds": 3}
QUICK["members"] = 1
# Its training paints bleeds into head CT, so its own tests give it scans.
FOR_SCANS_ONLY = {"bleed-net"}

BAGS, TRUTH, _ = planted_bags(40, shift=8.0)
NEW_BAGS, NEW_TRUTH, NEW_MARKS = planted_bags(40, shift=8.0, seed=1)
# The positive class sorts first, so nothing can pass by the order of the classes.
WORDS = np.array(["normal", "bleed"])

every_model = pytest.mark.parametrize("name", [n for n in MODELS if n not in FOR_SCANS_ONLY])


def unfitted(name):
    known = make_model(name).get_params()
    settings = {key: value for key, value in QUICK.items() if key in known}
    return make_model(name, pos_label="bleed", **settings)


@cache
def fitted(name):
    return unfitted(name).fit(BAGS, WORDS[TRUTH])


@pytest.mark.parametrize("name", MODELS)
def test_is_importable_and_clones_with_its_settings(name):
    model = make_model(name, random_state=7)
    assert type(model) is getattr(bagwise.models, MODELS[name].attribute)
    assert model.name == name
    assert clone(model).get_params() == model.get_params()
    assert clone(model).set_params(random_state=3).random_state == 3


@every_model
def test_learns_and_answers_in_the_users_labels(name):
    model = fitted(name)
    probabilities = model.predict_proba(NEW_BAGS)
    assert model.classes_.tolist() == ["bleed", "normal"]
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert roc_auc_score(NEW_TRUTH, probabilities[:, 0]) > 0.8
    assert model.predict(NEW_BAGS).tolist() == WORDS[(probabilities[:, 0] >= 0.5) * 1].tolist()


@every_model
def test_instance_scores_find_the_planted_instances(name):
    scores = fitted(name).instance_scores(NEW_BAGS)
    assert [len(own) for own in scores] == [len(bag) for bag in NEW_BAGS]
    joined = np.concatenate(scores)
    assert 0 <= joined.min() <= joined.max() <= 1
    assert roc_auc_score(np.concatenate(NEW_MARKS), joined) > 0.8


@every_model
def test_a_bag_of_any_size_gets_the_same_answer_in_any_company(name):
    model = fitted(name)
    ragged = [NEW_BAGS[0][:1], np.concatenate(NEW_BAGS[:20]), NEW_BAGS[1]]
    for bag, together in zip(ragged, model.explain_all(ragged), strict=True):
        alone = model.explain(bag)
        assert alone.probability == pytest.approx(together.probability, abs=1e-5)
        np.testing.assert_allclose(alone.scores, together.scores, atol=1e-5)
        assert 0 <= alone.uncertainty <= 1


@every_model
def test_a_second_fit_repeats_the_first_and_changes_no_input(name):
    bags = [bag.astype(np.float32) for bag in BAGS]
    again = clone(fitted(name))
    settings = again.get_params()
    assert again.fit(bags, WORDS[TRUTH]) is again
    np.testing.assert_array_equal(
        again.predict_proba(NEW_BAGS), fitted(name).predict_proba(NEW_BAGS)
    )
    assert again.get_params() == settings
    np.testing.assert_array_equal(np.concatenate(bags), np.concatenate(BAGS).astype(np.float32))


@every_model
def test_is_saved_as_arrays_and_json_and_loads_the_same(name, tmp_path):
    model, path = fitted(name), tmp_path / "model.bagwise"
    model.save(path)
    with safetensors.safe_open(path, framework="numpy") as file:
        assert json.loads(file.metadata()["model"])["name"] == name
    # Pickle is not for files, but joblib sends models to other processes with it.
    for copy in (load_model(path), pickle.loads(pickle.dumps(model))):
        assert copy.get_params() == model.get_params()
        for ours, theirs in zip(model.explain_all(BAGS), copy.explain_all(BAGS), strict=True):
            assert (ours.probability, ours.prediction) == (theirs.probability, theirs.prediction)
            np.testing.assert_array_equal(ours.scores, theirs.scores)


@every_model
def test_survives_the_least_data(name):
    bags = [np.ones((1, 3)), np.ones((2, 3)), np.zeros((1, 3))]
    model = unfitted(name).set_params(**({"epochs": 1} if "epochs" in vars(fitted(name)) else {}))
    assert np.isfinite(model.fit(bags, WORDS[[1, 1, 0]]).predict_proba(bags)).all()


@every_model
@pytest.mark.parametrize(
    ("bag", "message"),
    [
        (np.empty((0, 3)), "Bag 1 is empty"),
        (np.full((2, 3), np.nan), "Bag 1 holds NaN"),
        (np.ones((2, 4)), "Bag 1 has 4 features"),
    ],
)
def test_names_a_bad_bag(name, bag, message):
    with pytest.raises(BagwiseError, match=message):
        unfitted(name).fit([BAGS[0], bag], WORDS)
    with pytest.raises(BagwiseError, match=message):
        fitted(name).predict([BAGS[0], bag])


@every_model
def test_names_other_misuse(name):
    with pytest.raises(BagwiseError, match="only one class"):
        unfitted(name).fit(BAGS, ["bleed"] * len(BAGS))
    with pytest.raises(BagwiseError, match="4 features, but the model was trained on 3"):
        fitted(name).predict([np.ones((2, 4))])
    with pytest.raises(NotFittedError):
        unfitted(name).predict(BAGS)


@pytest.mark.parametrize("name", sorted(FOR_SCANS_ONLY))
def test_a_model_of_scans_says_so(name):
    with pytest.raises(BagwiseError, match="scans"):
        make_model(name).fit(BAGS, TRUTH)
