import numpy as np
import pydicom
import pytest
from numpy.testing import assert_array_equal
from pydicom import uid

from bagwise import BagwiseError, read_scans
from bagwise.tasks.registry import task_class
from tests.support.dicom import (
    item,
    make_uid,
    only_scan,
    phantom,
    save,
    write_enhanced,
    write_series,
)

HU = phantom()
CORONAL = {
    "ImageOrientationPatient": [1, 0, 0, 0, 0, -1],
    "ImagePositionPatient": lambda n: [0, 5 * n, 0],
}
THIN = {"SliceThickness": 1, "heights": range(28)}


@pytest.mark.parametrize(
    ("plain", "rival", "reason"),
    [
        ({"ConvolutionKernel": "H31s"}, {"ConvolutionKernel": "H70h"}, "bone kernel"),
        ({"ConvolutionKernel": "STANDARD"}, {"ConvolutionKernel": "BONEPLUS"}, "bone kernel"),
        (
            {"ConvolutionKernel": ["J30s", "2"]},
            {"ConvolutionKernel": ["Hr60f", "2"]},
            "bone kernel",
        ),
        ({"ConvolutionKernel": "FC26"}, {"ConvolutionKernel": "FC30"}, "bone kernel"),
        (THIN, {"SeriesDescription": "CT BONE"}, "bone kernel"),
        (
            {"ConvolutionKernel": "SOFT", "SeriesDescription": "bone"},
            {"ConvolutionKernel": "BONE", "SeriesDescription": "brain"},
            "bone kernel",
        ),
        ({}, THIN, "thickness"),
        (THIN, {"ContrastBolusAgent": "Iohexol"}, "contrast"),
        ({"ContrastBolusAgent": "NONE"}, {"ContrastBolusVolume": 80}, "contrast"),
        ({"SeriesDescription": "PRE CONTRAST"}, {"SeriesDescription": "POST CONTRAST"}, "contrast"),
        ({"SeriesDescription": "Head w/o contrast"}, {"SeriesDescription": "Head C+"}, "contrast"),
        ({}, {"SeriesDescription": "CTA_Carotid", "heights": range(0, 100, 5)}, "contrast"),
        ({}, {"SeriesDescription": "plain", "ContrastBolusAgent": "APPLIED"}, "contrast"),
        ({}, {"heights": [0, 5]}, "covers less"),
        ({}, {"heights": [0, 5, 10, 20, 25]}, "missing slices"),
        ({}, {"BodyPartExamined": "CSPINE", "heights": range(-90, 0, 5)}, "not the head"),
        ({}, {"ImageType": ["DERIVED", "SECONDARY", "AXIAL"]}, "derived"),
        ({"ImageType": ["DERIVED", "SECONDARY", "AXIAL"]}, CORONAL, "coronal"),
        ({}, {"ImageOrientationPatient": [0, 1, 0, 0, 0, -1]}, "sagittal"),
        ({}, {"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "MIP"]}, "a projection"),
        ({}, {"Modality": "MR"}, "MRI"),
        (THIN, {"ConvolutionKernel": "42", "SeriesDescription": "Bone 5.0"}, "bone kernel"),
        (THIN, {"ConvolutionKernel": "42", "ConvolutionKernelGroup": "BONE"}, "bone kernel"),
        (THIN, {"RescaleType": "HU_MOD"}, "in the unit 'HU_MOD'"),
        (THIN, {"SeriesDescription": "MonoE 40keV"}, "a spectral image"),
        (THIN, {"VolumeBasedCalculationTechnique": "MAX_IP"}, "a projection"),
        (THIN, {"SOPClassUID": uid.SecondaryCaptureImageStorage}, "stored as Secondary"),
        (
            THIN | {"SeriesDescription": "Encefalo"},
            {"SeriesDescription": "ABDOMEN"},
            "not the head",
        ),
    ],
)
def test_the_plain_series_wins_and_the_loser_has_its_reason(tmp_path, plain, rival, reason):
    write_series(tmp_path, series=1, **rival)
    write_series(tmp_path, series=7, **plain)
    scan = only_scan(tmp_path)
    assert {source[:2] for source in scan.sources} == {"7_"}
    assert (scan.contrast, scan.incomplete) == (False, False)
    passed = scan.notes[-1].removeprefix("Passed over: series 1")
    assert passed.partition(": ")[2].startswith(reason)


def test_a_study_of_thighs_gets_its_soft_series(tmp_path):
    write_series(tmp_path, series=1, ConvolutionKernel="B60f")
    write_series(tmp_path, series=2, BodyPartExamined="THIGH", ConvolutionKernel="B30f")
    assert only_scan(tmp_path).series == "series 2, B30f, 5 mm"


@pytest.mark.parametrize("tags", [{"ContrastBolusAgent": "Iohexol"}, {"SeriesDescription": "CTA"}])
def test_a_contrast_only_study_is_refused_for_hemorrhage_alone(tmp_path, tags):
    write_series(tmp_path, **tags)
    write_series(tmp_path, heights=[0], series=1, SeriesDescription="PreMonitoring")
    scan = only_scan(tmp_path)
    assert "contrast" in task_class("hemorrhage").rejection_reason(scan)
    assert task_class("ct").rejection_reason(scan) is None


@pytest.mark.parametrize("wanted", ["3", 3, "bone", make_uid("a", 3), {"study": "3"}])
def test_the_user_overrides_the_choice(tmp_path, wanted):
    write_series(tmp_path / "study", phantom(seed=1))
    write_series(tmp_path / "study", HU, series=3, SeriesDescription="Head Bone")
    scan = only_scan(tmp_path, series=wanted)
    assert_array_equal(scan.pixels(), HU)
    assert scan.fingerprint != only_scan(tmp_path).fingerprint


def test_an_override_that_matches_nothing_is_not_ignored(tmp_path):
    write_series(tmp_path / "study")
    assert "--series '9'" in only_scan(tmp_path, series="9").refusal
    with pytest.raises(BagwiseError, match="no scan has that ID"):
        read_scans(tmp_path, series={"sutdy": "2"})


@pytest.mark.parametrize(
    "tags",
    [
        {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]},
        {"ImageOrientationPatient": [0, 1, 0, 0, 0, -1]},
        {"SOPClassUID": uid.SecondaryCaptureImageStorage},
        {"ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"]},
        {"ImageType": ["DERIVED", "SECONDARY"], "ImageOrientationPatient": None},
        {"BurnedInAnnotation": "YES"},
    ],
)
def test_scouts_and_screen_saves_inside_the_series_are_left_out(tmp_path, tags):
    write_series(tmp_path, HU)
    write_series(tmp_path, np.full((1, 32, 40), 777, np.int16), heights=[12], name="x", **tags)
    scan = only_scan(tmp_path)
    assert_array_equal(scan.pixels(), HU)
    assert not scan.incomplete


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"Modality": "MR", "SOPClassUID": uid.MRImageStorage}, "MRI, not CT"),
        ({"Modality": "PT"}, "PT, not CT"),
        ({"RescaleType": "Z_EFF"}, "unit 'Z_EFF'"),
        ({"ImageType": ["DERIVED", "PRIMARY", "PERFUSION", "RCBF"]}, "perfusion or spectral map"),
        ({"SeriesDescription": "Iodine map"}, "perfusion or spectral map"),
        ({"RescaleSlope": 0}, "invalid rescale"),
        (CORONAL, "coronal, not axial"),
    ],
)
def test_what_is_not_axial_ct_in_hu_is_refused_with_the_cause(tmp_path, tags, cause):
    write_series(tmp_path, **tags)
    assert cause in only_scan(tmp_path).refusal


def test_a_dose_report_without_the_patients_id_stays_in_its_study(tmp_path):
    write_series(tmp_path / "study", heights=[0], series=1, PatientID=None, ImageType="SCREEN SAVE")
    write_series(tmp_path / "study")
    assert only_scan(tmp_path).id == "study"


def test_a_whole_series_stored_as_secondary_capture_is_read(tmp_path):
    write_series(tmp_path, HU, SOPClassUID=uid.SecondaryCaptureImageStorage)
    scan = only_scan(tmp_path)
    assert_array_equal(scan.pixels(), HU)
    assert "Secondary Capture" in scan.notes[0]


@pytest.mark.parametrize(
    "tags",
    [
        {"RescaleType": "Z_EFF"},
        {"Modality": "XA"},
        {"BurnedInAnnotation": "YES"},
        {"ImageType": ["DERIVED", "PRIMARY", "MIP"]},
        {"ContrastBolusAgent": "Iohexol"},
        CORONAL,
    ],
)
def test_a_named_series_is_read_whatever_speaks_against_it(tmp_path, tags):
    write_series(tmp_path, phantom(seed=1))
    write_series(tmp_path, HU, series=3, **tags)
    scan = only_scan(tmp_path, series=3)
    assert sorted(scan.pixels().ravel()) == sorted(HU.ravel())
    assert task_class("hemorrhage").rejection_reason(scan) is None
    assert "--series names it" in scan.repairs[0]
    assert not scan.incomplete


def test_a_series_is_named_by_its_body_part(tmp_path):
    write_series(tmp_path, BodyPartExamined="HEAD")
    write_series(tmp_path, series=3, BodyPartExamined="NECK")
    assert only_scan(tmp_path, series="neck").series.startswith("series 3")


@pytest.mark.parametrize("shift", [0, 2.5])
def test_two_kernels_in_one_series_are_not_mixed(tmp_path, shift):
    write_series(tmp_path, phantom(seed=1), ConvolutionKernel="BONE")
    heights = 5 * np.arange(6) + shift
    write_series(tmp_path, HU, heights=heights, name="b{n}", ConvolutionKernel="SOFT")
    assert_array_equal(only_scan(tmp_path).pixels(), HU)


def test_a_kernel_that_changes_with_the_height_leaves_one_stack(tmp_path):
    write_series(tmp_path, HU, ConvolutionKernel=lambda n: "H31s" if n < 3 else "H41s")
    assert_array_equal(only_scan(tmp_path).pixels(), HU)


@pytest.mark.parametrize(
    ("group", "tags"),
    [
        ("CTReconstructionSequence", {"ConvolutionKernelGroup": "BONE"}),
        ("UnassignedPerFrameConvertedAttributesSequence", {"ConvolutionKernel": "H70h"}),
        ("UnassignedSharedConvertedAttributesSequence", {"ContrastBolusAgent": "Iohexol"}),
        ("CTImageFrameTypeSequence", {"FrameType": ["DERIVED", "PRIMARY", "VOLUME", "MAXIMUM"]}),
        ("FrameAnatomySequence", {"AnatomicRegionSequence": [item(CodeMeaning="Abdomen")]}),
    ],
)
def test_the_stacks_of_an_enhanced_image_are_judged_by_their_groups(tmp_path, group, tags):
    path = write_enhanced(tmp_path / "ct.dcm", np.concatenate([phantom(seed=1), HU]), range(12))
    data = pydicom.dcmread(path)
    for n, groups in enumerate(data.PerFrameFunctionalGroupsSequence):
        groups.PlanePositionSequence[0].ImagePositionPatient = [0, 0, 5 * (n % 6)]
        groups.FrameContentSequence = [item(StackID=str(1 + n // 6))]
        if n < 6:
            setattr(groups, group, [item(**tags)])
    save(data, path)
    assert_array_equal(only_scan(tmp_path).pixels(), HU)
