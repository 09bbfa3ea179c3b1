import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from bagwise import RefusedScanError
from tests.support.dicom import lying, make_uid, only_scan, phantom, write_series

HU = phantom()


@pytest.mark.parametrize("numbers", [None, "", 1, lambda n: 6 - n])
def test_position_gives_the_order_whatever_the_instance_numbers(tmp_path, numbers):
    write_series(tmp_path, HU[::-1], heights=range(25, -5, -5), InstanceNumber=numbers)
    scan = only_scan(tmp_path)
    assert_array_equal(scan.pixels(), HU)
    assert (scan.status, scan.sources[0]) == ("ok", "2_005.dcm")


def test_without_positions_the_instance_numbers_order_and_that_is_said(tmp_path):
    write_series(
        tmp_path / "a", HU[::-1], ImagePositionPatient=None, InstanceNumber=lambda n: 6 - n
    )
    scan = only_scan(tmp_path / "a")
    assert_array_equal(scan.pixels(), HU)
    assert "InstanceNumber" in scan.repairs[0]
    assert not scan.oriented
    write_series(tmp_path / "b", HU, ImagePositionPatient=None, InstanceNumber=1)
    assert "to order its slices" in only_scan(tmp_path / "b").refusal


def test_one_copy_of_a_repeated_slice_is_kept(tmp_path):
    paths = write_series(tmp_path, HU)
    shutil.copy(paths[2], tmp_path / "copy.dcm")
    write_series(tmp_path, HU[4:5], heights=[20], name="again.dcm")
    scan = only_scan(tmp_path)
    assert_array_equal(scan.pixels(), HU)
    assert scan.repairs == ("Duplicate slices: one copy was kept of 2.",)


@pytest.mark.parametrize("shift", [0, 1.5])
@pytest.mark.parametrize("per_rotation", [False, True])
def test_passes_are_told_apart_by_acquisition(tmp_path, shift, per_rotation):
    second = phantom(seed=1)
    write_series(tmp_path, HU, AcquisitionNumber=lambda n: 1 + n // 2 * per_rotation)
    write_series(
        tmp_path,
        second,
        heights=5 * np.arange(6) + shift,
        name="b{n}.dcm",
        AcquisitionNumber=lambda n: 7 + n // 2 * per_rotation,
    )
    scan = only_scan(tmp_path)
    assert_array_equal(scan.pixels(), HU)
    assert "2 passes" in scan.repairs[0]
    assert_array_equal(only_scan(tmp_path, series="2#2").pixels(), second)


def test_passes_that_nothing_tells_apart_are_refused(tmp_path):
    write_series(tmp_path, HU)
    write_series(tmp_path, phantom(seed=1), name="b{n}.dcm")
    with pytest.raises(RefusedScanError, match="Two different images"):
        only_scan(tmp_path).read()


def test_two_blocks_that_meet_in_a_slice_are_one_pass(tmp_path):
    hu = phantom(9)
    write_series(tmp_path, hu[:5], AcquisitionNumber=1)
    write_series(tmp_path, hu[4:], heights=range(20, 45, 5), name="b{n}", AcquisitionNumber=2)
    assert_array_equal(only_scan(tmp_path).pixels(), hu)


@pytest.mark.parametrize("numbered", [True, False])
@pytest.mark.parametrize("lost", [[1], [5], [10], [4, 5, 6], [3, 5], [2, 8]])
def test_a_hole_is_named_and_makes_the_scan_incomplete(tmp_path, lost, numbered):
    stripped = {} if numbered else {"InstanceNumber": None, "SliceThickness": None}
    paths = write_series(tmp_path, phantom(12), **stripped)
    for n in lost:
        paths[n].unlink()
    scan = only_scan(tmp_path)
    assert scan.incomplete
    assert f"mm after 2_{lost[0] - 1:03}.dcm" in scan.repairs[0]
    assert len(scan.pixels()) == 12 - len(lost)


@pytest.mark.parametrize("numbered", [True, False])
@pytest.mark.parametrize(
    "gaps",
    [[2.5] * 4 + [5] * 4, [2.5] * 4 + [3.75] + [10] * 3, [4] * 5 + [1.1] + [7] * 5, [10] * 5],
)
def test_spacing_that_is_uneven_by_design_is_accepted(tmp_path, gaps, numbered):
    heights = np.cumsum([0, *gaps])
    stripped = {} if numbered else {"InstanceNumber": None}
    write_series(tmp_path, heights=heights, SliceThickness=None, **stripped)
    scan = only_scan(tmp_path)
    assert (scan.status, scan.incomplete) == ("ok", False)
    assert scan.positions == pytest.approx(heights)


def test_a_head_split_over_two_series_is_incomplete(tmp_path):
    write_series(tmp_path, heights=range(0, 40, 5))
    write_series(tmp_path, heights=range(40, 100, 5), series=3)
    scan = only_scan(tmp_path)
    assert scan.incomplete
    assert "goes on in series 2" in scan.repairs[0]


def test_part_of_a_series_at_another_tilt_makes_it_incomplete(tmp_path):
    write_series(tmp_path, heights=range(20, 60, 5))
    tilted = [1, 0, 0, 0, 0.96, -0.28]
    write_series(tmp_path, heights=range(0, 20, 5), name="b{n}", ImageOrientationPatient=tilted)
    assert only_scan(tmp_path).incomplete


def test_tilt_comes_from_the_geometry_and_not_from_its_tag(tmp_path):
    stored, tags = lying(HU, tilt=20)
    write_series(tmp_path, stored, GantryDetectorTilt=0, **tags)
    scan = only_scan(tmp_path)
    assert (scan.status, scan.tilt) == ("ok", 20)
    assert np.diff(scan.positions) == pytest.approx(5 * np.cos(np.radians(20)), abs=1e-4)
    assert_array_equal(scan.pixels(), HU)


def test_a_series_uid_for_each_slice_is_still_one_series(tmp_path):
    write_series(tmp_path, HU, SeriesInstanceUID=lambda n: make_uid("slice", n))
    assert_array_equal(only_scan(tmp_path).pixels(), HU)


@pytest.mark.parametrize(
    "odd", [{"RescaleSlope": 0}, {"PixelSpacing": [1, 1]}, {"SeriesInstanceUID": "1.2.3"}]
)
def test_a_last_slice_that_is_left_out_makes_the_scan_incomplete(tmp_path, odd):
    write_series(tmp_path, HU[:5])
    write_series(tmp_path, HU[5:], heights=[25], name="last", **odd)
    assert only_scan(tmp_path).incomplete
