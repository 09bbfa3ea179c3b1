from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bagwise import BagwiseError, read_scans
from bagwise.errors import RefusedScanError
from bagwise.io.window import Window
from bagwise.tasks.ct import PAPER_WINDOWS, Slices, slab_spans
from tests.support.anatomy import X, Y, abdomen
from tests.support.memory import scan_of

RAMP = np.arange(-400, 624, dtype=np.int16).reshape(1, 32, 32)


@pytest.mark.parametrize("dtype", [np.int16, np.float32])
def test_each_channel_is_its_window(dtype):
    data = Slices(image_size=32).transform(scan_of(RAMP.astype(dtype))).data
    for channel, (level, width) in enumerate([(40, 80), (80, 200), (40, 380)]):
        expected = 255 * np.clip((RAMP[0] - level + width / 2) / width, 0, 1)
        np.testing.assert_allclose(data[0, channel], expected, atol=0.501)


@pytest.mark.parametrize("written", ["40/80,80/200", "40/80+80/200", ["40/80", (80, 200)]])
def test_windows_are_read_as_people_write_them(written):
    assert Slices(windows=written).windows == PAPER_WINDOWS[:2]


@pytest.mark.parametrize("written", ["40", "40/0", "brain", 40, [40, 80, 200]])
def test_other_windows_are_refused(written):
    with pytest.raises((BagwiseError, ValueError), match="LEVEL/WIDTH"):
        Slices(windows=written)


@pytest.mark.parametrize(
    ("shape", "spacing"),
    [((400, 400), (0.5, 0.5)), ((60, 60), (2, 2)), ((150, 150), (2, 2)), ((300, 90), (0.5, 2.5))],
)
def test_anatomy_has_one_size_whatever_the_scanner(shape, spacing):
    y, x = ((np.arange(n) - (n - 1) / 2) * mm for n, mm in zip(shape, spacing, strict=True))
    box = np.where((abs(y[:, None] - 10) < 20) & (abs(x) < 40), 80, -1000).astype(np.int16)
    task = Slices(image_size=100, field_of_view=200, windows="40/80")
    bright = task.transform(scan_of(box[None], spacing=spacing)).data[0, 0] > 127
    rows, columns = (np.flatnonzero(bright.any(axis))[[0, -1]] for axis in (1, 0))
    np.testing.assert_allclose([*rows, *columns], [45, 64, 30, 69], atol=1)


def test_an_absurd_spacing_is_refused():
    with pytest.raises(RefusedScanError, match="Check its pixel spacing"):
        Slices(field_of_view=250).transform(scan_of(RAMP, spacing=(0.001, 0.001)))


def test_thin_slices_are_averaged_before_the_window():
    thin = np.repeat(np.int16([-20, 20, 60, 100, 0, 0, 0, 80, 10]), 256).reshape(9, 16, 16)
    instances = Slices(image_size=16, windows=(127.5, 255)).transform(scan_of(thin, gap=1.25))
    assert instances.spans.tolist() == [[0, 4], [4, 8], [8, 9]]
    assert instances.data[:, 0, 8, 8].tolist() == [40, 20, 10]
    assert "9 thin slices averaged into 3 slabs" in instances.repairs[0]


@pytest.mark.parametrize(
    ("gap", "slices_a_slab"), [(0.5, 10), (0.625, 8), (1, 5), (2.5, 2), (3, 2), (4, 1), (10, 1)]
)
def test_slabs_are_about_five_millimetres(gap, slices_a_slab):
    assert set(np.diff(slab_spans(tuple(gap * np.arange(40)), 40, 5)).flat) == {slices_a_slab}


@given(st.lists(st.sampled_from([0.3, 0.625, 1, 2.5, 5, 30]), max_size=40))
def test_slabs_hold_every_slice_once_and_bridge_no_gap(gaps):
    positions = np.cumsum([0, *gaps])
    spans = slab_spans(tuple(positions), len(positions), 5).tolist()
    assert (spans[0][0], spans[-1][1]) == (0, len(positions))
    assert all(first[1] == second[0] for first, second in pairwise(spans))
    assert all(0 <= positions[stop - 1] - positions[start] <= 6.5 for start, stop in spans)


def test_open_settings_come_from_the_training_scans():
    scans = [scan_of(RAMP, spacing=(mm, mm)) for mm in (6, 7, 20)]
    task = Slices().fit(scans)
    assert (task.windows, task.field_of_view) == (PAPER_WINDOWS, 230)
    shown = Window(40, 120)
    task = Slices().fit([scan_of(RAMP, window=shown, spacing=None)])
    assert (task.windows, task.image_window, task.field_of_view) == ((shown,), shown, None)


def test_a_chest_gets_a_window_that_shows_its_lungs():
    chest = abdomen()
    chest[:, np.hypot(abs(X) - 45, Y / 1.6) < 30] = -850
    chest[:, np.hypot(X - 45, Y) < 10] = -550
    task = Slices(image_size=100).fit([scan_of(chest)])
    lung, ground_glass = task.transform(scan_of(chest)).data[0, 1, 50, [32, 68]]
    assert (lung, ground_glass) == pytest.approx((255 / 3, 255 * 8 / 15), abs=1)
    assert Slices().fit([scan_of(abdomen())]).windows == PAPER_WINDOWS


def test_real_heads_keep_the_windows_for_the_head(real_data):
    for name in ("cq500_ct_1", "ge_tilted"):
        assert Slices().fit(read_scans(real_data / "dicom" / name)).windows == PAPER_WINDOWS


def test_a_picture_of_a_wide_window_gives_a_narrower_one_and_no_other():
    shown = Window(40, 120)
    picture = scan_of(RAMP.clip(-20, 100), window=shown)
    task = Slices(image_size=32, windows="40/80")
    np.testing.assert_array_equal(task.transform(picture).data, task.transform(scan_of(RAMP)).data)
    with pytest.raises(RefusedScanError, match="shows only the window 40/120"):
        Slices(windows="40/80+80/200").transform(picture)


def test_pictures_of_an_unknown_window_never_mix_with_hounsfield_units():
    stored = RAMP % 200
    picture = scan_of(stored, in_hu=False)
    task = Slices(image_size=32).fit([picture])
    np.testing.assert_array_equal(task.transform(picture).data[:, 0], stored)
    with pytest.raises(RefusedScanError, match="cannot read Hounsfield units"):
        task.transform(scan_of(RAMP))
    with pytest.raises(RefusedScanError, match=r"not Hounsfield units.*--image-window"):
        Slices(windows="40/80").transform(picture)
