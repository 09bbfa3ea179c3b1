import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from bagwise import read_scans
from tests.support.dicom import make_uid, only_scan, phantom, write_series

DUMMY = {"StudyInstanceUID": "1.2.3", "PatientID": "Anonymous", "AccessionNumber": None}


def new_uids(key):
    return {
        "StudyInstanceUID": lambda n: make_uid(key, "study", n),
        "SeriesInstanceUID": lambda n: make_uid(key, "series", n),
    }


def assert_heads(folder, names):
    scans = read_scans(folder)
    assert [scan.id for scan in scans] == names
    for seed, scan in enumerate(scans):
        assert_array_equal(scan.pixels(), phantom(seed=seed))
        assert (scan.status, scan.incomplete) == ("repaired", False)


@pytest.mark.parametrize("shift", [0, 2.5, 300])
@pytest.mark.parametrize("series_uid", [{}, {"SeriesInstanceUID": "1.2.4"}])
@pytest.mark.parametrize("patient", ["Anonymous", None, "12345"])
def test_heads_that_share_dummy_uids_are_one_scan_each(tmp_path, shift, series_uid, patient):
    for seed, key in enumerate("abc"):
        tags = DUMMY | series_uid | {"PatientID": patient}
        heights = 5 * np.arange(6) + seed * shift
        write_series(tmp_path / key, phantom(seed=seed), key=key, heights=heights, **tags)
    assert_heads(tmp_path, ["a", "b", "c"])


def test_each_of_those_heads_keeps_its_own_other_series(tmp_path):
    for seed, key in enumerate("ab"):
        write_series(tmp_path / key / "soft", phantom(seed=seed), key=key, **DUMMY)
        write_series(tmp_path / key / "bone", key=key, series=3, ConvolutionKernel="BONE", **DUMMY)
    assert_heads(tmp_path, ["a", "b"])


def test_another_study_date_parts_heads_in_one_folder(tmp_path):
    for n in (2, 3):
        write_series(tmp_path, phantom(seed=n), series=n, StudyDate=f"2020010{n}", **DUMMY)
    scans = read_scans(tmp_path)
    assert len({scan.id for scan in scans}) == 2
    assert {scan.series for scan in scans} == {"series 2, 5 mm", "series 3, 5 mm"}


def test_an_anonymous_study_in_several_folders_stays_one_scan(tmp_path):
    write_series(tmp_path / "a/soft", **DUMMY)
    write_series(tmp_path / "a/thin", series=3, heights=range(28), SliceThickness=1, **DUMMY)
    shutil.copytree(tmp_path / "a/soft", tmp_path / "a/copy")
    assert_array_equal(only_scan(tmp_path).pixels(), phantom())


@pytest.mark.parametrize("shift", [2, 200])
def test_heads_in_one_folder_under_one_set_of_uids_are_never_averaged(tmp_path, shift):
    write_series(tmp_path, **DUMMY)
    write_series(tmp_path, phantom(seed=1), heights=5 * np.arange(6) + shift, name="b{n}", **DUMMY)
    scans = read_scans(tmp_path)
    assert [len(scan.sources) for scan in scans] == [6, 6]
    assert {scan.pixels().tobytes() for scan in scans} == {
        phantom(seed=n).tobytes() for n in (0, 1)
    }


@pytest.mark.parametrize("patient", [{}, {"PatientID": "anon"}, {"PatientID": "p{}".format}])
def test_files_that_each_have_a_study_uid_are_one_scan_per_folder(tmp_path, patient):
    for seed, key in enumerate("ab"):
        write_series(tmp_path / key, phantom(seed=seed), key=key, **new_uids(key), **patient)
    assert_heads(tmp_path, ["a", "b"])


def test_such_files_keep_their_series(tmp_path):
    write_series(tmp_path / "a/2", **new_uids(2))
    write_series(tmp_path / "a/3", series=3, ConvolutionKernel="BONE", **new_uids(3))
    assert_heads(tmp_path, ["a"])


def test_single_slices_of_different_patients_are_not_joined(tmp_path):
    write_series(tmp_path, heights=[0, 3, 11, 12, 25, 31], PatientID="anon", **new_uids("a"))
    assert len(read_scans(tmp_path)) == 6


@pytest.mark.parametrize("other", ["TEMP77", None])
def test_a_patient_id_that_changes_within_a_series_leaves_one_scan(tmp_path, other):
    write_series(tmp_path / "a", PatientID=lambda n: "P1" if n < 4 else other)
    scan = only_scan(tmp_path)
    assert_array_equal(scan.pixels(), phantom())
    assert scan.identifiers.patient_id == "P1"
    assert not other or "PatientID changes" in scan.repairs[0]
