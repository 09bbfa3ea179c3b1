import pickle
import shutil
import zipfile
from contextlib import suppress

import nibabel
import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from PIL import Image
from pydicom import uid
from pydicom.fileset import FileSet

from bagwise import BagwiseError, RefusedScanError, read_scans
from bagwise.io import limits
from bagwise.io.discovery import index
from tests.support.dicom import (
    SPACING,
    SYNTAXES,
    dataset,
    lying,
    make_uid,
    nifti_image,
    only_scan,
    phantom,
    write_series,
)

HU = phantom()


def ids(path):
    return [scan.id for scan in read_scans(path)]


@given(
    order=st.permutations(range(6)),
    syntax=st.sampled_from(SYNTAXES),
    rescale=st.sampled_from([(1, 0), (1, -1024), (0.5, -1000), (0.25, -8192)]),
    turn=st.tuples(st.booleans(), st.booleans(), st.booleans()),
    tilt=st.integers(-30, 30),
)
def test_one_phantom_however_dicom_stores_it(tmp_path_factory, order, syntax, rescale, turn, tilt):
    folder, (slope, intercept) = tmp_path_factory.mktemp("scan"), rescale
    turned, tags = lying(HU, transpose=turn[0], flip_rows=turn[1], flip_columns=turn[2], tilt=tilt)
    stored = ((turned - intercept) / slope).astype(np.uint16 if intercept else np.int16)
    paths = write_series(
        folder, stored, syntax=syntax, RescaleSlope=slope, RescaleIntercept=intercept, **tags
    )
    for path, name in zip(paths, order, strict=True):
        path.rename(folder / f"IM{name}")
    scan = only_scan(folder)
    assert_array_equal(scan.pixels(), HU)
    assert (scan.spacing, scan.tilt, scan.status) == (SPACING, abs(tilt), "ok")
    assert scan.sources == tuple(f"IM{name}" for name in order)
    assert scan.source_dataset(2).InstanceNumber == 3


@given(
    axes=st.permutations(range(3)),
    flips=st.tuples(*[st.sampled_from([1, -1])] * 3),
    tilt=st.integers(-30, 30),
    suffix=st.sampled_from([".nii", ".nii.gz"]),
)
def test_nifti_in_any_axis_order_equals_its_dicom(tmp_path_factory, axes, flips, tilt, suffix):
    folder = tmp_path_factory.mktemp("pair")
    write_series(folder / "dicom", HU, **lying(HU, tilt=tilt)[1])
    image = nifti_image(HU, tilt=tilt).as_reoriented(np.column_stack([axes, flips]))
    nibabel.save(image, folder / f"nifti{suffix}")
    dicom, nifti = read_scans(folder)
    assert_array_equal(nifti.pixels(), dicom.pixels())
    assert nifti.positions == pytest.approx(dicom.positions, abs=1e-3)
    assert (*nifti.spacing, nifti.tilt) == pytest.approx((*dicom.spacing, dicom.tilt), abs=1e-3)


def test_files_are_found_by_content_and_the_rest_is_counted(tmp_path):
    paths = write_series(tmp_path / "study", HU)
    for path, name in zip(paths, ["a", "b.DCM", "c.IMA", "d.jpg", "1.2.3", "f.txt"], strict=True):
        path.rename(path.with_name(name))
    FileSet().write(tmp_path)
    (tmp_path / "viewer").mkdir()
    (tmp_path / "viewer/run.exe").write_bytes(b"MZ" + bytes(500))
    (tmp_path / "study/notes.txt").write_text("Exported for research")
    (tmp_path / "study/._a").write_bytes(bytes(200))
    for name in ("viewer/1.png", "viewer/2.png", "study/1.png", "study/2.png", "logo.png"):
        Image.new("L", (8, 8)).save(tmp_path / name)
    scans = read_scans(tmp_path)
    assert ([scan.id for scan in scans], scans.skipped) == (["study"], 8)
    assert_array_equal(scans[0].pixels(), HU)


@pytest.mark.parametrize("implicit", [True, False])
def test_files_without_preamble_or_meta_are_read_if_their_length_fits(tmp_path, implicit):
    def write(n, rows):
        data = dataset(HU[n], ImagePositionPatient=[0, 0, 5 * n], Rows=rows)
        del data.file_meta
        data.save_as(tmp_path / f"slice{n}", implicit_vr=implicit, little_endian=True)

    for n in range(6):
        write(n, 32)
    assert_array_equal(only_scan(tmp_path).pixels(), HU)
    write(3, 30)
    assert "slice3 is damaged" in only_scan(tmp_path).refusal


def test_studies_are_grouped_by_uid_whatever_the_folders(tmp_path):
    write_series(tmp_path / "mixed", HU, key="a", name="a{n}")
    write_series(tmp_path / "mixed", phantom(seed=1), key="b", name="b{n}")
    for n, path in enumerate(write_series(tmp_path / "spread", phantom(seed=2), key="c")):
        (path.parent / f"cd{n % 2}").mkdir(exist_ok=True)
        path.rename(path.parent / f"cd{n % 2}" / path.name)
    scans = read_scans(tmp_path)
    assert len(scans) == 3
    for seed, name in enumerate([make_uid("a"), make_uid("b"), "spread"]):
        assert_array_equal(scans[name].pixels(), phantom(seed=seed))
    assert scans["spread"].sources[:2] == ("cd0/2_000.dcm", "cd1/2_001.dcm")


def test_patients_who_share_an_anonymisers_uid_stay_apart(tmp_path):
    for key in "ab":
        write_series(tmp_path / key, key=key, StudyInstanceUID="1.2.3", SeriesInstanceUID="1.2.4")
    assert ids(tmp_path) == ["a", "b"]


def test_an_id_is_the_highest_folder_that_holds_only_that_study(tmp_path):
    for place in ("site/p1/ct/series", "site/p2/first", "site/p2/second", "site/p3/first"):
        write_series(tmp_path / place, key=place)
    write_series(tmp_path / "site/p3/other", key="other")
    assert ids(tmp_path) == ["other", "p1", "p2/first", "p3/first", "second"]
    assert ids(tmp_path / "site/p1/ct/series") == ["p1"]


def test_a_flat_folder_with_stripped_headers_is_read(tmp_path):
    gone = ("SOPClassUID", "ImageType", "InstanceNumber", "SliceThickness", "SeriesNumber")
    for seed in range(2):
        write_series(
            tmp_path,
            phantom(seed=seed),
            name=f"ID_{seed}abcdef0{{n}}.dcm",
            StudyInstanceUID=f"ID_study{seed}",
            SeriesInstanceUID=f"ID_series{seed}",
            **dict.fromkeys(gone),
        )
    scans = read_scans(tmp_path)
    assert [(s.id, s.status, s.thickness) for s in scans] == [
        ("ID_study0", "ok", 5),
        ("ID_study1", "ok", 5),
    ]
    assert_array_equal(scans[1].pixels(), phantom(seed=1))


def test_damage_costs_only_its_own_study(tmp_path):
    write_series(tmp_path / "good", key="good")
    write_series(tmp_path / "good", key="good", series=3, SeriesDescription="bone")[0].write_bytes(
        (tmp_path / "good/3_000.dcm").read_bytes()[:-100]
    )
    write_series(tmp_path / "garbage", key="garbage")[-1].write_bytes(b"garbage" * 99)
    for path in write_series(tmp_path / "empty", key="empty"):
        path.write_bytes(b"")
    (tmp_path / "broken.zip").write_bytes(b"PK\x03\x04 and no more")
    scans = read_scans(tmp_path)
    assert [scan.id for scan in scans if not scan.refusal] == ["good"]
    assert [s.id for s in scans if "damaged" in str(s.refusal)] == ["broken", "empty", "garbage"]


def test_zips_are_read_in_place_and_entries_cannot_leave_them(tmp_path):
    paths = write_series(tmp_path / "loose", HU)
    (tmp_path / "data").mkdir()
    with zipfile.ZipFile(tmp_path / "data/export.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in paths:
            archive.writestr(f"../../study/{path.name}", path.read_bytes())
    before = sorted(tmp_path.rglob("*"))
    assert ids(tmp_path / "data") == ["export"]
    scan = pickle.loads(pickle.dumps(only_scan(tmp_path / "data/export.zip")))
    assert scan.id == "study"
    assert_array_equal(scan.pixels(), HU)
    assert sorted(tmp_path.rglob("*")) == before


def test_links_are_followed_and_loops_end(tmp_path):
    write_series(tmp_path / "data/a", HU, key="a")
    write_series(tmp_path / "elsewhere", key="b")
    (tmp_path / "data/b").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data/a/up").symlink_to(tmp_path)
    (tmp_path / "data/self").symlink_to(tmp_path / "data/self")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "data")
    assert [(s.id, s.status) for s in read_scans(tmp_path / "data")] == [("a", "ok"), ("b", "ok")]


def test_input_past_a_limit_is_refused_from_its_headers(tmp_path, monkeypatch):
    write_series(tmp_path / "wide", syntax=uid.JPEG2000Lossless, Rows=60000, Columns=60000)
    assert "3,600,000,000 pixels a slice" in only_scan(tmp_path / "wide").refusal
    write_series(tmp_path / "long", HU[:1], syntax=uid.JPEG2000Lossless, NumberOfFrames=2**31 - 1)
    assert "slices, and the limit is 10,000" in only_scan(tmp_path / "long").refusal
    monkeypatch.setattr(limits, "ZIP_BYTES", 1000)
    with pytest.raises(BagwiseError, match="unpacks to"):
        read_scans(shutil.make_archive(tmp_path / "big", "zip", tmp_path / "wide"))


def test_own_output_is_never_input(tmp_path):
    write_series(tmp_path, HU)
    write_series(tmp_path / "results", phantom(20), series=1, Manufacturer="bagwise")
    scans = read_scans(tmp_path)
    assert (len(scans), scans.skipped, scans[0].notes) == (1, 20, ())


def test_nothing_to_read_is_an_error(tmp_path):
    with pytest.raises(BagwiseError, match="no scans"):
        read_scans(tmp_path)
    with pytest.raises(BagwiseError, match="No such file"):
        read_scans(tmp_path / "missing")


def test_headers_come_from_the_cache_until_their_file_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("BAGWISE_CACHE", str(tmp_path / "cache"))
    paths = write_series(tmp_path / "data", phantom(120))
    first, opened, identify = only_scan(tmp_path / "data"), [], index._identify
    monkeypatch.setattr(index, "_identify", lambda file: opened.append(file) or identify(file))
    assert vars(only_scan(tmp_path / "data")) == vars(first)
    assert len(opened) == 1, "only one file per study is read again, for its identifiers"
    opened.clear()
    changed = pydicom.dcmread(paths[0])
    changed.ImagePositionPatient = [0, 0, 600]
    changed.save_as(paths[0])
    assert only_scan(tmp_path / "data").sources[-1] == paths[0].name
    assert len(opened) == 2
    (kept,) = (tmp_path / "cache").rglob("*.json")
    kept.write_text('[[[], [], []], {"half')
    assert len(only_scan(tmp_path / "data").sources) == 120


def test_a_header_cache_with_a_changed_digit_heals(tmp_path, monkeypatch):
    monkeypatch.setenv("BAGWISE_CACHE", str(tmp_path / "cache"))
    write_series(tmp_path / "data", phantom(100, 8, 8))
    read_scans(tmp_path / "data")
    (kept,) = (tmp_path / "cache").rglob("*.json")
    whole = kept.read_bytes()
    for damaged in (whole.replace(b"[6.0,5.0]", b"[9.0,5.0]"), bytes(len(whole))):
        assert damaged != whole
        kept.write_bytes(damaged)
        assert only_scan(tmp_path / "data").spacing == SPACING
        assert kept.read_bytes() == whole


def test_scans_are_a_sequence(tmp_path):
    for key in ("10", "2", "1"):
        write_series(tmp_path / key, HU[:2], key=key)
    scans = read_scans(tmp_path)
    picks = (slice(1, None), [1, 2], np.array([False, True, True]))
    assert {tuple(s.id for s in scans[pick]) for pick in picks} == {("2", "10")}
    assert scans[np.int64(-1)] is scans["10"]


class TestRealScans:
    @pytest.mark.parametrize(
        ("name", "slices", "tilt", "middle", "mean"),
        [("rsna_one_scan", 36, 8, 18, 32.44), ("ge_tilted", 28, 18.5, 14, 18.67)],
    )
    def test_heads(self, real_data, name, slices, tilt, middle, mean):
        scan = only_scan(real_data / "dicom" / name)
        pixels = scan.pixels()
        assert (len(pixels), scan.tilt, scan.status, scan.incomplete) == (slices, tilt, "ok", False)
        assert pixels[middle, 240:272, 240:272].mean() == pytest.approx(mean, abs=0.005)
        assert pixels.min() >= -1024

    def test_order(self, real_data):
        sources = only_scan(real_data / "dicom/rsna_one_scan").sources
        assert (sources[0], sources[-1]) == ("ID_47cb66839.dcm", "ID_40a6d2d77.dcm")

    def test_whole_study(self, real_data):
        scan = only_scan(real_data / "dicom/philips_phantom_study")
        assert len(scan.pixels()) == 58
        assert "series 201 (STEREOTAXIS)" in scan.notes[-1]

    def test_single_files(self, real_data):
        scans = read_scans(real_data / "dicom/single")
        assert "not in Hounsfield units" in scans["eCT_Supplemental"].refusal
        assert scans["bad_sequence"].pixels()[0, 240:272, 240:272].mean() == pytest.approx(
            215.7, 1e-4
        )
        expected = pydicom.dcmread(real_data / "dicom/single/J2K_pixelrep_mismatch.dcm").pixel_array
        assert expected.min() < 0
        signed = scans["J2K_pixelrep_mismatch"].pixels()[0]
        assert_array_equal(signed, np.where(expected < -1024, -1000, expected))


@given(
    syntax=st.sampled_from(SYNTAXES),
    changes=st.lists(st.tuples(st.integers(0, 1200), st.integers(0, 255)), min_size=1, max_size=8),
)
def test_a_corrupted_file_is_read_or_refused_and_costs_no_other_study(
    tmp_path_factory, syntax, changes
):
    folder = tmp_path_factory.mktemp("corrupted")
    write_series(folder / "good", HU[:2], key="good")
    path = write_series(folder / "bad", HU[:3], key="bad", syntax=syntax)[1]
    content = bytearray(path.read_bytes())
    for place, value in changes:
        content[place % len(content)] = value
    path.write_bytes(content)
    scans = read_scans(folder)
    for scan in scans:
        with suppress(RefusedScanError):
            assert len(scan.pixels()) == len(scan.sources)
    assert_array_equal(scans["good"].pixels(), HU[:2])
