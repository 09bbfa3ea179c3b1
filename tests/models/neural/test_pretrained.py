"""timm needs torchvision, so these run in an environment of their own: `make test-lowest`."""

import numpy as np
import onnxruntime
import pytest
import torch
from safetensors.torch import save_file

import bagwise
from bagwise.models.export import to_onnx
from bagwise.models.neural import encoders as frozen
from bagwise.synthetic.heads import write_studies

timm = pytest.importorskip("timm")


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    folder = tmp_path_factory.mktemp("heads")
    truths = write_studies(folder, 8, seed=0, size=64, slices=4)
    return bagwise.read_scans(folder), [truth.label for truth in truths]


@pytest.fixture
def reference(tmp_path):
    torch.manual_seed(1)
    model = timm.create_model("resnet10t").eval()
    save_file(model.state_dict(), tmp_path / "resnet.safetensors")
    return model, tmp_path / "resnet.safetensors"


def small(**settings):
    return bagwise.make_model("att-gp", image_size=64, epochs=2, inducing_points=8, **settings)


def test_frozen_features_are_timms_own_and_are_computed_once(cohort, reference, monkeypatch):
    (scans, y), (plain, file) = cohort, reference
    calls, features_of = [], frozen.features_of
    monkeypatch.setattr(frozen, "features_of", lambda *a: calls.append(1) or features_of(*a))
    settings = {"encoder": "timm/resnet10t", "encoder_weights": str(file), "device": "cpu"}
    model = small(**settings).fit(scans, y)
    small(**settings, random_state=1).fit(scans, y)
    assert len(calls) == len(scans)

    images = model.preprocess(scans[0]).data
    mean, deviation = (torch.tensor(plain.pretrained_cfg[k]).view(3, 1, 1) for k in ("mean", "std"))
    x = (torch.tensor(images) / 255 - mean) / deviation
    expected = plain.forward_head(plain.forward_features(x), pre_logits=True).detach()
    np.testing.assert_allclose(features_of(model.frozen_, images), expected, atol=1e-4)


@pytest.mark.parametrize("fine_tune", [False, True])
def test_the_model_file_holds_the_encoder(cohort, reference, tmp_path, fine_tune):
    (scans, y), (plain, file) = cohort, reference
    model = small(encoder="timm/resnet10t", encoder_weights=str(file), fine_tune=fine_tune)
    model.fit(scans, y).save(tmp_path / "model.bagwise")
    file.unlink()
    loaded = bagwise.load_model(tmp_path / "model.bagwise")
    np.testing.assert_allclose(loaded.predict_proba(scans), model.predict_proba(scans), atol=1e-5)

    encoder = (loaded.networks_[0].encoder if fine_tune else loaded.frozen_).backbone.model.cpu()
    moved = (encoder.conv1[0].weight - plain.conv1[0].weight).abs().max()
    assert (0 < moved < 0.01) if fine_tune else moved == 0
    assert torch.equal(encoder.bn1.running_var, plain.bn1.running_var)


def test_an_unknown_encoder_is_named(cohort):
    with pytest.raises(bagwise.BagwiseError, match="timm/no_such_net"):
        small(encoder="timm/no_such_net").fit(*cohort)


@pytest.mark.parametrize("fine_tune", [False, True])
def test_the_encoder_is_exported_with_the_model(cohort, reference, fine_tune):
    settings = {"encoder": "timm/resnet10t", "encoder_weights": str(reference[1])}
    model, scan = small(**settings, fine_tune=fine_tune).fit(*cohort), cohort[0][0]
    session = onnxruntime.InferenceSession(to_onnx(model).content)
    (probability,) = session.run(["probability"], {"instances": model.preprocess(scan).bag})
    assert probability == pytest.approx(model.explain(scan).probability, abs=1e-4)
