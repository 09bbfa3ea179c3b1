import weakref
from dataclasses import replace

import numpy as np
import pytest

from bagwise import BagwiseError, cross_validate, make_model, read_bags
from bagwise.data import dataset, inputs
from bagwise.io.features import folder
from bagwise.io.features.files import BagFile
from bagwise.models import auto
from bagwise.models.gp import two_stage
from bagwise.training import recipes
from tests.support.feature_folders import slide_bags, write_clam

SLIDES = slide_bags(24)
ARRAYS, CORNERS, Y = map(list, zip(*SLIDES.values(), strict=True))
VALIDATION = np.arange(24) >= 16


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_clam(tmp_path_factory.mktemp("clam"), SLIDES)


@pytest.fixture
def on_disk(root, monkeypatch):
    """As if each bag were the size of a slide."""
    monkeypatch.setattr(folder, "MOST_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr(inputs, "VALUES_PER_BATCH", 1)
    monkeypatch.setattr(recipes, "_PADDED_INSTANCES_AT_ONCE", 1)
    return read_bags(root)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("att-mil", {"epochs": 2}),
        ("mean", {"epochs": 2, "max_instances": 5}),
        ("2ss", {"epochs": 1, "inducing_points": 8}),
        ("top-logistic", {}),
    ],
)
def test_bags_on_disk_give_the_results_of_bags_in_memory(on_disk, name, settings):
    ours, plain = (make_model(name, **settings).fit(bags, Y) for bags in (on_disk, ARRAYS))
    predictions = ours.explain_all(on_disk)
    np.testing.assert_allclose(predictions.probabilities, plain.predict_proba(ARRAYS), atol=1e-5)
    assert all(one.seen_in_training for one in plain.explain_all(on_disk))
    np.testing.assert_array_equal(predictions[3].coordinates["y"], CORNERS[3][:, 1])


@pytest.mark.parametrize(("name", "settings"), [("att-gp", {}), ("2ss", {"inducing_points": 8})])
def test_few_bags_are_in_memory_at_once(on_disk, monkeypatch, name, settings):
    loaded, alive, load = [], [], BagFile.load

    def counted(file):
        bag = load(file)
        loaded.append(weakref.ref(bag.base))
        alive.append(sum(reference() is not None for reference in loaded))
        return bag

    monkeypatch.setattr(BagFile, "load", counted)
    monkeypatch.setattr("bagwise.nn.network._PADDED_INSTANCES_AT_ONCE", 1)
    monkeypatch.setattr(two_stage, "_MOST_GP_INSTANCES", 180)
    model = make_model(name, epochs=1, **settings).fit(on_disk, Y)
    model.predict(on_disk)
    assert max(alive) <= 6
    assert any("sample of 10 instances" in note for note in model.notes_) == (name == "2ss")


def test_splitting_a_step_leaves_its_gradient(on_disk, monkeypatch):
    split = make_model("att-mil", epochs=2, dropout=0).fit(on_disk, Y).predict_proba(ARRAYS)
    monkeypatch.undo()
    whole = make_model("att-mil", epochs=2, dropout=0).fit(ARRAYS, Y).predict_proba(ARRAYS)
    np.testing.assert_allclose(split, whole, atol=1e-3)


def test_a_model_that_needs_all_instances_names_the_memory(on_disk, monkeypatch):
    monkeypatch.setattr(dataset, "free_bytes", lambda: 50_000)
    with pytest.raises(BagwiseError, match=r"about 91 kB for 18 kB of features.*att-mil"):
        make_model("vgpmil").fit(on_disk, Y)
    monkeypatch.setattr(auto, "_MOST_BYTES_FOR_THE_SHORT_LIST", 10_000)
    assert list(make_model("auto", epochs=1).fit(on_disk, Y).members_) == ["att-mil"]


def test_files_and_arrays_mix_and_keep_their_coordinates(on_disk):
    mixed = [*on_disk[:12], *list(on_disk)[12:]]
    held_out = cross_validate(make_model("mean", epochs=1), mixed, Y, folds=2)
    for prediction, corners in zip(held_out.answers, CORNERS, strict=True):
        np.testing.assert_array_equal(prediction.coordinates["x"], corners[:, 0])


@pytest.mark.parametrize(
    ("name", "settings"),
    [("att-mil", {"epochs": 1, "members": 2}), ("top-logistic", {}), ("2ss", {"epochs": 1})],
)
def test_a_fixed_validation_set_and_its_patients_are_never_learnt_from(name, settings):
    model, patients = make_model(name, **settings), [*range(23), 0]
    data = model.make_dataset(ARRAYS, Y, patients, validation=VALIDATION)
    others = [-bag if VALIDATION[n] or n == 0 else bag for n, bag in enumerate(ARRAYS)]
    changed = replace(data, bags=model.make_dataset(others, Y).bags, digests=["other"] * 24)
    logits = [[p.logits for p in model.fit(d).explain_all(ARRAYS)] for d in (changed, data)]
    np.testing.assert_array_equal(*logits)
    np.testing.assert_array_equal(~np.isnan(model.held_out_[:, 0]), VALIDATION)
    np.testing.assert_allclose(model.held_out_[16:], logits[1][16:], atol=1e-5)


def test_a_validation_set_must_leave_both_classes():
    model = make_model("mean")
    with pytest.raises(BagwiseError, match="fewer than two classes"):
        model.fit(model.make_dataset(ARRAYS, Y, validation=Y))
