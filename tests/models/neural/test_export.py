"""Exported files, run by ONNX Runtime, against the models that they came from."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from torch import nn

import bagwise
from bagwise import BagwiseError, make_model
from bagwise.bags import Bags
from bagwise.models import MODELS
from bagwise.models.export import to_onnx
from bagwise.models.neural.base import NeuralClassifier
from bagwise.models.neural.staged import StagedClassifier
from bagwise.models.registry import model_class
from bagwise.nn.gp import SparseGP
from bagwise.nn.network import Stages
from bagwise.synthetic.heads import write_studies
from tests.support.centroid import planted_bags

RELEASED = Path(__file__).parents[2] / "released" / "0.2.0"
BAGS, TRUTH, _ = planted_bags(48, shift=5.0)
NEURAL = [name for name in MODELS if issubclass(model_class(name), NeuralClassifier)]
FOR_SCANS_ONLY = {"bleed-net"}


def fitted(name, y=TRUTH, **settings):
    quick = {"epochs": 2, "learning_rate": 0.02, "inducing_points": 8}
    known = make_model(name).get_params()
    settings = {key: value for key, value in quick.items() if key in known} | settings
    return make_model(name, **settings).fit(BAGS, y)


def session_of(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(to_onnx(model).content, options)


def metadata_of(session):
    return {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}


def feature_bags(sizes=(1, 2, 5, 60, 700)):
    rng = np.random.default_rng(5)
    return [rng.normal(0, 2, (size, 3)).astype(np.float32) for size in sizes]


def assert_same_answers(model, session, bags):
    for bag in bags:
        (output,) = model._infer(Bags.join([bag]))
        (ours,) = model._predictions([output], [""])
        probability, probabilities, uncertainty, logits = session.run(None, {"instances": bag})
        assert probability == pytest.approx(ours.probability, abs=1e-4)
        assert uncertainty == pytest.approx(ours.uncertainty, abs=1e-4)
        np.testing.assert_allclose(probabilities, ours.probabilities, atol=1e-4)
        np.testing.assert_allclose(expit(logits), output.scores, atol=1e-4)


@pytest.fixture(scope="module")
def heads(tmp_path_factory):
    folder = tmp_path_factory.mktemp("heads")
    truths = write_studies(folder, 6, seed=3, size=128, slices=7)
    return bagwise.read_scans(folder), [truth.label for truth in truths]


@pytest.mark.parametrize("name", [name for name in NEURAL if name not in FOR_SCANS_ONLY])
def test_every_neural_model_gives_its_own_answers(name):
    model, bags = fitted(name), feature_bags()
    session = session_of(model)
    assert_same_answers(model, session, bags)
    exported = [session.run(["probabilities"], {"instances": bag})[0] for bag in bags]
    np.testing.assert_allclose(exported, model.predict_proba(bags), atol=1e-4)


@pytest.mark.parametrize("name", [name for name in MODELS if name not in NEURAL])
def test_every_other_model_is_refused(name, cli, tmp_path):
    stored = RELEASED / f"features-{name}.bagwise"
    if not stored.exists():
        fitted(name).save(stored := tmp_path / "model.bagwise")
    status, _, complaint = cli("export", stored, "-o", tmp_path / "out" / "model.onnx")
    assert status == 2
    assert f"{name} cannot be exported" in complaint
    assert "att-mil" in complaint
    assert not (tmp_path / "out").exists()


def test_the_starter_gives_its_own_answers_and_states_its_input(heads, cli, tmp_path):
    assert cli("export", "starter", "-o", tmp_path / "starter.onnx")[0] == 0
    onnx.checker.check_model(tmp_path / "starter.onnx")
    model = bagwise.load_model("starter")
    session = onnxruntime.InferenceSession(tmp_path / "starter.onnx")
    scans, y = heads
    for scan in (scans[y.index(0)], scans[y.index(1)]):
        bag = model.preprocess(scan).bag
        (probability,) = session.run(["probability"], {"instances": bag})
        assert probability == pytest.approx(model.explain(scan).probability, abs=1e-4)
    off_centre, air = np.roll(bag[1:3], 70, axis=-1), np.zeros_like(bag[:1])
    assert_same_answers(model, session, [bag[2:3], off_centre, air])

    stated = metadata_of(session)
    assert stated["threshold"] == model.threshold_
    assert stated["preprocessing"]["instance_shape"] == list(bag.shape[1:])
    assert stated["preprocessing"]["settings"]["windows"] == list(map(list, model.task_.windows))
    content = (tmp_path / "starter.onnx").read_bytes()
    for name in model.training_digests_:
        assert name.encode() not in content
        assert np.uint64(int(name, 16)).tobytes() not in content
    assert str(Path(bagwise.__file__).parent).encode() not in content


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("att-mil", {"encoder": "paper"}),
        ("att-gp", {"encoder": "paper", "inducing_points": 8}),
        ("gp-att", {"encoder": "small", "inducing_points": 8}),
        ("weldon", {"encoder": "small", "pool_pixels": True}),
    ],
)
def test_models_of_slices_give_their_own_answers(name, settings, heads):
    model = make_model(name, image_size=48, epochs=1, **settings).fit(*heads)
    slices = np.concatenate([model.preprocess(scan).bag for scan in heads[0]])
    assert_same_answers(model, session_of(model), [slices[2:3], slices[:6], slices])


@pytest.mark.parametrize("file", ["heads-bleed-net", "heads-patches", "slides-tiles"])
def test_stored_models_of_the_other_encoders_export(file):
    model = bagwise.load_model(RELEASED / f"{file}.bagwise")
    rng = np.random.default_rng(1)
    bags = [rng.integers(60, 200, (n, *model.instance_shape_), np.uint8) for n in (1, 6)]
    assert_same_answers(model, session_of(model), bags)


def test_an_ensemble_keeps_its_calibration_threshold_and_words():
    words = np.array(["normal", "bleed"])[TRUTH]
    model = fitted("att-gp", words, members=3, pos_label="bleed", target_sensitivity=0.9)
    assert model.calibrator_.is_calibrated
    session = session_of(model)
    assert_same_answers(model, session, feature_bags())
    stated = metadata_of(session)
    assert stated["threshold"] == model.threshold_ != 0.5
    assert stated["labels"] == {
        "kind": "binary",
        "classes": ["bleed", "normal"],
        "positive": "bleed",
        "negative": "normal",
    }
    swapped = model.with_max_pooling()
    assert_same_answers(swapped, session_of(swapped), feature_bags())


def test_confident_logits_survive_a_gentle_calibration():
    model = fitted("att-mil")
    model.networks_[0].head.weight.mul_(60)
    model.calibrator_.slopes[:] = 0.02
    assert max(abs(one.logits[0]) for one in model.explain_all(feature_bags())) > 30
    assert_same_answers(model, session_of(model), feature_bags())


@pytest.mark.parametrize(
    ("y", "kind"),
    [
        (np.array(["none", "epidural", "subdural"])[np.arange(48) % 3], "multiclass"),
        (np.array(["red", "green", "blue"])[np.arange(48) % 3], "multiclass"),
        (np.column_stack([TRUTH, np.arange(48) % 4 == 1]), "multilabel"),
    ],
)
def test_several_classes_and_labels_give_the_same_answers(y, kind):
    model = fitted("att-gp", y)
    session = session_of(model)
    assert_same_answers(model, session, feature_bags((1, 1, 1, 2, 2, 3, 40)))
    stated = metadata_of(session)
    assert stated["labels"]["kind"] == kind
    assert stated["labels"]["classes"] == model.classes_.tolist()
    assert (stated["threshold"] is None) == (kind == "multiclass")
    assert stated["label_thresholds"] == ([0.5, 0.5] if kind == "multilabel" else None)


@given(st.integers(1, 4), st.integers(1, 3), st.booleans(), st.integers(0, 99))
def test_a_fixed_posterior_is_gpytorchs(inputs, outputs, shared, seed):
    torch.manual_seed(seed)
    gp = SparseGP(inputs, outputs, 5, mean="linear", shared=shared).requires_grad_(False)
    for parameter in gp.parameters():
        parameter += 0.3 * torch.randn_like(parameter)
    x = torch.randn(2, 7, inputs)
    expected = gp(x)
    gp.fix_posterior()
    torch.testing.assert_close(gp(x), expected)


class Pooled(StagedClassifier):
    name = "pooled"

    def _stages(self, width, outputs):
        return Stages(self.layer, head=nn.Linear(width, outputs))


class BySize(nn.Module):
    def forward(self, x, mask=None):
        return x.mean(-2) if x.shape[-2] < 1000 else x.amax(-2)


class ByFourier(nn.Module):
    def forward(self, x, mask=None):
        return torch.fft.fft(x, dim=-2).abs().mean(-2)


@pytest.mark.parametrize(
    ("layer", "reason"),
    [(BySize(), "other probabilities .* for a bag of 2,500"), (ByFourier(), "no form .*fft")],
)
def test_a_network_that_tracing_cannot_record_is_refused_quietly(layer, reason, capfd):
    model = Pooled(epochs=1)
    model.layer = layer
    with pytest.raises(BagwiseError, match=reason):
        to_onnx(model.fit(BAGS, TRUTH))
    assert capfd.readouterr() == ("", "")


def test_exporting_leaves_the_model_as_it_was():
    model = fitted("gp-att")
    before = model.state(), model.predict_proba(BAGS)
    to_onnx(model)
    np.testing.assert_equal((model.state(), model.predict_proba(BAGS)), before)


def test_the_command_replaces_only_its_own_file(cli, tmp_path):
    stored, file = RELEASED / "features-att-mil.bagwise", tmp_path / "model.onnx"
    for _ in range(2):
        status, said, _ = cli("export", stored, "-o", file)
        assert (status, "1 to 2,500 instances" in said) == (0, True)
    file.write_text("somebody's work")
    assert cli("export", stored, "-o", file)[0] == 2
    assert file.read_text() == "somebody's work"
    assert "does not end in .onnx" in cli("export", stored, "-o", tmp_path / "model.bagwise")[2]
