"""The training loop: seeds, validation, early stopping and resuming."""

import os
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.metrics import log_loss, roc_auc_score

from bagwise import BagwiseError, load_model, make_model
from bagwise.models.neural import staged
from bagwise.models.neural.inference import infer
from bagwise.nn.encoders import FeatureEncoder
from bagwise.nn.network import Network, Stages
from bagwise.nn.pooling import AttentionPooling, MaxPooling
from bagwise.nn.weights import load_weights
from bagwise.training import checkpoint
from bagwise.training.checkpoint import Checkpoint
from bagwise.training.recipes import WholeBagRecipe
from bagwise.training.trainer import Member, Trainer
from tests.support.centroid import planted_bags
from tests.support.memory import head, scan_of
from tests.support.training import assert_same_model, interrupt, watched_epochs, weights

BAGS, Y, _ = planted_bags(40)


@pytest.fixture(autouse=True)
def checkpoints(tmp_path, monkeypatch):
    monkeypatch.setenv("BAGWISE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "checkpoints"


def small(name="gp-att", **settings):
    points = {"inducing_points": 6} if "gp" in name else {}
    return make_model(
        name, **{"epochs": 3, "width": 8, "members": 1, "min_epochs": 1} | points | settings
    )


def test_the_seed_alone_decides_even_beside_other_threads():
    alone = small().fit(BAGS, Y)
    torch.manual_seed(123)
    with ThreadPoolExecutor(2) as pool:
        same, other = pool.map(lambda seed: small(random_state=seed).fit(BAGS, Y), [0, 1])
    assert_same_model(same, alone)
    assert other.history_ != alone.history_


@pytest.mark.parametrize("model", [small(), make_model("dgpmil", epochs=1, inducing_points=4)])
def test_the_users_generators_are_left_alone(model, tmp_path):
    before = torch.get_rng_state(), np.random.get_state()
    model.fit(BAGS, Y).save(tmp_path / "model")
    load_model(tmp_path / "model").predict(BAGS)
    assert torch.equal(torch.get_rng_state(), before[0])
    np.testing.assert_equal(np.random.get_state(), before[1])


@pytest.mark.parametrize("stop_on", ["loss", "auc"])
def test_stops_early_and_keeps_the_best_epoch(stop_on):
    bags, y, _ = planted_bags(28, shift=1.0)
    model = small("att-mil", epochs=200, patience=4, learning_rate=0.05, stop_on=stop_on)
    history = model.fit(bags, y).history_
    ranks = [
        (-row["validation_auc"] * (stop_on == "auc"), row["validation_loss"]) for row in history
    ]
    best = history[ranks.index(min(ranks))]
    assert len(history) == best["epoch"] + 4 < 200
    assert not model.calibrator_.is_calibrated
    held = np.flatnonzero(~np.isnan(model.held_out_[:, 0]))
    probabilities = model.predict_proba([bags[bag] for bag in held])[:, 1]
    assert log_loss(y[held], probabilities) == pytest.approx(best["validation_loss"], abs=1e-5)
    assert roc_auc_score(y[held], probabilities) == pytest.approx(best["validation_auc"])


def test_no_epoch_before_the_least_is_kept_or_is_the_last():
    bags, y, _ = planted_bags(28, shift=0.0)
    model = small("att-mil", epochs=200, patience=2, min_epochs=15, learning_rate=0.05).fit(bags, y)
    losses = [row["validation_loss"] for row in model.history_]
    assert np.argmin(losses) < 12
    assert len(losses) == 15
    held = np.flatnonzero(~np.isnan(model.held_out_[:, 0]))
    probabilities = model.predict_proba([bags[bag] for bag in held])[:, 1]
    assert log_loss(y[held], probabilities) == pytest.approx(losses[-1], abs=1e-4)


@pytest.mark.parametrize("past", [None, "_SMALL_COHORT_BAGS", "_SMALL_COHORT_INSTANCES"])
def test_a_small_cohort_gets_four_networks_that_hold_out_every_bag(past, monkeypatch):
    if past:
        monkeypatch.setattr(staged, past, 27)
    bags, y, _ = planted_bags(28, shift=0.0)
    model = make_model("att-mil", width=8, patience=1, learning_rate=0.05).fit(bags, y)
    epochs = np.bincount([row["member"] for row in model.history_])
    assert (len(epochs), epochs.min() >= 20) == ((1, False) if past else (4, True))
    assert np.isfinite(model.held_out_).sum() == (7 if past else 28)


def test_held_out_bags_teach_nothing():
    model = small(epochs=1).fit(BAGS, Y)
    held = ~np.isnan(model.held_out_[:, 0])
    changed = [bag + 9 * out for bag, out in zip(BAGS, held, strict=True)]
    assert held.sum() == 10
    np.testing.assert_equal(weights(small(epochs=1).fit(changed, Y)), weights(model))


@pytest.mark.parametrize("known_by", ["groups", "headers", "content"])
def test_no_patient_is_on_both_sides(known_by):
    patients = np.arange(24) % 8
    y, groups, bags = patients % 2, None, BAGS[:24]
    if known_by == "groups":
        groups = [f"patient {number}" for number in patients]
    elif known_by == "content":
        bags = [BAGS[number] for number in patients]
    else:
        bags = [scan_of(head(n, size=16)[0], patient=str(p)) for n, p in enumerate(patients)]
    for seed in range(3):
        model = small("max", epochs=1, random_state=seed, image_size=16).fit(bags, y, groups)
        held = ~np.isnan(model.held_out_[:, 0])
        assert held.any()
        assert not set(patients[held]) & set(patients[~held])


def test_an_ensemble_holds_out_every_bag_and_averages_logits():
    model = small("att-mil", members=4, epochs=1).fit(BAGS, Y)
    assert np.isfinite(model.held_out_).all()
    logits = [n(torch.tensor(BAGS[0]).float(), [len(BAGS[0])]).logits for n in model.networks_]
    assert np.isclose(torch.cat(logits), model.held_out_[0], atol=1e-6).sum() == 1
    expected = model.calibrator_.probabilities(torch.cat(logits).mean().item())
    assert model.explain(BAGS[0]).probability == pytest.approx(expected[0], abs=1e-6)


def test_divergence_is_a_plain_error():
    for name in ("sum", "att-gp", "gp-att"):
        with pytest.raises(BagwiseError, match=r"diverged.*learning_rate"):
            small(name, learning_rate=1e30).fit(BAGS, Y)


@pytest.mark.parametrize("after", [1, 3, 5])
def test_goes_on_after_ctrl_c_to_the_same_model(after, checkpoints):
    undisturbed = small(members=2).fit(BAGS, Y)
    interrupt(small(members=2), BAGS, Y, after=after)
    with watched_epochs() as begun:
        resumed = small(members=2).fit(BAGS, Y)
    assert begun == [(member, epoch) for member in (0, 1) for epoch in (0, 1, 2)][after:]
    assert_same_model(resumed, undisturbed)
    assert "where an earlier run had stopped" in resumed.notes_[0]
    assert not list(checkpoints.iterdir())


@pytest.mark.parametrize(
    "change",
    [
        {"bags": [BAGS[0] + 0.001, *BAGS[1:]]},
        {"y": np.r_[1, Y[1:]]},
        {"groups": np.arange(40) // 2},
        {"dropout": 0.1},
        {"random_state": 1},
        {"pos_label": 0},
    ],
    ids=lambda change: next(iter(change)),
)
def test_starts_afresh_when_anything_changed(change):
    interrupt(small("max"), BAGS, Y, after=2)
    given = {"bags": BAGS, "y": Y, "groups": None} | change
    data = [given.pop(name) for name in ("bags", "y", "groups")]
    with watched_epochs() as begun:
        small("max", **given).fit(*data)
    assert begun[0] == (0, 0)


def test_a_damaged_checkpoint_is_passed_over_and_old_leftovers_go(checkpoints):
    interrupt(small("max"), BAGS, Y, after=2)
    (path,) = checkpoints.iterdir()
    path.write_bytes(path.read_bytes()[:-5])
    for name in (f".{path.name}.0123abcd.partial", "abandoned.safetensors"):
        (checkpoints / name).touch()
        os.utime(checkpoints / name, (0, 0))
    assert_same_model(small("max").fit(BAGS, Y), small("max").fit(BAGS, Y))
    assert not list(checkpoints.iterdir())


def test_saving_is_skipped_only_while_it_would_outweigh_training(monkeypatch):
    kept = Checkpoint("key")
    clock, saved = [0.0], []
    monkeypatch.setattr(checkpoint, "time", SimpleNamespace(monotonic=lambda: clock[0]))

    def taking_a_second():
        saved.append(clock[0])
        clock[0] += 1
        return {}

    for clock[0] in (0, 5, 19, 21, 30, 100):
        kept.save(taking_a_second)
    assert saved == [0, 21, 100]


@pytest.mark.parametrize("damage", ["all zeros", "zeros in the weights", "another fit's"])
def test_a_damaged_checkpoint_never_gives_another_model(damage, checkpoints):
    undisturbed = small("max").fit(BAGS, Y)
    interrupt(small("max", random_state=1), BAGS, Y, after=2)
    (other,) = checkpoints.iterdir()
    interrupt(small("max"), BAGS, Y, after=2)
    (path,) = set(checkpoints.iterdir()) - {other}
    content = path.read_bytes()
    damaged = {
        "all zeros": bytes(len(content)),
        "zeros in the weights": content[:-200] + bytes(200),
        "another fit's": other.read_bytes(),
    }
    path.write_bytes(damaged[damage])
    with watched_epochs() as begun:
        assert_same_model(small("max").fit(BAGS, Y), undisturbed)
    assert begun[0] == (0, 0)


def test_members_may_differ_in_network_input_recipe_and_start():
    def network(width, pooling, transform=np.asarray):
        stages = Stages(pooling, head=torch.nn.Linear(width, 1))
        return Network(FeatureEncoder(3, width, 0), stages, transform)

    def recipe(epochs, learning_rate):
        return lambda data: WholeBagRecipe(
            data=data, epochs=epochs, learning_rate=learning_rate, weight_decay=0, batch_size=8
        )

    builders = [
        lambda: network(4, MaxPooling()),
        lambda: network(6, AttentionPooling(6), np.negative),
    ]
    start = {"head.bias": np.float32([7]), "unknown": np.zeros(1)}
    members = [Member(builders[0], recipe(2, 0.01)), Member(builders[1], recipe(1, 1e-9), start)]
    data = make_model("max").make_dataset(BAGS, Y)
    trainer = Trainer(members=members, validation_fraction=0.5)
    result = trainer.fit(data, key="mixed")
    assert [(row["member"], row["epoch"]) for row in result.history] == [(0, 1), (0, 2), (1, 1)]
    assert result.weights[1]["head.bias"] == pytest.approx(7)
    assert result.weights[0]["encoder.mean"][0] > 0 > result.weights[1]["encoder.mean"][0]

    networks = [build().eval() for build in builders]
    for member, trained, (_, held) in zip(
        networks, result.weights, trainer.splits(data), strict=True
    ):
        load_weights(member, trained)
        logits = member.bag_logits(data.inputs(held))
        np.testing.assert_allclose(logits, result.held_out[held], atol=1e-5)
    (output,) = infer(networks, [data.bags[0]], data.label_encoder)
    alone = [member.bag_logits([data.bags[0]]).item() for member in networks]
    assert (output.logits[0], output.logit_std) == pytest.approx((np.mean(alone), np.std(alone)))
    assert (output.embedding.shape, output.attention.sum()) == ((10,), pytest.approx(1))
