"""Crops of three slices, and the bleeds that are painted into them."""

import cv2
import numpy as np
import pytest

from bagwise.io.window import Window
from bagwise.tasks.hemorrhage import bleeds
from bagwise.tasks.hemorrhage.crops import CropSampler, with_neighbours

BRAIN = 30
WINDOWS = (Window(40, 120), Window(40, 380))
RADIUS = np.hypot(*np.ogrid[-64:64, -64:64])
ANCHORS = {"rim": (64, 15), "inside": (45, 45), "fluid": (85, 64), "dura": (40, 64)}


def phantom():
    """Three slices of an even brain with a ventricle and a falx, in a skull and a scalp."""
    hu = np.select([RADIUS < 50, RADIUS < 55, RADIUS < 58], [BRAIN, 1000, 40], -1000)
    hu[80:92, 50:78], hu[20:60, 63:66] = 5, BRAIN + 18
    return np.float32([hu] * 3)


def painted(painter, where):
    cavity, rng = np.uint8([RADIUS < 50] * 3), np.random.default_rng(0)
    anchor = np.array(ANCHORS[where])
    return [painter(bleeds.Canvas(phantom(), cavity, anchor, rng))[1] for _ in range(20)]


def phantom_head(hu):
    slices = np.stack([np.rint(255 * ((hu - w.low) / w.width).clip(0, 1)) for w in WINDOWS], axis=1)
    return CropSampler(slices.astype(np.uint8), WINDOWS, 64)


def test_each_slice_stands_between_its_neighbours():
    slices = np.arange(6).reshape(3, 2, 1, 1)
    assert with_neighbours(slices)[..., 0, 0].tolist() == [
        [0, 1, 0, 1, 2, 3],
        [0, 1, 2, 3, 4, 5],
        [2, 3, 4, 5, 4, 5],
    ]
    assert with_neighbours(slices[:1]).ravel().tolist() == [0, 1] * 3


@pytest.mark.parametrize(("painter", "where"), [(p, where) for p, _, where in bleeds.BLEEDS])
def test_a_bleed_is_as_dense_as_blood_and_stays_in_the_cavity(painter, where):
    changes = painted(painter, where)
    assert not any(change[RADIUS >= 50].any() for change in changes)
    peaks = [(phantom()[1] + c)[c > 9].max() - BRAIN for c in changes if (c > 9).any()]
    assert len(peaks) >= 10
    assert 20 < np.median(peaks) < 50
    assert max(peaks) < 65


def test_a_look_alike_puts_no_blood_in_the_cavity():
    swellings = painted(bleeds.scalp_swelling, "rim")
    assert all(change.any() and not change[RADIUS < 52].any() for change in swellings)
    assert all(c.min() < 0 and c.max() <= 0 for c in painted(bleeds.dark_patch, "inside"))
    peaks = [change.max() for change in painted(bleeds.calcification, "inside") if change.any()]
    assert min(peaks) > 90


def test_the_marked_blood_is_what_brightens_in_every_window(monkeypatch):
    monkeypatch.setattr(CropSampler, "_finished", lambda _, stack, rng: stack)
    head, rng = phantom_head(phantom()), np.random.default_rng(0)
    levels = []
    for crop in (head.with_bleed(rng) for _ in range(40)):
        core = cv2.erode(crop.blood.view(np.uint8), np.ones((3, 3), np.uint8)) > 0
        if core.any():
            shown = zip(WINDOWS, crop.image[1], strict=True)
            levels.append([w.low + np.median(image[core]) * w.width / 255 for w, image in shown])
    narrow, wide = np.array(levels).T - BRAIN
    np.testing.assert_allclose(narrow, wide, atol=2)
    assert 20 < np.median(narrow) < 50


def test_a_crop_holds_its_place_and_is_repeatable():
    hu = np.full((3, 128, 128), BRAIN, np.float32)
    hu[2, 28:33, 88:93] = 100
    head, place = phantom_head(hu), np.array([2, 30, 90])
    for seed in range(10):
        image = head.crop(place, np.random.default_rng(seed)).image
        assert image.shape == (6, 64, 64)
        assert image[2, 16:48, 16:48].max() > 230
        np.testing.assert_array_equal(image, head.crop(place, np.random.default_rng(seed)).image)


def test_nothing_is_painted_where_there_is_no_skull():
    head, rng = phantom_head(np.full((2, 64, 64), BRAIN)), np.random.default_rng(0)
    assert head.with_bleed(rng).blood is None
    assert phantom_head(phantom()).with_decoy(rng).blood is None
