"""Outlines, sides, volumes and subtypes, against bleeds that are drawn with known geometry."""

import numpy as np
import pytest

import bagwise
from bagwise.io.window import Window
from tests.support.memory import head, head_scans, scan_of

SLICES, PIXEL_MM = 12, 240 / 256


@pytest.fixture(scope="module")
def starter():
    return bagwise.load_model("starter")


def with_blob(column):
    """A healthy head with a round clot, 30 mm across, on three slices."""
    hu = head(0, size=256, slices=SLICES)[0].copy()
    mask = np.zeros(hu.shape, bool)
    mask[5:8] = np.hypot(*np.ogrid[-105:151, -column : 256 - column]) < 15 / PIXEL_MM
    hu[mask] = 66 + np.random.default_rng(0).normal(0, 3, mask.sum())
    return hu, mask


def dice(y_true, y_pred):
    return 2 * (y_true & y_pred).sum() / (y_true.sum() + y_pred.sum())


@pytest.mark.parametrize(("column", "side"), [(98, "right"), (160, "left")])
def test_a_clot_gets_its_outline_side_volume_and_subtype(starter, column, side):
    hu, mask = with_blob(column)
    segmentation = bagwise.segment(starter, scan_of(hu))
    bleed = segmentation.bleeds[0]
    assert dice(mask, segmentation.labels == 1) > 0.85
    assert (bleed.side, bleed.subtype, bleed.slices) == (side, "intraparenchymal", range(5, 8))
    assert bleed.volume_ml == pytest.approx(np.pi * 1.5**2 * 1.5, rel=0.2)
    assert sum(bleed.subtypes.values()) == pytest.approx(1)


def test_the_outline_lies_on_a_grid_of_thin_slices_and_oblong_pixels(starter):
    def on_other_grid(volume):
        finer = volume.repeat(2, axis=0).repeat(2, axis=2)
        return np.pad(finer, [(0, 0), (70, 10), (20, 120)], mode="edge")

    hu, mask = map(on_other_grid, with_blob(98))
    scan = scan_of(hu, gap=2.5, spacing=(PIXEL_MM, PIXEL_MM / 2))
    segmentation = bagwise.segment(starter, scan, starter.explain(scan))
    assert dice(mask, segmentation.labels == 1) > 0.85
    voxel_ml = 2.5 * PIXEL_MM**2 / 2 / 1000
    assert segmentation.volume_ml == pytest.approx((segmentation.labels > 0).sum() * voxel_ml)


def test_pictures_give_no_side_and_no_volume(starter):
    scan = scan_of(with_blob(98)[0].clip(0, 80), window=Window(40, 80), spacing=None)
    segmentation = bagwise.segment(starter, scan)
    assert (segmentation.bleeds[0].side, segmentation.volume_ml) == (None, None)


def test_a_scan_that_is_not_called_positive_has_no_bleeds(starter):
    segmentation = bagwise.segment(starter, scan_of(np.full((3, 40, 50), -1000, np.int16)))
    assert (segmentation.bleeds, segmentation.volume_ml) == ([], 0)
    np.testing.assert_array_equal(segmentation.labels, np.zeros((3, 40, 50)))


def test_other_models_say_that_they_cannot():
    scans, y = head_scans(range(2), slices=3)
    model = bagwise.make_model("max", task="hemorrhage", image_size=16, epochs=1).fit(scans, y)
    with pytest.raises(bagwise.BagwiseError, match="cannot outline"):
        bagwise.segment(model, scans[0])
