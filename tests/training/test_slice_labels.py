from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from bagwise import BagwiseError, make_model
from bagwise.data.slice_labels import InstanceTargets
from bagwise.models.neural.bleeds import recipe
from bagwise.models.registry import MODELS, model_class
from bagwise.training.instance_loss import InstanceLoss
from tests.support.brightness import Brightness
from tests.support.centroid import planted_bags
from tests.support.memory import head, head_scans, scan_of

NAN = np.nan
BAGS, Y, MARKS = planted_bags(16)
OF_FEATURES = sorted(set(MODELS) - {"bleed-net"})


def faint_bags(count, seed):
    random = np.random.default_rng(seed)
    bags, marks = random.normal(size=(count, 24, 16)), np.zeros((count, 24))
    marks[1::2, :2] = 1
    bags[..., :4] += 1.1 * marks[..., None]
    return list(bags), np.arange(count) % 2, list(marks)


def test_a_slab_is_positive_by_any_slice_and_negative_only_by_all():
    labels = np.array([0, 0, 0, NAN, NAN, 1, 0, 1])
    spans = np.array([[0, 2], [2, 4], [4, 6], [6, 8], [6, 8]])
    targets, groups = InstanceTargets.of(labels, spans)
    np.testing.assert_array_equal(targets, [0, NAN, 1, 1, 1])
    assert groups.tolist() == [0, 1, 2, 3, 3]
    sample = InstanceTargets(targets, groups).take(np.array([0, 2, 3]))
    np.testing.assert_array_equal(sample.targets, [0, 1, NAN])


def test_labels_follow_thin_slices_into_the_slabs_that_hold_brain():
    scans, marks = [], []
    for number in (0, 1):
        pixels, blood = head(number, size=64, slices=12)
        thin = np.pad(pixels.repeat(2, axis=0), [(7, 4), (0, 0), (0, 0)], constant_values=-1000)
        scans.append(scan_of(thin, gap=2.5, sources=tuple(map(str, range(len(thin))))))
        marks.append(np.pad(blood.any(axis=(1, 2)).repeat(2), (7, 4)))
    model = Brightness(task="hemorrhage", task_settings={"image_size": 32})
    for _ in ("preprocessed", "from the cache"):
        data = model.make_dataset(scans, [0, 1]).with_slice_labels([None, marks[1]]).take([1, 0])
        instances = data.task.transform(scans[1])
        expected = [marks[1][start:stop].any() for start, stop in instances.spans]
        assert len(data.bags[0]) < len(expected) < len(marks[1])
        assert data.instance_targets(0).targets.tolist() == expected[instances.relevant]
        assert data.instance_targets(1).targets.tolist() == [0] * len(data.bags[1])


def test_the_loss_follows_its_formula():
    logits = torch.tensor([0.5, -1.0, 2.0, 3.0, 1.0, -2.0, 9.0], requires_grad=True)
    labelled = [
        InstanceTargets(np.array([0, 1, 1, 1]), np.array([0, 1, 1, 2])),
        InstanceTargets(np.array([0, 0, NAN]), np.arange(3)),
    ]
    loss = InstanceLoss(3.0, 0.5)(logits, labelled)
    positives = np.logaddexp(0, [-2, -3]).mean()
    negatives = np.logaddexp(0, 0.5) + np.logaddexp(0, [1, -2]).mean()
    assert loss.item() == pytest.approx((3 * positives + 0.5 * negatives) / 2)
    loss.backward()
    assert np.sign(logits.grad.numpy()).tolist() == [1, 0, -1, -1, 1, 1, 0]


def test_marks_on_a_quarter_of_the_scans_help():
    new_bags, new_y, new_marks = faint_bags(300, 99)

    def aucs(seed, marked):
        bags, y, marks = faint_bags(100, seed)
        some = [np.where(mark, 1, NAN) for mark in marks[:25]] + [None] * 75
        model = make_model("att-mil", epochs=30, members=1).fit(
            bags, y, slice_labels=some if marked else None
        )
        new = model.explain_all(new_bags)
        by_slice = roc_auc_score(np.ravel(new_marks), np.ravel([one.scores for one in new]))
        return roc_auc_score(new_y, new.probability), by_slice

    gains = [np.subtract(aucs(seed, True), aucs(seed, False)) for seed in range(4)]
    assert (np.mean(gains, axis=0) > 0.03).all(), gains


def test_the_slice_labels_of_validation_bags_change_nothing():
    def fitted(marks):
        return make_model("att-mil", epochs=3, members=1, max_instances=4).fit(
            BAGS, Y, slice_labels=marks
        )

    model = fitted(MARKS)
    held = ~np.isnan(model.held_out_[:, 0])
    for moved, is_same in ((held, True), (~held, False)):
        other = fitted([np.roll(mark, int(m)) for mark, m in zip(MARKS, moved, strict=True)])
        assert np.array_equal(other.predict_proba(BAGS), model.predict_proba(BAGS)) == is_same


@pytest.mark.parametrize("name", OF_FEATURES)
def test_every_model_uses_slice_labels_or_refuses_them(name):
    if not model_class(name).takes_slice_labels:
        with pytest.raises(BagwiseError, match=f"{name} learns from labels of whole bags only"):
            make_model(name).fit(BAGS, Y, slice_labels=MARKS)
        return
    first, second = (
        make_model(name, epochs=1).fit(BAGS, Y, slice_labels=marks).predict_proba(BAGS)
        for marks in (MARKS, [np.roll(mark, 1) for mark in MARKS])
    )
    assert not np.array_equal(first, second)


@pytest.mark.parametrize(
    ("marks", "message"),
    [
        (MARKS[1:], "16 bags but 15 arrays"),
        ([[0], *MARKS[1:]], "one per slice"),
        ([MARKS[0] + 2, *MARKS[1:]], "one per slice"),
        ([MARKS[0] + 1, *MARKS[1:]], "negative but have a positive slice: 0"),
        ([MARKS[0], 0 * MARKS[1], *MARKS[2:]], "positive but have only negative slices: 1"),
        ([None] * 16, "No slice of the training scans is labelled positive"),
    ],
)
def test_unusable_slice_labels_are_named(marks, message):
    with pytest.raises(BagwiseError, match=message):
        make_model("att-mil").fit(BAGS, Y, slice_labels=marks)


def test_bleed_net_crops_the_marked_slices_and_its_head_learns_from_them(monkeypatch):
    scans, y = head_scans(range(6), slices=4)
    scans = [replace(scan, sources=tuple("abcd")) for scan in scans]
    marks = [None, [NAN, NAN, 1, NAN], None, [0, NAN, 0, 0], None, None]
    cropped, losses = [], []
    find, loss = recipe._find_suspects, InstanceLoss.__call__

    def watched(*arguments, is_positive):
        suspects = find(*arguments, is_positive=is_positive)
        cropped.extend([sorted(set(suspects.places[:, 0]))] * is_positive)
        return suspects

    monkeypatch.setattr(recipe, "_find_suspects", watched)
    monkeypatch.setattr(InstanceLoss, "__call__", lambda *a: losses.append(loss(*a)) or losses[-1])
    tiny = {"members": 1, "epochs": 1, "steps_per_scan": 1, "validation_fraction": 0}
    make_model("bleed-net", init="none", image_size=64, **tiny).fit(scans, y, slice_labels=marks)
    assert sorted(cropped) == [[0, 1, 2, 3], [1], [2]]
    assert losses[-1].requires_grad
    assert losses[-1] > 0
