import shutil

import nibabel
import pytest

from bagwise import read_scans
from tests.support.dicom import make_uid, nifti_image, phantom, write_series

HU = phantom(2, 8, 8)
# The folders of a study's one series, its tags, and its ID.
EXPORT = [
    ("study-000", {}, "study-000"),
    ("study-001/series-2", {}, "study-001"),
    ("anna/ST000000/SE000001", {}, "anna"),
    ("cd7/DICOM/PA000000/ST000000/SE000000", {}, "cd7"),
    ("two/ST000000/SE000001", {}, "two/ST000000"),
    ("two/ST000001/SE000001", {}, "two/ST000001"),
    ("CQ500CT1 CQ500CT1/Unknown Study/CT PLAIN THIN", {}, "CQ500CT1 CQ500CT1"),
    ("049/2021-03-04/Kopf 5mm", {"SeriesDescription": "Kopf 5mm"}, "049"),
    ("uids/1.2.3.4.5/1.2.3.4.6", {}, "uids"),
    ("X-17/baseline", {"PatientID": "X-17"}, "X-17"),
    ("X-18/baseline", {"PatientID": "X-18"}, "X-18/baseline"),
    ("X-18/control", {"PatientID": "X-18"}, "X-18/control"),
    ("patient 3/study1/ct", {}, "patient 3"),
    ("PAT004/study1", {"PatientID": "4"}, "PAT004/study1"),
    ("PAT004/study2", {"PatientID": "4"}, "PAT004/study2"),
    ("Fakeman_T/ST000000", {"PatientName": "Fakeman^Testina"}, None),
    ("Mockley/visit", {"PatientName": "Mockley^Ed"}, None),
]


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    root = tmp_path_factory.mktemp("naming") / "from the archive"
    for folder, tags, _ in EXPORT:
        write_series(root / folder, HU, key=folder, **tags)
    return root


def id_of(folder, data):
    scans = read_scans(data)
    return next(scan.id for scan in scans if scan.identifiers.study_uid == make_uid(folder))


@pytest.mark.parametrize(("folder", "_", "expected"), EXPORT)
def test_an_id_is_the_same_however_data_is_given(
    export, tmp_path, monkeypatch, folder, _, expected
):
    names = folder.split("/")
    levels = [export.joinpath(*names[:depth]) for depth in range(len(names) + 1)]
    ids = {id_of(folder, data) for data in (*levels, f"{levels[1]}/")}
    monkeypatch.chdir(levels[-1])
    ids |= {id_of(folder, "."), id_of(folder, "..")}
    ids.add(id_of(folder, shutil.make_archive(tmp_path / names[0], "zip", levels[1])))
    ids.add(id_of(folder, shutil.make_archive(tmp_path / "export", "zip", export, names[0])))
    assert ids == {expected or make_uid(folder)}


def test_clashing_names_get_as_many_folders_as_tell_them_apart(tmp_path):
    for folder in ("north/first", "north/second", "south/first", "south/other"):
        write_series(tmp_path / "site" / folder, HU, key=folder)
    for data in (tmp_path, tmp_path / "site"):
        assert [scan.id for scan in read_scans(data)] == [
            "north/first",
            "other",
            "second",
            "south/first",
        ]


def test_results_beside_a_study_do_not_change_its_id(tmp_path):
    write_series(tmp_path / "anna/ST000000", HU)
    (tmp_path / "anna/scores").mkdir()
    (tmp_path / "anna/scores/report.html").touch()
    assert read_scans(tmp_path / "anna/ST000000")[0].id == "anna"


def test_a_folder_for_many_patients_names_none(tmp_path):
    write_series(tmp_path / "export", HU)
    assert read_scans(tmp_path / "export")[0].id == make_uid("a")


def test_a_case_s_folder_names_its_volume(tmp_path):
    for case in ("case_7", "case_8"):
        (tmp_path / case).mkdir()
        nibabel.save(nifti_image(HU), tmp_path / case / "imaging.nii.gz")
    assert read_scans(tmp_path)[0].id == read_scans(tmp_path / "case_7")[0].id == "case_7"


def test_the_last_resort_comes_from_the_content_and_is_unique(tmp_path):
    def ids(root, spelling):
        write_series(root / "a", HU, name="Fakeman{n}", PatientName="Fakeman^Testina")
        for number in range(2):
            nibabel.save(nifti_image(HU), root / f"{spelling}{number}.nii")
        return {scan.id for scan in read_scans(root)}

    assert len(first := ids(tmp_path / "one", "fakeman_x")) == 3
    assert first == ids(tmp_path / "two", "Fakeman_Testina")
