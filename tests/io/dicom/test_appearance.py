import numpy as np
import pydicom
import pytest
from numpy.testing import assert_array_equal
from scipy.ndimage import gaussian_filter

from bagwise.io.dicom import appearance
from bagwise.io.discovery import scans
from bagwise.io.preference import SeriesPreference
from tests.support.anatomy import SPACING, abdomen, head
from tests.support.dicom import make_uid, only_scan, save, write_series

THIN = {"SliceThickness": 2.5, "heights": 2.5 * np.arange(12)}


def write(folder, hu, series, **tags):
    write_series(folder, hu, series=series, PixelSpacing=[SPACING] * 2, **tags)


@pytest.mark.parametrize("kernels", [("12", "42"), ("B30f", "Zx"), (None, None)])
def test_noise_tells_a_bone_kernel_of_unknown_name(tmp_path, kernels):
    write(tmp_path, head(noise=20), 2, ConvolutionKernel=kernels[1])
    write(tmp_path, head(12, noise=4), 3, ConvolutionKernel=kernels[0], **THIN)
    scan = only_scan(tmp_path)
    assert_array_equal(scan.pixels(), head(12, noise=4))
    assert scan.notes == ("Passed over: series 2: bone kernel.",)


@pytest.mark.parametrize("thin_noise", [3, 4.3])
def test_the_noise_of_thin_slices_is_no_bone_kernel(tmp_path, thin_noise):
    write(tmp_path, head(12, noise=thin_noise), 2, ConvolutionKernel="11", **THIN)
    write(tmp_path, head(), 3, ConvolutionKernel="12")
    assert only_scan(tmp_path).notes == ("Passed over: series 2: thickness further from 5 mm.",)


@pytest.mark.parametrize(
    "tags", [{}, {"SeriesDescription": "HEAD W/WO"}, {"ContrastBolusAgent": "Iohexol"}]
)
@pytest.mark.parametrize("enhanced", [head(vessels=220), head() + 8 * (head() > -500)])
def test_enhancement_decides_where_words_do_not(tmp_path, tags, enhanced):
    write(tmp_path, enhanced.astype(np.int16), 2, **tags)
    write(tmp_path, head(12), 3, **THIN, **tags)
    scan = only_scan(tmp_path)
    assert (len(scan.sources), scan.contrast) == (12, False)
    assert scan.notes[-1].endswith("contrast agent.")


@pytest.mark.parametrize(
    ("plain", "enhanced"),
    [
        ({"SeriesDescription": "be kontrasto"}, {}),
        (
            {"SeriesDescription": "PRE", "ContrastBolusAgent": "Iohexol"},
            {"SeriesDescription": "POST CONTRAST", "ContrastBolusAgent": "Iohexol"},
        ),
    ],
)
def test_pixels_clear_a_plain_series_that_its_header_casts_doubt_on(tmp_path, plain, enhanced):
    write(tmp_path, head(vessels=220), 2, **enhanced)
    write(tmp_path, head(), 3, **plain)
    scan = only_scan(tmp_path)
    assert_array_equal(scan.pixels(), head())
    assert not scan.contrast


@pytest.mark.parametrize(("vessels", "time"), [(130, None), (80, "101900")])
def test_a_later_phase_does_not_pass_for_plain(tmp_path, vessels, time):
    write(tmp_path, head(vessels=350), 2, ContrastBolusAgent="Iohexol", AcquisitionTime="101500")
    write(tmp_path, head(vessels=vessels), 3, ContrastBolusAgent="Iohexol", AcquisitionTime=time)
    assert only_scan(tmp_path).contrast


@pytest.mark.parametrize("part", [None, "HEAD"])
def test_the_head_is_known_by_its_pixels_in_any_language(tmp_path, part):
    below = range(-400, -300, 5)
    write(tmp_path, abdomen(20), 2, SeriesDescription="Tumbo", heights=below, BodyPartExamined=part)
    write(tmp_path, head(), 3, SeriesDescription="Kichwa", BodyPartExamined=part)
    assert only_scan(tmp_path).notes == ("Passed over: series 2 (Tumbo): not the head.",)


def test_the_task_says_which_series_is_best(tmp_path):
    below = range(-100, 0, 5)
    write(tmp_path, head(), 2, SeriesDescription="Head")
    write(tmp_path, abdomen(20), 3, SeriesDescription="Neck", heights=below)
    write(tmp_path, head(12), 4, SeriesDescription="CTA", ConvolutionKernel="B70f", **THIN)
    chosen = [only_scan(tmp_path, task=task) for task in (None, "hemorrhage", "ct")]
    assert [scan.series[:8] for scan in chosen] == ["series 2", "series 2", "series 3"]
    assert not any(scan.incomplete for scan in chosen)
    (scan,) = scans.read_scans(tmp_path, preference=SeriesPreference(contrast=True, sharp=True))
    assert scan.series.startswith("series 4")


def test_an_ordinary_study_is_chosen_from_its_headers_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(appearance, "hounsfield_slices", None)
    soft = {"ConvolutionKernel": "H31s", "AcquisitionTime": "101500.25"}
    write(tmp_path, head(), 2, SeriesDescription="5mm", **soft)
    write(tmp_path, head(12), 3, SeriesDescription="thin", **soft, **THIN)
    write(tmp_path, head(12), 4, ConvolutionKernel="H70h", **THIN)
    write(tmp_path, head(), 5, ConvolutionKernel="H31s", ContrastBolusAgent="Iohexol")
    assert only_scan(tmp_path).series.startswith("series 2")


def sharpened(hu):
    return hu + 3 * (hu - gaussian_filter(hu, 1.5))


def with_vessels(hu):
    y, x = np.mgrid[:512, :512]
    spots = sum(np.hypot(y - a, x - b) < 6 for a, b in [(200, 250), (300, 220), (270, 300)])
    return np.where((spots > 0) & (abs(hu - 30) < 60), 200, hu)


@pytest.mark.filterwarnings("ignore:Invalid value for VR")
@pytest.mark.parametrize("name", ["rsna_one_scan", "cq500_ct_1", "ge_tilted"])
@pytest.mark.parametrize(
    ("change", "reason"), [(sharpened, "bone kernel"), (with_vessels, "contrast agent")]
)
def test_real_heads_beside_a_changed_copy(tmp_path, real_data, name, change, reason):
    scan = only_scan(real_data / "dicom" / name)
    for n in range(0, len(scan.sources), 3):
        for number in (1, 2):
            data = pydicom.dcmread(scan.locations[n].file.path)
            if data.file_meta.TransferSyntaxUID.is_compressed:
                data.decompress()
            hu = data.pixel_array.astype(np.float32) + data.RescaleIntercept
            data.PixelData = (change(hu) if number == 1 else hu).astype("<i2").tobytes()
            data.update({"BitsStored": 16, "HighBit": 15, "PixelRepresentation": 1})
            data.update({"RescaleIntercept": 0, "SeriesDescription": "", "ConvolutionKernel": ""})
            data.SeriesNumber, data.SeriesInstanceUID = number, make_uid(number)
            data.pop("PixelPaddingValue", None)
            save(data, tmp_path / f"{number}_{n}.dcm")
    assert only_scan(tmp_path).notes[-1] == f"Passed over: series 1: {reason}."
