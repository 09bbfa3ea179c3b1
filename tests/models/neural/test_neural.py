"""What the neural models compute, on features and on images."""

import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import logit
from sklearn.metrics import roc_auc_score

from bagwise import BagwiseError, load_model, make_model
from bagwise.models import MODELS
from bagwise.nn.network import NetworkOutput
from bagwise.workflows.models import _defaults, _meanings
from tests.support.centroid import planted_bags
from tests.support.memory import head_scans, scan_of
from tests.support.training import weights

BAGS, Y, _ = planted_bags(80, shift=6.0)
NEW_BAGS, NEW_Y, _ = planted_bags(200, shift=6.0, seed=1)
QUICK = {"epochs": 10, "learning_rate": 0.02, "width": 16}
BY_RULE = [name for name, entry in MODELS.items() if entry.module == "neural.score_pooling"]
ATTENDING = [name for name, entry in MODELS.items() if entry.module == "neural.attention"]


def spotted_scans(count, seed=0):
    """Scans of two to four noisy slices. Each odd one has a bright square on its second."""
    rng, scans = np.random.default_rng(seed), []
    for number in range(count):
        hu = rng.normal(30, 4, (2 + number % 3, 32, 32))
        hu[1, 4:12, 20:28] += 45 * (number % 2)
        scans.append(scan_of(hu.astype(np.int16)))
    return scans, np.arange(count) % 2


def on_images(name, **settings):
    points = {"inducing_points": 8} if "gp" in name else {}
    quick = {"image_size": 32, "epochs": 5, "learning_rate": 0.003, "validation_fraction": 0}
    return make_model(name, **quick | points | settings).fit(*spotted_scans(12))


@cache
def two_findings(count, seed):
    """Bags in which feature 0, feature 1, both or neither stand out."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(2, size=(count, 2))
    bags = [rng.normal(size=(4, 3)) for _ in truth]
    for bag, found in zip(bags, truth, strict=True):
        bag[0, :2] += 6 * found
    return bags, truth


@pytest.mark.parametrize(("name", "published"), [("att-gp", 152_487), ("gp-att", 95_359)])
def test_the_papers_models_have_its_parameter_counts(name, published):
    model = make_model(name)
    model.task_ = model.task_for(head_scans([0])[0])
    model.instance_shape_ = model.task_.transform(head_scans([0])[0][0]).data.shape[1:]
    assert model.instance_shape_ == (3, 512, 512)
    network = model._build_network(outputs=1, member=0)
    learned = sum(
        (torch.ones_like(value).tril() if "chol" in key else torch.ones_like(value)).sum()
        for key, value in network.named_parameters()
    )
    statistics = sum(value.numel() for key, value in network.named_buffers() if "running" in key)
    assert (statistics, learned + statistics) == (352, published)


def test_the_gp_leaves_its_prior_under_the_elbo_and_not_at_the_papers_alpha():
    settings = QUICK | {"inducing_points": 8, "learning_rate": 0.003, "validation_fraction": 0}
    elbo, paper = (
        make_model("att-gp", alpha=alpha, **settings).fit(BAGS, Y).networks_[0].kl().item()
        for alpha in (None, 0.5)
    )
    assert elbo > 0.5
    assert paper < 0.02


def test_additive_shares_sum_to_the_logit():
    model = make_model("additive", validation_fraction=0, **QUICK).fit(BAGS, Y)
    offset = model.networks_[0].per_bag[0].bias.item()
    for answer in model.explain_all(NEW_BAGS[:10]):
        assert logit(answer.scores).sum() + offset == pytest.approx(
            logit(answer.probability), abs=1e-3
        )


def test_the_smoothing_penalty_follows_its_formula_and_smooths():
    logits = torch.tensor([[[1.0, 3, 0], [2, 1, -torch.inf]]])
    penalty = make_model("smooth-att", smoothing=0.5)._penalty(
        NetworkOutput(None, None, None, logits)
    )
    assert penalty.item() == 0.5 * (4 + 9 + 1) / 2

    def roughness(smoothing):
        model = make_model("smooth-att", smoothing=smoothing, **QUICK).fit(BAGS, Y)
        return np.mean([np.diff(np.log(a.attention)).std() for a in model.explain_all(BAGS)])

    assert roughness(1) < roughness(0) / 5


def test_max_pooling_is_swapped_in_without_touching_the_model():
    model = make_model("att-mil", validation_fraction=0, **QUICK).fit(BAGS, Y)
    before = model.predict_proba(NEW_BAGS)
    highest = [scores.max() for scores in model.instance_scores(NEW_BAGS)]
    np.testing.assert_allclose(model.with_max_pooling().predict_proba(NEW_BAGS)[:, 1], highest)
    np.testing.assert_array_equal(model.predict_proba(NEW_BAGS), before)


@pytest.mark.parametrize("name", ["att-mil", "att-gp", "wildcat"])
def test_learns_several_labels_with_blanks(name):
    bags, truth = two_findings(120, seed=0)
    y = pd.DataFrame(truth, columns=["left", "right"], dtype=float)
    # Were blanks read as "no", most bags with this finding would teach the opposite.
    y.loc[(y["right"] == 1) & (y.index % 3 > 0), "right"] = np.nan
    model = make_model(name, validation_fraction=0, **QUICK).fit(bags, y)
    new, expected = two_findings(100, seed=1)
    assert model.classes_.tolist() == ["left", "right"]
    assert (model.predict(new) == expected).mean(axis=0).min() > 0.85


@pytest.mark.parametrize("first", ["normal", "third"])
def test_learns_three_classes(first, tmp_path):
    names = np.array([first, "left", "right", "left"])
    (bags, truth), (new, expected) = two_findings(120, seed=0), two_findings(100, seed=1)
    make_model("att-mil", **QUICK).fit(bags, names[truth @ [1, 2]]).save(tmp_path / "model")
    model = load_model(tmp_path / "model")
    assert model.score(new, names[expected @ [1, 2]]) > 0.9
    probabilities = model.predict_proba(new)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert model.classes_[probabilities.argmax(axis=1)].tolist() == model.predict(new).tolist()


def test_the_threshold_is_set_on_held_out_bags_for_the_class_that_is_positive():
    bags, y, _ = planted_bags(200, shift=2.0)
    settings = QUICK | {"members": 4, "epochs": 3, "target_sensitivity": 0.95, "pos_label": 0}
    model = make_model("att-mil", **settings).fit(bags, 1 - y)
    new, truth, _ = planted_bags(600, shift=2.0, seed=1)
    assert model.threshold_ < 0.4
    assert 0.9 < (model.predict(new)[truth == 1] == 0).mean() < 1


def test_says_when_there_are_too_few_scans_to_calibrate():
    model = make_model("att-mil", epochs=1, target_sensitivity=0.9).fit(BAGS[:8], Y[:8])
    assert model.notes_[0].startswith("Too few scans to calibrate")
    assert (model.threshold_, model.calibrator_.is_calibrated) == (0.5, False)


@pytest.mark.parametrize(
    ("name", "encoder"), [("att-gp", "paper"), ("gp-att", "small"), ("att-mil", "small")]
)
def test_learns_from_images(name, encoder):
    model, (scans, y) = on_images(name, encoder=encoder, epochs=10), spotted_scans(12, seed=1)
    assert roc_auc_score(y, model.predict_proba(scans)[:, 1]) > 0.9
    assert np.mean([scores.argmax() == 1 for scores in model.instance_scores(scans[1::2])]) > 0.8


@pytest.mark.parametrize("name", BY_RULE)
def test_pooling_over_pixels_trains_and_gives_heat_maps(name):
    model = on_images(name, encoder="small", pool_pixels=True, augment=False, epochs=10)
    scans, y = spotted_scans(12, seed=1)
    assert roc_auc_score(y, model.predict_proba(scans)[:, 1]) > 0.9
    answer = model.explain(scans[1])
    assert answer.heatmaps.shape == (3, 4, 4)
    if name == "max":
        assert answer.probability == pytest.approx(answer.heatmaps.max(), abs=1e-6)


@pytest.mark.parametrize("encoder", ["small", "density"])
def test_trains_on_patches_of_a_volume(encoder):
    scans, y = head_scans(range(4), size=32)
    model = make_model("lse", task="patches", encoder=encoder, epochs=4, validation_fraction=0)
    losses = [row["loss"] for row in model.fit(scans, y).history_]
    assert losses[-1] < losses[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"pool_pixels": True}, "pool_pixels needs images and encoder=small"),
        ({"encoder": "density"}, "does not fit"),
        ({"task_settings": {"field_of_veiw": 9}}, "Did you mean field_of_view"),
        ({"image_size": 8}, "image_size=8 is not valid"),
    ],
)
def test_settings_that_do_not_fit_are_named(settings, message):
    with pytest.raises(BagwiseError, match=message):
        on_images("max", **settings)


def test_a_scans_result_depends_on_no_batch_chunk_or_process(tmp_path):
    model, scans = on_images("gp-att", epochs=1), spotted_scans(4, seed=1)[0]
    alone = model.explain(scans[2])
    model.save(tmp_path / "model")
    np.save(tmp_path / "scan.npy", scans[2].pixels())
    assert model.predict_proba(scans)[2, 1] == alone.probability
    model.networks_[0].encoder.chunk_pixels = 1
    np.testing.assert_allclose(model.explain(scans[2]).scores, alone.scores, atol=1e-5)
    script = (
        "import sys, numpy, bagwise; from tests.support.memory import scan_of;"
        "print(bagwise.load_model(sys.argv[1]).explain(scan_of(numpy.load(sys.argv[2]))).probability)"
    )
    command = [sys.executable, "-c", script, tmp_path / "model", tmp_path / "scan.npy"]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[3])
    assert float(printed) == alone.probability


def test_init_starts_from_the_source_and_keeps_its_preprocessing(tmp_path):
    path = str(tmp_path / "source.bagwise")
    source = on_images("att-mil", windows="50/90", encoder="small", epochs=2)
    source.save(path)
    scans, y = spotted_scans(8, seed=1)
    settings = {"init": path, "encoder": "small", "epochs": 1, "learning_rate": 1e-9}
    tuned = make_model("att-mil", **settings).fit(scans, y)
    assert tuned.task_ == source.task_
    np.testing.assert_allclose(tuned.predict_proba(scans), source.predict_proba(scans), atol=1e-5)
    assert tuned.explain(spotted_scans(1)[0][0]).seen_in_training
    assert tuned.state()["settings"]["init"] == "source.bagwise"

    wider = make_model("att-mil", **settings).fit(scans, np.column_stack([y, y * (y.cumsum() % 2)]))
    assert wider.predict_proba(scans).shape == (8, 2)
    np.testing.assert_allclose(wider.embed(scans[0]), source.embed(scans[0]), atol=1e-4)
    for name, other, message in [
        ("att-mil", {"windows": "40/80"}, "keeps the preprocessing"),
        ("att-mil", {"task_settings": {"field_of_view": -1}}, "field_of_view=-1 is not valid"),
        ("att-mil", {"encoder": "paper"}, "same architecture"),
        ("att-mil", {"attention_units": 7}, "same architecture"),
        ("att-gp", {}, "holds a att-mil model"),
    ]:
        with pytest.raises(BagwiseError, match=message):
            make_model(name, **settings | other).fit(scans, y)


def test_init_says_when_the_source_has_seen_the_validation_bags(tmp_path):
    source = make_model("att-mil", epochs=1).fit(BAGS[:30], Y[:30])
    source.save(tmp_path / "source")
    tuned = make_model("att-mil", epochs=1, init=str(tmp_path / "source")).fit(BAGS, Y)
    assert "trained on 30 of these scans" in tuned.notes_[0]
    assert not np.array_equal(weights(tuned)[0]["head.weight"], weights(source)[0]["head.weight"])
    with pytest.raises(BagwiseError, match=r"takes instances of shape \(3,\)"):
        tuned.fit([bag[:, :2] for bag in BAGS], Y)


@pytest.mark.parametrize("name", ["bleed-net", *ATTENDING, *BY_RULE])
def test_every_setting_is_explained(name):
    kind = type(make_model(name))
    assert _defaults(kind).keys() <= _meanings(kind).keys()


def test_wildcats_alpha_weighs_its_lowest_scores():
    model = make_model("wildcat", k=1, m=2, alpha=0.25, validation_fraction=0, **QUICK).fit(BAGS, Y)
    for prediction in model.explain_all(BAGS[:5]):
        # As a bag of one, an instance is both its highest and its lowest score.
        scores = np.sort(logit(prediction.scores)) / 1.25
        expected = scores[-1] + 0.25 * scores[:2].mean()
        assert logit(prediction.probability) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("name", ["max", "att-mil", "2ss"])
def test_only_a_network_with_a_gp_weighs_a_kl_term(name):
    with pytest.raises(BagwiseError, match="has no setting 'alpha'"):
        make_model(name, alpha=0.5)
