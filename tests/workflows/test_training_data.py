import csv

import numpy as np
import pytest

from bagwise import BagwiseError, make_model
from bagwise.workflows.compare import compare
from bagwise.workflows.inputs.training_data import read_training_data, training_dataset
from bagwise.workflows.options import Columns, Reading
from tests.support.dicom import phantom, write_series


def for_training(data):
    """The rows that `train` takes from a table of feature bags."""
    dataset, labels = training_dataset(make_model("mi-svm"), *read_training_data(data, None)[:2])
    assert dataset.ids == labels.ids
    return labels


@pytest.fixture
def cohort(tmp_path):
    def load(patients, sheet="scan,ICH\na,1\nb,0\nc,1\nd,0", contrast="", **options):
        for key, patient in zip("abcd", patients, strict=True):
            agent = "Iohexol" if key in contrast else None
            folder = tmp_path / "data" / key
            write_series(folder, phantom(2), key=key, PatientID=patient, ContrastBolusAgent=agent)
        (tmp_path / "sheet.csv").write_text(sheet)
        return read_training_data(tmp_path / "data", tmp_path / "sheet.csv", **options)

    return load


def test_one_patients_scans_share_a_group(cohort):
    a, b, c, d = cohort(["P1", "P2", "p1", "P3"])[1].groups
    assert a == c
    assert len({a, b, d}) == 3


def test_the_sheets_patients_are_linked_with_those_of_the_headers(cohort):
    sheet = "scan,ICH,who\na,1,x\nb,0,x\nc,1,y\nd,0,z"
    a, b, c, d = cohort(["P1", "P2", "P2", "P3"], sheet, columns=Columns(group="who"))[1].groups
    assert a == b == c != d


@pytest.mark.parametrize(
    ("patients", "named"),
    [(["", "ANONYMOUS", "P1", "P2"], "a, b."), (["same"] * 4, "a, b, c, d.")],
)
def test_unusable_patient_ids_are_named(cohort, patients, named):
    _, found, _ = cohort(patients)
    assert f"patient of its own: {named}" in found.notes[-1]
    assert found.groups is None or found.groups[0] is found.groups[1] is None


def test_the_task_comes_from_the_label_column_or_is_asked_for(cohort):
    assert cohort("1234")[2] == "hemorrhage"
    with pytest.raises(BagwiseError, match="--task"):
        cohort("1234", "scan,label\na,1\nb,0")
    assert len(cohort("1234", "scan,label\na,1\nb,0", task="ct")[1].unlabelled) == 2


def test_refused_scans_leave_everything_aligned(cohort):
    scans, labels, _ = cohort("1234", contrast="a")
    found = labels.without({"c": "damaged"})
    assert (found.ids, found.y.tolist(), list(found.refused)) == (["b", "d"], [0, 0], ["a", "c"])
    assert [scan.id for scan in scans[found.bags]] == found.table["scan"].tolist() == ["b", "d"]
    assert list(found.groups) == [scan.patient for scan in scans[found.bags]]
    with pytest.raises(BagwiseError, match="Every labelled scan was refused"):
        cohort("1234", contrast="abcd")


def test_feature_bags_bring_their_labels_or_take_a_sheets(tmp_path):
    bags, sheet = tmp_path / "bags.csv", tmp_path / "sheet.csv"
    bags.write_text("bag,label,patient,fold,f1\nx,yes,p,0,1\nx,yes,p,0,2\ny,no,p,1,3\nz,,q,1,4")
    _, own, task = read_training_data(bags, None)
    assert (own.ids, own.y.tolist(), task, len(own.unlabelled)) == (["x", "y"], [1, 0], None, 1)
    assert own.groups[0] == own.groups[1]
    sheet.write_text("bag,label\nz,1\nx,0")
    _, given, _ = read_training_data(bags, sheet)
    assert (given.y.tolist(), given.table["fold"].tolist()) == ([0, 1], ["0", "1"])


def test_the_real_cohort(real_data):
    folder = real_data / "ct_ich"
    reading = Reading(image_window="40/120")
    scans, found, task = read_training_data(
        folder / "scans", folder / "cohort.csv", reading=reading
    )
    assert (len(found.ids), found.y.sum(), task, found.notes) == (82, 36, "hemorrhage", [])
    assert sum(len(scan.sources) for scan in scans[found.bags]) == 2501


@pytest.fixture
def table(tmp_path):
    """The last 8 of 24 bags are test rows. b00 shares a patient with one, and b01 its content."""

    def write(heading="split", words=("train", "val", "test")):
        features = np.random.default_rng(0).random((24, 2)).round(3)
        features[1] = features[17]
        rows = [
            f"b{n:02},{n % 2},p{n or 16},{words[n // 8]},{features[n, 0]},{features[n, 1]}"
            for n in range(24)
        ]
        (tmp_path / "bags.csv").write_text("\n".join([f"bag,label,patient,{heading},u,v", *rows]))
        return tmp_path / "bags.csv"

    return write


TRAINING_SIDE = [f"b{n:02}" for n in range(2, 16)]


@pytest.mark.parametrize(
    ("heading", "words"),
    [
        ("split", ("train", "val", "test")),
        ("Cohort", ("Training", "Validation", "Hold-out")),
        ("set", ("", "", "TEST")),
        ("phase", ("train", "train", "val")),
    ],
)
def test_held_out_rows_and_their_patients_and_copies_are_not_for_training(table, heading, words):
    cohort = for_training(table(heading, words))
    assert cohort.ids == TRAINING_SIDE
    assert "rows (8) are never trained on" in cohort.notes[-2]
    assert cohort.notes[-1].endswith("b00, b01.")


def test_train_keeps_the_split_and_says_so(table, cli, tmp_path):
    status, out, _ = cli("train", table(), "--model", "mi-svm", "-o", tmp_path / "m.bagwise")
    assert (status, "on 14 bags" in out, "never trained on" in out) == (0, True, True)


@pytest.mark.parametrize("folds", [None, "split", 2])
def test_compare_never_trains_on_test_rows(table, tmp_path, folds):
    result = compare(table(), output=tmp_path / "out", models=["mi-svm"], folds=folds)
    assert any("never trained on" in note for note in result.notes)
    scored = set()
    for path in (tmp_path / "out").rglob("predictions.csv"):
        scored |= {row["scan"] for row in csv.DictReader(path.read_text().splitlines())}
    if folds == 2:
        assert scored == {"b01", *TRAINING_SIDE}
    else:
        assert scored == {f"b{n}" for n in range(16, 24)}
        assert sum(result.training.counts.values()) == len(TRAINING_SIDE)


def test_embedded_bags_keep_the_split(table, cli, tmp_path):
    model, embedded = tmp_path / "m.bagwise", tmp_path / "embedded.csv"
    assert cli("train", table(), "--model", "att-mil", "--set", "epochs=1", "-o", model)[0] == 0
    assert cli("embed", model, table(), "-o", embedded)[0] == 0
    assert for_training(embedded).ids == TRAINING_SIDE


def test_an_unknown_side_is_an_error(table):
    with pytest.raises(BagwiseError, match="split is 'tset'"):
        for_training(table(words=("train", "val", "tset")))


@pytest.mark.parametrize(
    ("labels", "options", "cause"),
    [
        (["label", "1", "1", "1"], [], "only one class"),
        (["label", "x", "", "x"], [], "Write 0 where it is absent"),
        (["label", "tumour", "normal", "tumour"], [], "--positive"),
        (["label,split", "1,train", "1,train", "0,test"], [], "only one class"),
        (["u,v", "1,1", "0,", "1,"], ["--label-column", "u", "--label-column", "v"], "'v' holds"),
    ],
)
def test_check_rejects_the_labels_that_train_rejects(cli, tmp_path, labels, options, cause):
    bags, sheet = tmp_path / "bags.csv", tmp_path / "sheet.csv"
    bags.write_text("bag,f\na,1\nb,2\nc,3")
    sheet.write_text("\n".join(map(",".join, zip(["bag", *"abc"], labels, strict=True))))
    for command, output in (("check", "checked"), ("train", "m.bagwise")):
        status, _, err = cli(command, bags, "--labels", sheet, *options, "-o", tmp_path / output)
        assert (status, cause in err) == (2, True), err
    assert "would stop" in (tmp_path / "checked/report.html").read_text()


def test_copies_with_opposite_labels_are_pointed_out(cli, tmp_path):
    (tmp_path / "bags.csv").write_text("bag,label,f\na,1,1\nb,0,1\nc,0,2\nd,0,2")
    said = "same content but different labels: a and b."
    assert said in for_training(tmp_path / "bags.csv").notes[-1]
    assert said in cli("check", tmp_path / "bags.csv", "-o", tmp_path / "out")[1]
