import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import logit
from sklearn.metrics import roc_auc_score

from bagwise import BagwiseError, load_model, make_model
from bagwise.models.calibration import Calibrator
from bagwise.models.neural.bleeds.agreement import agreeing
from bagwise.models.neural.bleeds.recipe import BatchMix
from tests.support.memory import head, head_scans, scan_of
from tests.support.training import assert_same_model, interrupt, watched_epochs

SHAPE = {"size": 256, "slices": 6}
NEW = range(100, 112)
TINY = {"members": 1, "epochs": 1, "steps_per_scan": 1, "image_size": 64, "validation_fraction": 0}
FEW, FEW_Y = head_scans(range(4), slices=3)


def bleed_net(**settings):
    return make_model("auto", task="hemorrhage", **settings)


@pytest.fixture(scope="module")
def trained():
    model = bleed_net(members=1, epochs=5, steps_per_scan=2, validation_fraction=0, init="none")
    scans, y = head_scans(range(12), **SHAPE)
    return model.fit(scans, y).recalibrated(*head_scans(range(20, 30), **SHAPE))


@pytest.fixture(scope="module")
def answers(trained):
    return [trained.explain(scan) for scan in head_scans(NEW, **SHAPE)[0]]


def test_finds_the_scans_and_slices_that_bleed(answers):
    assert roc_auc_score(np.array(NEW) % 2, [answer.probability for answer in answers]) > 0.9
    truth = np.concatenate([head(number, **SHAPE)[1].any(axis=(1, 2)) for number in NEW])
    assert roc_auc_score(truth, np.concatenate([answer.scores for answer in answers])) > 0.85
    assert not any(answer.warning for answer in answers)


def test_each_bleeding_slices_heat_map_peaks_on_its_blood(trained, answers):
    hits, elsewhere = [], []
    for number, answer in list(zip(NEW, answers, strict=True))[1::2]:
        hu, mask = head(number, **SHAPE)
        # The mask goes through the scan's own framing, as a scan whose blood alone is white.
        blood = trained.preprocess(
            scan_of(np.where(mask, 500, hu.clip(max=90)).astype(np.int16))
        ).pictures
        cells = (blood == 255).reshape(-1, 32, 8, 32, 8).any(axis=(2, 4))
        for heat, bleeding in zip(answer.heatmaps, cells, strict=True):
            if bleeding.any():
                hits.append(bleeding.flat[heat.argmax()])
        elsewhere.append(answer.heatmaps[:, ~cells.any(axis=0)].mean())
    assert np.mean(hits) > 0.9
    assert max(elsewhere) < 0.05


def test_slice_scores_and_heat_agree_with_the_result(trained):
    model, scans = copy.copy(trained), head_scans(NEW[:4], **SHAPE)[0]
    plain = [trained.explain(scan) for scan in scans]
    middle, steeper = np.median([one.logits[0] for one in plain]), 2 * trained.calibrator_.slopes
    model.calibrator_ = Calibrator(steeper, logit(0.3) - steeper * middle, np.array([0.3]))
    predictions = [model.explain(scan) for scan in scans]
    assert [one.positive for one in predictions] == [False, True] * 2
    for one in predictions:
        assert one.scores.max() == one.probability
        np.testing.assert_array_equal(one.heatmaps.any(axis=(1, 2)), one.scores >= 0.3)


@pytest.mark.parametrize(
    ("probability", "against"), [(0.5, [np.inf, 16.75, 1.75, 1]), (8 / 9, [np.inf, 8, 0.5, 0.125])]
)
def test_the_slices_odds_move_to_the_scans(answers, probability, against):
    """With a slope of 2, the slices' own odds against blood are 16, 1 and 1/4."""
    given = {"scores": np.array([0, 0.2, 0.5, 2 / 3]), "probability": probability, "heatmaps": None}
    calibrator = Calibrator(np.array([2.0]), np.zeros(1), np.array([0.3]))
    scores = agreeing(replace(answers[0], **given), calibrator).scores
    np.testing.assert_allclose(scores, 1 / (1 + np.array(against)))


def test_the_gp_sees_features_whose_distances_are_kept(trained):
    (network,) = trained.networks_
    projection = network.encoder.readout.projection
    torch.testing.assert_close(projection.T @ projection, torch.eye(8), atol=1e-5, rtol=0)
    features = network.encoder(network.input_for([trained.preprocess(FEW[1]).bag])).features
    near = features[features[:, 0].argmax()]
    far = torch.cat([near[:1], near[1:] + 100])
    (gp,) = network.gps
    mean, variance = gp(torch.stack([near, far]))
    assert mean[1, 0] == pytest.approx(near[0].item())
    assert variance[1, 0] == pytest.approx(gp.process.kernel.outputscale.item(), rel=1e-4)
    assert variance[0, 0] < variance[1, 0]


def test_paint_gives_way_to_real_scans_as_the_cohort_grows():
    mixes = [BatchMix.for_cohort(scans) for scans in (60, 400, 3000)]
    real = [3 * (mix.negative_bags + mix.positive_bags) for mix in mixes]
    assert [mix.painted for mix in mixes] == [12, 6, 2]
    assert real == [18, 27, 33]


def chest():
    y, x = np.ogrid[-128:128, -128:128]
    hu = np.where(np.hypot(x / 120, y / 85) < 1, 35, -1000)
    hu[np.hypot((abs(x) - 55) / 40, y / 60) < 1] = -820
    hu[np.hypot(x, y - 55) < 14] = 600
    return hu + np.random.default_rng(0).normal(0, 5, (6, 256, 256))


UNFAMILIAR = {
    "chest": chest,
    "noise": lambda: np.random.default_rng(0).normal(40, 60, (6, 256, 256)),
    "blank": lambda: np.full((6, 256, 256), -1000),
    "even grey": lambda: np.full((6, 256, 256), 30),
    "bone window": lambda: np.interp(head(0, **SHAPE)[0], [-800, 2000], [-20, 100]),
    "soft-tissue window": lambda: np.interp(head(0, **SHAPE)[0], [-160, 240], [-20, 100]),
    "no rescale intercept": lambda: head(0, **SHAPE)[0] + 1024,
}


@pytest.mark.parametrize("name", UNFAMILIAR)
def test_unfamiliar_input_is_never_a_confident_negative(trained, name):
    answer = trained.explain(scan_of(UNFAMILIAR[name]().astype(np.int16)))
    assert answer.warning
    assert answer.positive or (answer.indeterminate and answer.uncertainty == 1)


def test_a_negative_with_missing_slices_is_indeterminate(trained):
    whole, torn = (scan_of(head(0, **SHAPE)[0], incomplete=flag) for flag in (False, True))
    assert trained.explain(whole).uncertainty < 1
    with pytest.warns(UserWarning, match=r"bags \[1\] are indeterminate: Slices are missing"):
        trained.predict([whole, torn])


def test_fine_tunes_to_more_outputs_from_the_sources_first(trained, tmp_path):
    trained.save(tmp_path / "source")
    settings = {"init": str(tmp_path / "source"), "learning_rate": 1e-9, "image_size": None}
    y = np.column_stack([FEW_Y, [0, 1, 0, 0]])
    tuned = bleed_net(**TINY | settings).fit(FEW, y)
    assert tuned.task_ == load_model(tmp_path / "source").task_
    ours, theirs = (model.networks_[0].encoder.readout.score.weight for model in (tuned, trained))
    torch.testing.assert_close(ours, theirs.expand(3, -1))
    assert tuned.predict_proba(FEW).shape == (4, 2)


def test_painted_bleeds_teach_the_first_output_alone():
    model = bleed_net(**TINY | {"image_size": 128}).fit(FEW, np.column_stack([FEW_Y, FEW_Y]))
    recipe = model._encoder_recipe(
        False, 0, model.make_dataset(FEW, np.column_stack([FEW_Y, FEW_Y]))
    )
    network = model.networks_[0].requires_grad_()
    batch = recipe.plan_epoch(network, 0, np.random.default_rng(0), 1)[0][0].load()
    painted, maps = batch.blood.any(dim=(1, 2)), []
    network.encoder.readout.score.register_forward_hook(lambda _, x, output: maps.append(output))
    (gradient,) = torch.autograd.grad(recipe.loss(network.train(), batch), maps)
    assert painted.sum() >= 8
    assert (gradient[painted][..., 0].amin(dim=(1, 2)) < 0).all()
    assert not gradient[painted][..., 1:].any()
    assert gradient[~painted][..., 1:].any()


def test_goes_on_after_ctrl_c_to_the_same_model():
    settings = TINY | {"epochs": 2}
    interrupt(bleed_net(**settings), FEW, FEW_Y, after=1)
    with watched_epochs() as begun:
        resumed = bleed_net(**settings).fit(FEW, FEW_Y)
    assert begun == [(0, 1), (0, 0), (0, 1)]  # The encoder's last epoch, then the pooling's two.
    assert_same_model(resumed, bleed_net(**settings).fit(FEW, FEW_Y))


@pytest.mark.parametrize(
    "settings",
    [
        {"windows": "40/80+80/200+40/380", "image_size": 100},
        {"image_size": 16, "gp": False, "simulate": False},
        {"image_size": 333},
    ],
    ids=str,
)
def test_takes_other_windows_and_sizes(settings):
    model = bleed_net(**TINY | settings).fit(FEW[:2], FEW_Y[:2])
    side = settings["image_size"]
    assert model.instance_shape_ == (3 if "windows" in settings else 1, side, side)
    for slices in (1, 3):
        answer = model.explain(scan_of(head(1, slices=3)[0][:slices]))
        assert answer.heatmaps.shape == (slices, side // 8, side // 8)
        assert 0 < answer.probability < 1
        assert answer.attention.sum() == pytest.approx(1)


def test_says_what_it_needs():
    pictures = [scan_of(scan.pixels().clip(0, 255), in_hu=False) for scan in FEW]
    for bags, y, message in [
        ([np.ones((2, 3)), np.zeros((2, 3))], [0, 1], "needs head CT scans"),
        (pictures, FEW_Y, "--image-window"),
        (FEW, ["edh", "sdh", "iph", "edh"], "which class has no hemorrhage"),
    ]:
        with pytest.raises(BagwiseError, match=message):
            bleed_net(**TINY).fit(bags, y)
