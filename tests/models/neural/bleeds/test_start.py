"""What hemorrhage models start from, and which windows they then use."""

import numpy as np
import pytest
import safetensors.numpy
import torch

from bagwise import BagwiseError, load_model, make_model, read_scans
from bagwise.data.cache import cached_bags
from bagwise.io.window import Window
from bagwise.models.neural.bleeds import start
from bagwise.models.neural.bleeds.networks import lesion_encoder
from bagwise.models.warm_start import initial_model
from bagwise.nn.weights import weights_of
from bagwise.tasks.ct import PAPER_WINDOWS
from bagwise.workflows.inputs.config import training_settings
from tests.support.memory import head, head_scans, scan_of

SCANS, Y = head_scans(range(2), slices=3)
STILL = {"members": 1, "epochs": 1, "steps_per_scan": 1, "learning_rate": 1e-9}
BRAIN, WIDER = Window(40, 80), Window(40, 120)


def bleed_net(**settings):
    return make_model("auto", task="hemorrhage", **STILL | settings)


def pictures(window):
    shown = (head(number, slices=3)[0].clip(window.low, window.high) for number in range(2))
    return [scan_of(pixels, window=window) for pixels in shown]


def first_kernel(model):
    return next(model.networks_[0].encoder.backbone.parameters())


def test_training_starts_from_the_starter():
    model, starter = bleed_net().fit(SCANS, Y), load_model("starter")
    assert model.task_.windows == (BRAIN,)
    torch.testing.assert_close(first_kernel(model), first_kernel(starter))
    assert len(model.training_digests_ - starter.training_digests_) == 2
    assert model.training_digests_ > starter.training_digests_


@pytest.mark.parametrize(
    "settings",
    [training_settings(None, ["init=none"], {}), {"init": "none"}, {"image_size": 64}],
    ids=str,
)
def test_settings_can_rule_the_starter_out(settings):
    model = bleed_net(**settings).fit(SCANS, Y)
    assert (model.backbones_, model.task_.windows) == (["small"], (WIDER,))
    assert len(model.training_digests_) == 2


@pytest.mark.parametrize("settings", [{}, {"windows": "40/80"}], ids=str)
def test_one_scan_that_the_starter_has_seen_rules_it_out(settings, monkeypatch):
    scans, starter = pictures(WIDER), initial_model("starter")
    assert bleed_net(**settings).task_for(scans).windows == (BRAIN,)
    seen = cached_bags(scans[1:], starter.task_).entries[0].digest
    monkeypatch.setattr(starter, "training_digests_", starter.training_digests_ | {seen})
    model = bleed_net(**settings).fit(scans, Y)
    assert model.backbones_ == ["small"]
    assert len(model.training_digests_) == 2


def test_the_starter_knows_every_scan_of_ct_ich(real_data):
    scans = read_scans(real_data / "ct_ich" / "scans", image_window="40/120")
    for name in ("049", "130"):
        assert bleed_net().task_for([scans[name]]).windows == (WIDER,)


def test_pictures_in_a_narrower_window_keep_it():
    assert bleed_net().task_for(pictures(Window(35, 70))).windows == (Window(35, 70),)


def test_a_large_cohort_in_hu_gets_three_windows_and_still_the_starter(monkeypatch):
    monkeypatch.setattr(start, "SCANS_FOR_THREE_WINDOWS", 2)
    assert bleed_net().task_for(pictures(WIDER)).windows == (BRAIN,)
    model = bleed_net().fit(SCANS, Y)
    assert model.task_.windows == PAPER_WINDOWS
    by_window = first_kernel(model).unflatten(1, (3, 3))
    torch.testing.assert_close(by_window[:, :, 0], first_kernel(load_model("starter")))
    assert by_window[:, :, 1:].abs().max() < 1e-6


def test_a_resnet_starts_from_imagenet_weights_by_name(tmp_path, monkeypatch):
    weights = weights_of(lesion_encoder("resnet", 1, 1).backbone)
    safetensors.numpy.save_file(weights | {"fc.bias": np.zeros(1000)}, tmp_path / "weights")

    class Hub:
        def hf_hub_download(self, name, file):
            return {(start.IMAGENET_MODEL, "model.safetensors"): tmp_path / "weights"}[name, file]

    monkeypatch.setattr(start, "import_extra", lambda module, extra: Hub())
    model = bleed_net(backbones="resnet+small", members=2, image_size=64).fit(SCANS, Y)
    assert model.backbones_ == ["resnet", "small"]
    ours = weights_of(model.networks_[0].encoder.backbone)
    name = "layer2.1.conv2.weight"
    np.testing.assert_allclose(ours[name], weights[name], atol=1e-6)
    grey = [kernels["conv1.weight"].sum(axis=1) for kernels in (ours, weights)]
    np.testing.assert_allclose(*grey, atol=1e-6)
    with pytest.raises(BagwiseError, match="keeps the backbones"):
        bleed_net(backbones="small", init="starter").fit(SCANS, Y)


@pytest.mark.parametrize("name", ["att-mil", "att-gp", "gp-att"])
def test_the_papers_models_get_the_encoders_of_a_bleed_net(name, tmp_path):
    settings = {"task": "hemorrhage", "members": 1, "epochs": 1, "image_size": 64}
    make_model(name, **settings).fit(SCANS, Y).save(tmp_path / "model")
    model, bleed = load_model(tmp_path / "model"), make_model("auto", **settings).fit(SCANS, Y)
    np.testing.assert_equal(*(weights_of(m.networks_[0].encoder) for m in (model, bleed)))
    bleed.save(tmp_path / "encoders")
    given = make_model(name, encoder_weights=str(tmp_path / "encoders"), **settings).fit(SCANS, Y)
    np.testing.assert_array_equal(given.predict_proba(SCANS), model.predict_proba(SCANS))


def test_att_gp_finds_blood_with_the_starters_encoders():
    scans, y = head_scans(range(12), size=256, slices=4)
    model = make_model("att-gp", task="hemorrhage", members=1, encoder_weights="starter")
    model.set_params(validation_fraction=0, inducing_points=8).fit(scans[:8], y[:8])
    healthy, bleeding = model.predict_proba(scans[8:])[:, 1].reshape(-1, 2).T
    assert healthy.max() < bleeding.min()


def test_the_published_network_stays_within_reach():
    model = make_model("att-gp", task="hemorrhage", encoder="paper")
    assert model.task_for(SCANS).windows == PAPER_WINDOWS
    with pytest.raises(BagwiseError, match="for hemorrhage, not the task ct"):
        make_model("att-gp", task="ct", encoder="bleed-net").fit(SCANS, Y)
