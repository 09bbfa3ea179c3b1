import pytest

from bagwise import BagwiseError
from bagwise.workflows.cohort import load_cohort
from bagwise.workflows.options import Columns, Reading
from tests.support.dicom import phantom, write_series


@pytest.fixture
def cohort(tmp_path):
    def load(patients, sheet="scan,ICH\na,1\nb,0\nc,1\nd,0", contrast="", **options):
        for key, patient in zip("abcd", patients, strict=True):
            agent = "Iohexol" if key in contrast else None
            folder = tmp_path / "data" / key
            write_series(folder, phantom(2), key=key, PatientID=patient, ContrastBolusAgent=agent)
        (tmp_path / "sheet.csv").write_text(sheet)
        return load_cohort(tmp_path / "data", tmp_path / "sheet.csv", **options)

    return load


def test_one_patients_scans_share_a_group(cohort):
    a, b, c, d = cohort(["P1", "P2", "p1", "P3"]).groups
    assert a == c
    assert len({a, b, d}) == 3


def test_the_sheets_patients_are_linked_with_those_of_the_headers(cohort):
    sheet = "scan,ICH,who\na,1,x\nb,0,x\nc,1,y\nd,0,z"
    a, b, c, d = cohort(["P1", "P2", "P2", "P3"], sheet, columns=Columns(group="who")).groups
    assert a == b == c != d


@pytest.mark.parametrize(
    ("patients", "named"),
    [(["", "ANONYMOUS", "P1", "P2"], "a, b."), (["same"] * 4, "a, b, c, d.")],
)
def test_unusable_patient_ids_are_named(cohort, patients, named):
    found = cohort(patients)
    assert f"patient of its own: {named}" in found.notes[-1]
    assert found.groups is None or found.groups[0] is found.groups[1] is None


def test_the_task_comes_from_the_label_column_or_is_asked_for(cohort):
    assert cohort("1234").task == "hemorrhage"
    with pytest.raises(BagwiseError, match="--task"):
        cohort("1234", "scan,label\na,1\nb,0")
    assert cohort("1234", "scan,label\na,1\nb,0", task="ct").unlabelled == 2


def test_refused_scans_leave_everything_aligned(cohort):
    found = cohort("1234", contrast="a").without({"c": "damaged"})
    assert (found.ids, found.y.tolist(), list(found.refused)) == (["b", "d"], [0, 0], ["a", "c"])
    assert [scan.id for scan in found.bags] == found.table["scan"].tolist() == ["b", "d"]
    assert list(found.groups) == [scan.patient for scan in found.bags]
    with pytest.raises(BagwiseError, match="Every labelled scan was refused"):
        cohort("1234", contrast="abcd")


def test_feature_bags_bring_their_labels_or_take_a_sheets(tmp_path):
    bags, sheet = tmp_path / "bags.csv", tmp_path / "sheet.csv"
    bags.write_text("bag,label,patient,fold,f1\nx,yes,p,0,1\nx,yes,p,0,2\ny,no,p,1,3\nz,,q,1,4")
    own = load_cohort(bags, None)
    assert (own.ids, own.y.tolist(), own.task, own.unlabelled) == (["x", "y"], [1, 0], None, 1)
    assert own.groups[0] == own.groups[1]
    sheet.write_text("bag,label\nz,1\nx,0")
    given = load_cohort(bags, sheet)
    assert (given.y.tolist(), given.table["fold"].tolist()) == ([0, 1], ["0", "1"])


def test_the_real_cohort(real_data):
    folder = real_data / "ct_ich"
    reading = Reading(image_window="40/120")
    found = load_cohort(folder / "scans", folder / "cohort.csv", reading=reading)
    assert (len(found.ids), found.y.sum(), found.task, found.notes) == (82, 36, "hemorrhage", [])
    assert sum(len(scan.sources) for scan in found.bags) == 2501
