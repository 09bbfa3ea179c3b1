"""Crops of three slices, and the bleeds and look-alikes that are painted into them."""

import cv2
import numpy as np
import pytest

from bagwise.io.window import Window
from bagwise.tasks.hemorrhage.simulation import bleeds, mimics
from bagwise.tasks.hemorrhage.simulation.anatomy import Anatomy
from bagwise.tasks.hemorrhage.simulation.canvas import Canvas, Paint, Painter
from bagwise.tasks.hemorrhage.simulation.crops import CropSampler, with_neighbours

BRAIN = 30
WINDOWS = (Window(40, 120), Window(40, 380))
RADIUS = np.hypot(*np.ogrid[-64:64, -64:64])
ANCHORS = {
    **dict.fromkeys(["rim", "vault", "base"], (64, 15)),
    **dict.fromkeys(["brain", "tentorium"], (45, 45)),
    **dict.fromkeys(["ventricle", "cistern"], (85, 64)),
    "cortex": (64, 24),
    "falx": (40, 64),
    "sinus": (15, 64),
}
# In Hounsfield units above the brain, of the bleeds that differ from usual fresh blood.
MEDIAN_PEAKS = {
    bleeds.old_crescent: (0, 50),
    bleeds.faint_blob: (0, 50),
    bleeds.dense_blob: (45, 65),
}


def phantom():
    """Three slices of an even brain with a ventricle and a falx, in a skull and a scalp."""
    hu = np.select([RADIUS < 50, RADIUS < 55, RADIUS < 58], [BRAIN, 1000, 40], -1000)
    hu[80:92, 50:78], hu[20:60, 63:66] = 5, BRAIN + 18
    return np.float32([hu] * 3)


def even_head():
    return np.float32([np.select([RADIUS < 50, RADIUS < 55], [BRAIN, 1000], -1000)] * 3)


def painted(paint, site):
    """The change and the blood of the middle slice, twenty times."""
    cavity, rng = np.uint8([RADIUS < 50] * 3), np.random.default_rng(0)
    midline = cavity * (np.arange(128) == 64)
    canvas = Canvas(phantom().clip(-20, 100), cavity, midline, np.array(ANCHORS[site]), rng)
    paints = [paint(canvas) for _ in range(20)]
    # Bone is white already, so what a painter adds to it does not show.
    return [
        (
            np.where((canvas.hu[1] == 100) & (change[1] > 0), 0, change[1]),
            None if blood is None else blood[1] > 0.5,
        )
        for change, blood in paints
    ]


def windowed(hu):
    slices = np.stack([np.rint(255 * ((hu - w.low) / w.width).clip(0, 1)) for w in WINDOWS], axis=1)
    return slices.astype(np.uint8)


def phantom_head(hu):
    return CropSampler(windowed(hu), WINDOWS)


def test_each_slice_stands_between_its_neighbours():
    slices = np.arange(6).reshape(3, 2, 1, 1)
    assert with_neighbours(slices)[..., 0, 0].tolist() == [
        [0, 1, 0, 1, 2, 3],
        [0, 1, 2, 3, 4, 5],
        [2, 3, 4, 5, 4, 5],
    ]
    assert with_neighbours(slices[:1]).ravel().tolist() == [0, 1] * 3


@pytest.mark.parametrize("painter", bleeds.BLEEDS, ids=lambda painter: painter.paint.__name__)
def test_a_bleed_is_as_dense_as_blood_and_stays_in_the_cavity(painter):
    paints = painted(painter.paint, painter.site)
    assert not any(
        change[RADIUS >= 50].any() or blood[RADIUS >= 50].any() for change, blood in paints
    )
    peaks = [
        (phantom()[1] + change)[blood].max() - BRAIN for change, blood in paints if blood.any()
    ]
    assert len(peaks) >= 10
    lowest, highest = MEDIAN_PEAKS.get(painter.paint, (20, 50))
    assert lowest < np.median(peaks) < highest
    assert max(peaks) < highest + 20
    assert painter.subtype in bleeds.SUBTYPES


def test_an_old_subdural_can_be_darker_than_the_brain():
    levels = [np.median(change[blood]) for change, blood in painted(bleeds.old_crescent, "vault")]
    assert min(levels) < -15
    assert max(levels) > 5


def test_a_collection_pushes_the_brain_inwards():
    """A dark spot 7 mm under the skull shows again further in, instead of being painted over."""
    hu = phantom().clip(-20, 100)
    hu[:, 62:67, 20:23] = 0
    cavity, rng = np.uint8([RADIUS < 50] * 3), np.random.default_rng(0)
    canvas = Canvas(hu, cavity, 0 * cavity, np.array(ANCHORS["rim"]), rng)
    thick = [p for p in (bleeds.lens(canvas) for _ in range(20)) if p.blood[1, 64, 23] == 1]
    assert thick
    assert np.mean([(hu + change)[1, 60:69, 24:60].min() < 5 for change, _ in thick]) > 0.7


def test_a_look_alike_puts_no_blood_in_the_cavity():
    for painter in mimics.MIMICS:
        paints = painted(painter.paint, painter.site)
        assert all(blood is None for _, blood in paints)
        assert sum(change.any() for change, _ in paints) >= 15
    swellings = painted(mimics.scalp_swelling, "rim")
    assert all(change.any() and not change[RADIUS < 52].any() for change, _ in swellings)
    for darkening in (mimics.infarct, mimics.atrophy):
        assert all(c.min() < 0 and c.max() <= 0 for c, _ in painted(darkening, "brain"))
    peaks = [change.max() for change, _ in painted(mimics.calcification, "brain") if change.any()]
    assert min(peaks) > 70


def test_the_midline_follows_a_slanted_falx_that_is_off_centre():
    hu = even_head()[0]
    falx = cv2.line(np.zeros((128, 128), np.uint8), (55, 0), (81, 127), 1) & (RADIUS < 50)
    anatomy = Anatomy(windowed(np.array([hu + 25 * falx] * 2))[:, 0], WINDOWS[0])
    rows, columns = np.nonzero(anatomy.midline[0])
    np.testing.assert_allclose(columns, 55 + rows * 26 / 127, atol=1.5)
    offsets = anatomy.offsets_from_midline(np.array([[0, 20, 64], [0, 110, 64]]))
    np.testing.assert_allclose(offsets, [64 - 59.1, 64 - 77.5], atol=1.5)


def test_the_marked_blood_is_what_brightens_in_every_window(monkeypatch):
    monkeypatch.setattr(CropSampler, "_finish", lambda _, hu, canvas: hu)
    head, rng = phantom_head(phantom()), np.random.default_rng(0)
    acute, levels = Painter(bleeds.blob, "brain", 1), []
    for crop in filter(None, (head.painted(acute, rng) for _ in range(40))):
        core = cv2.erode(crop.blood.view(np.uint8), np.ones((3, 3), np.uint8)) > 0
        if core.any():
            levels.append([np.median(hu[core]) for hu in crop.image[1]])
    narrow, wide = np.array(levels).T - BRAIN
    np.testing.assert_allclose(narrow, wide, atol=2)
    assert 20 < np.median(narrow) < 50


@pytest.mark.parametrize(
    ("depths", "change", "shows"),
    [((10, 50), 30, True), ((10, 50), 4, False), ((0, 1), 15, False)],
    ids=["clear", "faint", "against the skull"],
)
def test_blood_that_does_not_show_is_not_marked(depths, change, shows):
    def paint(canvas):
        cover = np.float32((canvas.depth > depths[0]) & (canvas.depth <= depths[1]))
        return Paint(change * cover, cover)

    head, rng = (
        CropSampler(windowed(even_head()), WINDOWS, simulate=False),
        np.random.default_rng(0),
    )
    crops = [head.painted(Painter(paint, "brain", 1), rng) for _ in range(20)]
    assert any(crops) == shows


def test_a_crop_holds_its_place_and_is_repeatable():
    hu = np.full((3, 128, 128), BRAIN, np.float32)
    hu[2, 27:34, 87:94] = 100
    head, place = phantom_head(hu), np.array([2, 30, 90])
    images = [head.around(place, np.random.default_rng(seed)).image for seed in range(20)]
    for seed, image in enumerate(images):
        assert image.shape == (6, 64, 64)
        assert image[2, 12:52, 12:52].max() > 230
        np.testing.assert_array_equal(image, head.around(place, np.random.default_rng(seed)).image)
    assert 5 <= sum((image[0] == image[2]).all() for image in images) <= 15


def test_nothing_is_painted_where_there_is_no_skull():
    head, rng = phantom_head(np.full((2, 64, 64), BRAIN)), np.random.default_rng(0)
    assert head.with_bleed(rng).blood is None
    assert phantom_head(phantom()).with_mimic(rng).blood is None
