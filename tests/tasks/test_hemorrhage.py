import numpy as np
import pytest

from bagwise.io.window import Window
from bagwise.tasks.ct import PAPER_WINDOWS, apply_window
from bagwise.tasks.hemorrhage.cranium import cavity_mask, reference_channel
from bagwise.tasks.hemorrhage.task import Hemorrhage
from tests.support.memory import head, scan_of

RADIUS = np.hypot(*np.ogrid[-128:128, -128:128])


def rings(*levels):
    """Brain, skull and scalp, or whatever takes their places."""
    return np.select([RADIUS < 70, RADIUS < 77, RADIUS < 87], levels, -1000).astype(np.int16)[None]


@pytest.mark.parametrize(
    ("column", "finding", "overall"),
    [
        ("Haemorrhage", True, True),
        ("has_ICH", True, True),
        ("subdural_hemorrhage", True, False),
        ("any", False, True),
        ("which", False, False),
    ],
)
def test_reads_what_a_column_names(column, finding, overall):
    names_finding = Hemorrhage.sheet_conventions.names_finding
    assert (names_finding(column), Hemorrhage.names_any(column)) == (finding, overall)


def test_contrast_is_refused():
    assert "contrast" in Hemorrhage.rejection_reason(scan_of(head(0)[0], contrast=True))
    assert Hemorrhage.rejection_reason(scan_of(head(0)[0])) is None


@pytest.mark.parametrize("window", [Window(40, 80), Window(40, 120), Window(40, 380)])
def test_the_cavity_is_the_brain_and_not_the_scalp(window):
    mask = cavity_mask(apply_window(rings(30, 1000, 50)[0], window)[None], window)[0]
    assert mask[RADIUS < 68].all()
    assert not mask[RADIUS > 71].any()


def test_the_brain_window_is_the_reference_in_any_order():
    windows = (Window(600, 2800), Window(40, 120), Window(-600, 1000))
    assert reference_channel(windows) == 1
    assert PAPER_WINDOWS[reference_channel(PAPER_WINDOWS)] == Window(80, 200)


@pytest.mark.parametrize("size", [64, 256, 512])
def test_only_a_brain_inside_a_skull_goes_undoubted(size):
    task = Hemorrhage(image_size=size)
    assert task.transform(scan_of(head(1, size=256)[0])).warning is None
    for levels in [(30, 30, 30), (-800, 1000, 50), (-1000, -1000, -1000)]:
        assert "No brain inside a skull" in task.transform(scan_of(rings(*levels))).warning


def test_a_head_off_centre_in_a_wide_field_is_kept_whole():
    wide = np.pad(rings(30, 1000, 50), [(0, 0), (0, 240), (200, 40)], constant_values=-1000)
    task = Hemorrhage(image_size=250, windows="40/80")
    lit = np.argwhere(task.transform(scan_of(wide, spacing=(1, 1))).data[0, 0])
    assert len(lit) == np.sum(RADIUS < 87)
    np.testing.assert_allclose(lit.mean(axis=0), 125, atol=2)
