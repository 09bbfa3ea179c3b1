"""A bag is positive if any instance is, so empty instances must not dilute a finding."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest

from bagwise import load_model, make_model
from bagwise.models import MODELS
from tests.support.centroid import planted_bags
from tests.support.memory import head, head_scans, scan_of
from tests.support.surroundings import air, surrounded

FOR_SCANS = [name for name in MODELS if name != "auto" and make_model(name).takes_images]
# As docs/models.md lists them.
DILUTED = {"mean", "sum", "noisy-and", "smooth-att", "additive"}
QUICK = {"epochs": 1, "members": 1, "inducing_points": 4, "steps_per_scan": 1, "encoder": "small"}
HEAD = head(1, size=64, slices=8)[0]
STORED = Path(__file__).parents[1] / "released" / "0.2.0" / "heads-bleed-net.bagwise"


def unfitted(name, known, **settings):
    takes = make_model(name).get_params()
    return make_model(name, **{k: v for k, v in known.items() if k in takes}, **settings)


@cache
def on_scans(name, task):
    model = unfitted(name, QUICK, task=task, image_size=64, windows="40/120")
    return model.fit(*head_scans(range(6), size=64, slices=4))


def assert_only_zeros_are_added(model, longer, below):
    plain, ours = model.explain(scan_of(HEAD)), model.explain(scan_of(longer))
    assert ours.probability == pytest.approx(plain.probability, abs=1e-6)
    assert ours.warning == plain.warning
    expected = np.pad(plain.scores, (below, len(longer) - len(HEAD) - below))
    np.testing.assert_allclose(ours.scores, expected, atol=1e-6)


@pytest.mark.parametrize("name", FOR_SCANS)
def test_air_neck_and_body_change_no_result_for_a_head(name):
    for longer, below in surrounded(HEAD, 240 / 64).values():
        if below != 9:  # A flattened head's lowest slice is too wide to pass for a spinal canal.
            assert_only_zeros_are_added(on_scans(name, "hemorrhage"), longer, below)


def test_nor_for_a_model_of_the_first_file_format():
    assert_only_zeros_are_added(load_model(STORED), *surrounded(HEAD, 240 / 64)["body"])


@pytest.mark.parametrize("name", ["mean", "lse", "att-gp"])
def test_blank_slices_change_no_result_for_any_ct(name):
    longer = np.concatenate([air(HEAD, 2), HEAD, air(HEAD, 30)])
    assert_only_zeros_are_added(on_scans(name, "ct"), longer, 2)


def test_a_scan_without_a_brain_is_indeterminate_whatever_its_score():
    block = np.pad(np.full((6, 40, 40), 32), [(0, 0), (12, 12), (12, 12)], constant_values=-1000)
    block[:, 26:36, 26:36] = 70
    prediction = load_model(STORED).explain(scan_of(block.astype(np.int16)))
    assert prediction.probability > 0.5
    assert (prediction.indeterminate, prediction.uncertainty) == (True, 1)


@pytest.mark.parametrize("name", [name for name in FOR_SCANS if name != "bleed-net"])
def test_which_models_lose_a_finding_among_five_times_the_normal_instances(name):
    bags, y, marks = planted_bags(60, shift=8.0)
    quick = {"epochs": 12, "min_epochs": 1, "members": 1, "learning_rate": 0.02}
    model = unfitted(name, quick | {"inducing_points": 8}).fit(bags, y)
    normal = np.concatenate(bags)[np.concatenate(marks) == 0]
    found = [bag for bag, label in zip(bags[1::2], model.predict(bags[1::2]), strict=True) if label]
    kept = model.predict([np.concatenate([bag, normal[: 5 * len(bag)]]) for bag in found]).mean()
    assert kept < 1 if name in DILUTED else kept >= 0.9
