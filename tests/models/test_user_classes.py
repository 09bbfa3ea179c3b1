"""A user's own encoder, pooling layer or estimator."""

import sys
from typing import ClassVar

import numpy as np
import pytest
import torch
from torch import nn

from bagwise import BagwiseError, load_model, make_model
from bagwise.experiments.grid import ModelSpec, expand
from bagwise.models import VGPMIL, CustomNetwork, MaxMIL, TwoStage
from bagwise.models.registry import model_class
from bagwise.nn.pooling import AttentionPooling
from bagwise.utils.parallel import parallel_map
from bagwise.utils.state import read_state, write_state
from tests.support.centroid import Centroid, planted_bags

BAGS, Y, _ = planted_bags(24, shift=8.0)
QUICK = {"epochs": 2, "members": 1}
MODULE = """
from {name}_helper import FACTOR, scaled
from tests.support.centroid import Centroid

class Mine(Centroid):
    pass
"""


@pytest.fixture
def module(tmp_path, monkeypatch):
    """The name of a module in the current folder, which is not on sys.path."""
    name = f"mine_{tmp_path.name}"
    (tmp_path / f"{name}.py").write_text(MODULE.format(name=name))
    (tmp_path / f"{name}_helper.py").write_text("FACTOR = 1\ndef scaled(x): return FACTOR * x\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    return name


def with_pooling(forward, base=nn.Module, *arguments):
    class Pooling(base):
        pass

    class Mine(CustomNetwork):
        def build_pooling(self, width):
            return Pooling(*arguments)

    Pooling.forward = lambda _, x, mask: forward(x, mask)
    return Mine(**QUICK)


@pytest.mark.parametrize("base", [(nn.Module,), (AttentionPooling, 128)])
def test_a_pooling_layer_always_gets_three_dimensions_and_a_mask(base):
    def forward(x, mask):
        assert (x.ndim, mask.shape, mask.dtype) == (3, x.shape[:2], torch.bool)
        assert not x[~mask].any()
        return torch.cat([x.sum(1), mask.sum(1, keepdim=True)], dim=1), x[..., 0]

    model = with_pooling(forward, *base).fit(BAGS, Y)
    for bags in (BAGS, BAGS[:1]):
        first = model.explain_all(bags)[0]
        assert first.embedding[-1] == len(BAGS[0])
        expected = torch.tensor(model.embed(BAGS[0])[:, 0]).softmax(0)
        np.testing.assert_allclose(first.attention, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda x, mask: x.mean(1), "another result when it is padded"),
        (lambda x, mask: x.amax(1), "another result when it is padded"),
        (lambda x, mask: x, r"must return \(bags, features\)"),
    ],
)
def test_a_pooling_layer_that_breaks_the_contract_is_refused(forward, message):
    with pytest.raises(BagwiseError, match=message):
        with_pooling(forward).fit(BAGS, Y)


class Narrow(CustomNetwork):
    units: int = 5

    def build_encoder(self, shape):
        return nn.Sequential(nn.Linear(shape[0], self.units), nn.BatchNorm1d(self.units))


class OwnGP(VGPMIL):
    pass


class OwnMax(MaxMIL):
    name = "max"


@pytest.mark.parametrize("model", [Narrow(units=7, **QUICK), Centroid(), OwnGP(), OwnMax(**QUICK)])
def test_a_users_model_loads_only_as_its_own_class(model, tmp_path):
    kind, path = type(model), tmp_path / "model"
    model.fit(BAGS, Y).save(path)
    loaded = load_model(path, kind)
    assert (type(loaded), loaded.get_params()) == (kind, model.get_params())
    np.testing.assert_array_equal(loaded.predict_proba(BAGS), model.predict_proba(BAGS))
    with pytest.raises(BagwiseError, match=f"--model {kind.__module__}:{kind.__name__}"):
        load_model(path)
    for other in (MaxMIL, type("Other", (kind,), {})):
        with pytest.raises(BagwiseError, match="holds the model"):
            load_model(path, other)


def test_a_class_that_changed_since_saving_is_named_as_the_cause(tmp_path, monkeypatch):
    Narrow(**QUICK).fit(BAGS, Y).save(tmp_path / "model")
    monkeypatch.setattr(Narrow, "build_encoder", lambda _, shape: nn.Linear(shape[0], 2))
    with pytest.raises(BagwiseError, match="may have changed since"):
        load_model(tmp_path / "model", Narrow)


def test_a_warm_start_from_its_own_file_or_from_its_parents(tmp_path):
    for source, kind in ((Narrow, Narrow), (MaxMIL, type("Child", (MaxMIL,), {}))):
        first, path = source(**QUICK).fit(BAGS, Y), str(tmp_path / source.name)
        first.save(path)
        tuned = kind(init=path, learning_rate=1e-9, **QUICK).fit(BAGS, Y)
        name = "encoder.module.0.weight" if kind is Narrow else "encoder.hidden.weight"
        np.testing.assert_allclose(tuned.weights_[0][name], first.weights_[0][name], atol=1e-6)


class OwnTwoStage(TwoStage):
    pass


@pytest.mark.parametrize("source", [TwoStage, OwnTwoStage])
def test_a_subclass_of_two_stages_starts_from_its_own_file_or_its_parents(source, tmp_path):
    quick, path = {"epochs": 2, "inducing_points": 8}, str(tmp_path / "first")
    first = source(**quick).fit(BAGS, Y)
    first.save(path)
    tuned = OwnTwoStage(init=path, learning_rate=1e-9, random_state=1, **quick).fit(BAGS, Y)
    ours, theirs = (one.first_stage_.weights_[0]["encoder.hidden.weight"] for one in (tuned, first))
    np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_loading_imports_nothing_that_the_file_names(module, tmp_path, cli):
    Centroid().fit(BAGS, Y).save("model")
    sys.path.append(str(tmp_path))
    state = read_state("model")
    write_state("by-class", state | {"class": f"{module}:Mine"})
    del state["class"]
    write_state("by-name", state | {"name": f"{module}:Mine"})
    write_state("odd", state | {"class": "x:Y; echo"})
    status, _, complaint = cli("predict", "by-class", "bags.csv", "-o", "results")
    assert status == 2
    assert f"{module}:Mine" in complaint.replace("\n", "")
    for name in ("by-class", "by-name"):
        with pytest.raises(BagwiseError):
            load_model(name)
        with pytest.raises(BagwiseError):
            make_model("max", init=name).fit(BAGS, Y)
    assert module not in sys.modules
    with pytest.raises(BagwiseError, match="--model MODULE:CLASS,"):
        load_model("odd")
    assert type(load_model("by-class", f"{module}:Mine")).__module__ == module


def test_a_model_that_would_not_load_again_is_not_saved(tmp_path):
    class Forgetful(Centroid):
        stored: ClassVar = {}

    class Unstorable(Centroid):
        def _fit(self, data):
            self.lines_ = {1, 2}

    for model, cause in ((Forgetful(), "lines_ would be lost"), (Unstorable(), "holds a set")):
        with pytest.raises(BagwiseError, match=f"{model.name} cannot be saved.*{cause}"):
            model.fit(BAGS, Y).save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent_module:Mine", "Cannot import absent_module"),
        ("my_models.py:Mine", "Write package.module:Class"),
        ("json:Absent", "has no class Absent"),
        ("torch.nn:Linear", "subclass bagwise.models.CustomNetwork"),
        ("bagwise.models:BagClassifier", "must implement _fit and _infer"),
    ],
)
@pytest.mark.usefixtures("module")
def test_a_name_that_is_no_model_class(name, message):
    with pytest.raises(BagwiseError, match=message):
        make_model(name)


def test_kept_results_do_not_outlive_an_edit(module, tmp_path):
    model = make_model(f"{module}:Mine")
    before = model.settings_key()
    assert model.settings_key() == before
    (tmp_path / f"{module}_helper.py").write_text("FACTOR = 2\n")
    assert model.settings_key() != before
    of_notebook = type("Mine", (Centroid,), {"__module__": "a_notebook"})()
    assert of_notebook.settings_key() != of_notebook.settings_key()


def test_compare_tells_models_apart_by_name():
    names = [one.label for one in expand([*map(ModelSpec, [OwnGP, "vgpmil", "abmil", "att-mil"])])]
    assert names == ["OwnGP", "vgpmil", "att-mil"]
    with pytest.raises(BagwiseError, match="Two different models are named max"):
        expand([ModelSpec(OwnMax), ModelSpec("max")])


def test_workers_that_started_earlier_find_the_class(module):
    list(parallel_map(abs, [1, 2], "Starting workers", prefer="processes"))
    models = [model_class(f"{module}:Mine")(random_state=seed) for seed in (1, 2)]
    shown = parallel_map(repr, models, "In workers", prefer="processes")
    assert list(shown) == ["Mine(random_state=1)", "Mine(random_state=2)"]
