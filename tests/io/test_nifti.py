import nibabel
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bagwise import RefusedScanError, read_scans
from bagwise.tasks.ct import Slices
from tests.support.dicom import nifti_image, only_scan, phantom

HU = phantom()
SHOWN = np.clip(HU / 80, 0, 1).astype(np.float32)


@pytest.fixture
def saved(tmp_path):
    def save(image, **options):
        image = nifti_image(image) if isinstance(image, np.ndarray) else image
        nibabel.save(image, tmp_path / "ct.nii.gz")
        return only_scan(tmp_path / "ct.nii.gz", **options)

    return save


def test_slope_and_intercept_are_applied(saved):
    image = nifti_image(((HU + 1024) * 2).astype(np.uint16))
    image.header.set_slope_inter(0.5, -1024)
    scan = saved(image)
    assert (scan.id, scan.sources[1], scan.pixels().dtype) == ("ct", "ct.nii.gz#1", np.int16)
    assert_array_equal(scan.pixels(), HU)


def test_nifti_2_in_big_endian_metres_with_only_a_qform(saved):
    header = nibabel.Nifti2Header(endianness=">")
    header.set_data_dtype(">i2")
    header.set_xyzt_units("meter")
    image = nibabel.Nifti2Image(HU.T, None, header)
    image.set_qform(np.diag([-0.005, -0.006, 0.005, 1]), code=1)
    scan = saved(image)
    assert_array_equal(scan.pixels(), HU)
    assert scan.spacing == pytest.approx((6, 5))


def test_trailing_axes_are_dropped_and_real_4d_is_refused(saved):
    assert_array_equal(saved(HU[None, None]).pixels(), HU)
    assert "4-D" in saved(np.stack([HU, HU])).refusal


@pytest.mark.parametrize("background", [np.nan, -3024])
def test_background_becomes_air(saved, background):
    values = HU.astype(np.float32)
    values[:, :2] = background
    assert_array_equal(saved(values).pixels(), HU)


@pytest.mark.parametrize("values", [SHOWN, SHOWN * 255, np.rint(SHOWN * 255).astype(np.uint8)])
def test_windowed_values_are_never_windowed_twice(saved, values):
    with pytest.raises(RefusedScanError, match="not Hounsfield units"):
        Slices(image_size=32).transform(saved(values))
    declared = saved(values, image_window="40/80")
    assert_allclose(declared.pixels(), np.clip(HU, 0, 80), atol=0.16)
    with pytest.raises(RefusedScanError, match="shows only the window 40/80"):
        Slices(image_size=32).transform(declared)
    brain = Slices(image_size=32, windows="40/80")
    windowed = brain.transform(declared).data
    assert_allclose(windowed, brain.transform(saved(HU)).data.astype(int), atol=1)


def test_a_declared_window_does_not_rescale_hounsfield_units(saved):
    assert_array_equal(saved(HU, image_window="40/80").pixels(), HU)
    clipped = np.clip(HU, 0, 80)
    assert_array_equal(saved(clipped, image_window="40/80").pixels(), clipped)


@pytest.mark.parametrize("mask", [HU > 30, (HU > 30) * 255, np.digitize(HU, [0, 30, 500])])
@pytest.mark.parametrize("window", [None, "40/80"])
def test_a_mask_is_refused(saved, mask, window):
    with pytest.raises(RefusedScanError, match="mask"):
        saved(mask.astype(np.uint8), image_window=window).read()


def test_a_mask_beside_its_scan_is_no_scan(tmp_path):
    (tmp_path / "case").mkdir()
    nibabel.save(nifti_image(HU), tmp_path / "case/ct.nii")
    nibabel.save(nifti_image((HU > 0).astype(np.uint8)), tmp_path / "case/ct_seg.nii")
    assert [scan.id for scan in read_scans(tmp_path)] == ["case"]


@pytest.mark.parametrize("name", ["ct.nii", "ct.nii.gz"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.5, 0.999])
def test_a_truncated_file_is_damaged(tmp_path, name, kept):
    path = tmp_path / name
    nibabel.save(nifti_image(HU), path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(RefusedScanError, match="damaged"):
        only_scan(path).read()


def test_a_header_that_claims_too_much_is_refused(tmp_path):
    header = nifti_image(HU).header
    header.set_data_shape((4000, 4000, 4000))
    (tmp_path / "ct.nii").write_bytes(header.binaryblock + bytes(100))
    assert "pixels in all" in only_scan(tmp_path).refusal
