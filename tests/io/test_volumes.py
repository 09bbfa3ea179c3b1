import gzip
import shutil
import zlib

import nibabel
import nrrd
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from bagwise import RefusedScanError, read_scans
from tests.support.dicom import SPACING, lying, nifti_image, only_scan, phantom, write_series

HU = phantom()
TO_LPS = np.diag([-1, -1, 1])


def write_nrrd(path, image, *, space="left-posterior-superior", **fields):
    *steps, origin = ((TO_LPS if space.startswith("left") else np.eye(3)) @ image.affine[:3]).T
    geometry = {"space": space, "space directions": np.array(steps), "space origin": origin}
    nrrd.write(str(path), np.asarray(image.dataobj), geometry | fields)


def write_metaimage(path, image, *, packed=False, order="<"):
    *steps, origin = (TO_LPS @ image.affine[:3]).T
    sizes = np.linalg.norm(steps, axis=1)
    voxels = np.asarray(image.dataobj).astype(f"{order}i2").tobytes("F")
    voxels = zlib.compress(voxels) if packed else voxels
    fields = {
        "ObjectType": "Image",
        "NDims": 3,
        "BinaryDataByteOrderMSB": order == ">",
        "CompressedData": packed,
        "TransformMatrix": (steps / sizes[:, None]).ravel(),
        "Offset": origin,
        "ElementSpacing": sizes,
        "DimSize": image.shape,
        "ElementType": "MET_SHORT",
        "ElementDataFile": "LOCAL" if path.suffix == ".mha" else "voxels.raw",
    }
    lines = [f"{key} = {' '.join(map(str, np.ravel(value)))}\n" for key, value in fields.items()]
    path.write_bytes("".join(lines).encode() + voxels * (path.suffix == ".mha"))
    if path.suffix == ".mhd":
        path.with_name("voxels.raw").write_bytes(voxels)


WRITERS = {
    "gzip.nrrd": write_nrrd,
    "ras.nrrd": lambda p, i: write_nrrd(p, i, space="right-anterior-superior", encoding="raw"),
    "text.nrrd": lambda p, i: write_nrrd(p, i, encoding="ascii"),
    "gzip.nhdr": write_nrrd,
    "bzip2.nhdr": lambda p, i: write_nrrd(p, i, encoding="bzip2"),
    "big.mha": lambda p, i: write_metaimage(p, i, order=">"),
    "zlib.mha": lambda p, i: write_metaimage(p, i, packed=True),
    "raw.mhd": write_metaimage,
    "zlib.mhd": lambda p, i: write_metaimage(p, i, packed=True),
    "pair.hdr": lambda p, i: nibabel.Nifti1Pair(i.dataobj, i.affine).to_filename(p),
    "pair.hdr.gz": lambda p, i: nibabel.Nifti1Pair(i.dataobj, i.affine).to_filename(p),
    "spm.hdr": lambda p, i: nibabel.Spm2AnalyzeImage(i.dataobj, i.affine).to_filename(p),
}


@given(
    axes=st.permutations(range(3)),
    flips=st.tuples(*[st.sampled_from([1, -1])] * 3),
    tilt=st.integers(-30, 30),
)
def test_every_format_in_any_axis_order_equals_its_dicom(tmp_path_factory, axes, flips, tilt):
    folder = tmp_path_factory.mktemp("formats")
    write_series(folder / "dicom", HU, **lying(HU, tilt=tilt)[1])
    image = nifti_image(HU, tilt=tilt).as_reoriented(np.column_stack([axes, flips]))
    for name, write in WRITERS.items():
        (folder / name.replace(".", "-")).mkdir()
        write(folder / name.replace(".", "-") / name, image)
    scans = read_scans(folder)
    dicom = scans["dicom"]
    assert (len(scans), scans.skipped) == (len(WRITERS) + 1, 0)
    for scan in scans:
        assert_array_equal(scan.pixels(), dicom.pixels())
        assert scan.positions == pytest.approx(dicom.positions, abs=1e-3)
        assert (*scan.spacing, scan.tilt) == pytest.approx((*SPACING, abs(tilt)), abs=1e-3)


@pytest.mark.parametrize("name", WRITERS)
def test_a_volume_is_read_alone_and_in_a_zip_and_never_in_part(tmp_path, name):
    (folder := tmp_path / "case").mkdir()
    WRITERS[name](folder / name, nifti_image(HU))
    assert_array_equal(only_scan(folder / name).pixels(), HU)
    zipped = shutil.make_archive(tmp_path / "all", "zip", tmp_path, "case")
    assert_array_equal(only_scan(zipped).pixels(), HU)
    voxels = max(folder.iterdir(), key=lambda path: path.stat().st_size)
    voxels.write_bytes(voxels.read_bytes()[:-500])
    with pytest.raises(RefusedScanError, match="damaged"):
        only_scan(folder).read()
    if voxels.name != name:
        voxels.unlink()
        assert "missing" in only_scan(folder).refusal


def test_analyze_is_read_in_its_conventional_orientation(tmp_path):
    # Columns run to the patient's left, and rows to the front.
    image = nibabel.AnalyzeImage(HU[:, ::-1].T, np.diag([-5, 6, 5, 1]))
    image.to_filename(tmp_path / "old.hdr")
    for data in (tmp_path, tmp_path / "old.img"):
        scan = only_scan(data)
        assert_array_equal(scan.pixels(), HU)
        assert (scan.id, scan.spacing, scan.oriented) == ("old", SPACING, False)
    (tmp_path / "old.hdr").unlink()
    assert ".hdr file is missing" in only_scan(tmp_path).refusal


NRRD = "NRRD0004\ntype: short\ndimension: 3\nsizes: 40 32 6\nendian: little\n"
METAIMAGE = "NDims = 3\nDimSize = 40 32 6\nElementType = MET_SHORT\n"


@pytest.mark.parametrize(
    "header",
    [
        NRRD + "encoding: raw\nbyte skip: -1\ndata file: s%d.bin 1 6 1\n",
        NRRD + "encoding: raw\nline skip: 1\ndata file: LIST\n{names}",
        METAIMAGE + "HeaderSize = 4\nElementDataFile = s%d.bin 1 6 1\n",
        METAIMAGE + "HeaderSize = -1\nElementDataFile = LIST 2D\n{names}",
    ],
)
def test_a_header_may_name_a_file_per_slice(tmp_path, header):
    for number, image in enumerate(HU, start=1):
        (tmp_path / f"s{number}.bin").write_bytes(b"abc\n" + image.astype("<i2").tobytes())
    names = "".join(f"D:\\elsewhere\\s{number}.bin\n" for number in range(1, 7))
    (tmp_path / "header").write_text(header.format(names=names))
    scan = only_scan(tmp_path)
    assert_array_equal(scan.pixels(), HU)
    assert (scan.spacing, scan.positions, scan.oriented) == (None, None, False)


def test_a_changed_data_file_changes_the_fingerprint(tmp_path):
    write_metaimage(tmp_path / "a.mhd", nifti_image(HU))
    before = only_scan(tmp_path).fingerprint
    (tmp_path / "voxels.raw").write_bytes(b"")
    assert only_scan(tmp_path).fingerprint != before


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f"{NRRD}encoding: raw\n\n".replace("40 32", "5000 5000").encode(), "the limit is"),
        (f"{METAIMAGE}ElementDataFile = LOCAL\n".replace(" 6", " 20000").encode(), "the limit is"),
        (f"{NRRD}encoding: gzip\n\n".encode() + gzip.compress(bytes(10**6)), "damaged"),
        (f"{NRRD}encoding: hex\n\n".encode(), "encoding"),
        (f"{NRRD}encoding: raw\nkinds: list domain domain\n\n".encode(), "40 values per voxel"),
        (f"{METAIMAGE}ElementNumberOfChannels = 3\nElementDataFile = LOCAL\n".encode(), "colour"),
    ],
    ids=range(6),
)
def test_what_is_no_scan_within_the_limits_is_refused(tmp_path, content, cause):
    (tmp_path / "volume").write_bytes(content)
    with pytest.raises(RefusedScanError, match=cause):
        only_scan(tmp_path).read()


@pytest.mark.parametrize("name", ["gzip.nrrd", "zlib.mha", "pair.hdr"])
def test_an_intercept_applied_twice_is_refused(tmp_path, name):
    WRITERS[name](tmp_path / name, nifti_image(HU - 1024))
    with pytest.raises(RefusedScanError, match="not Hounsfield units"):
        only_scan(tmp_path).read()


def converted(folder, *names):
    """Each volume's tissue is as many HU brighter as its place in `names`."""
    folder.mkdir(parents=True, exist_ok=True)
    for number, name in enumerate(names):
        image = nifti_image(np.where(HU > -1000, HU + number, HU).astype(np.int16))
        if name.startswith("front"):
            image = nifti_image(HU[:, 10:11].repeat(5, axis=0))
        nibabel.save(image, folder / f"{name}.nii")


@pytest.mark.parametrize(
    "names",
    [
        ("Routine_2", "Routine_2_Tilt_1", "front_1", "front_1_i00002"),
        ("Routine_2_Eq_1", "Routine_2", "Routine_2_Tilt_1", "Routine_2_Tilt_Eq_1"),
        ("Routine_2_Tilt_Eq_1", "Routine_2_Tilt_1", "Routine_2_mask"),
    ],
)
def test_a_converter_s_folder_is_one_scan(tmp_path, names):
    converted(tmp_path / "a", *names)
    converted(tmp_path / "b", "ct")
    scans = read_scans(tmp_path)
    assert ([scan.id for scan in scans], scans.skipped) == (["a", "b"], len(names) - 1)
    assert_array_equal(scans["a"].pixels(), HU)
    assert only_scan(tmp_path / "a").id == "a"


def test_in_a_flat_folder_copies_are_merged_and_a_scout_is_refused(tmp_path):
    converted(tmp_path, "case_1", "case_1_Tilt_1", "case_2", "front")
    first, second, scout = read_scans(tmp_path)
    assert (first.id, second.id, first.patient) == ("case_1", "case_2", None)
    assert "scout" in scout.refusal


def test_a_study_s_other_series_count_as_the_same_patient(tmp_path):
    for case in "ab":
        converted(tmp_path / case, "Soft_2", "Sharp_3", "front_1")
    patients = {scan.id: scan.patient for scan in read_scans(tmp_path)}
    assert patients["a/Soft_2.nii"] == patients["a/Sharp_3.nii"] != patients["b/Soft_2.nii"]
