import numpy as np
import pandas as pd
import pytest

from bagwise import BagwiseError
from bagwise.io.identifiers import Identity
from bagwise.io.labels.split_files import read_sides
from bagwise.models.base import BagClassifier
from bagwise.workflows.check import check
from bagwise.workflows.compare import compare
from bagwise.workflows.options import Columns
from bagwise.workflows.train import train
from tests.support.feature_folders import slide_bags, write_clam, write_sheet

SLIDES = slide_bags(24)


def names(*numbers):
    return [f"slide_{number}" for number in numbers]


def write_split(path, **sides):
    """As CLAM saves it: a column of names for each side, padded with blanks."""
    pd.concat({side: pd.Series(names(*rows)) for side, rows in sides.items()}, axis=1).to_csv(path)
    return path


@pytest.fixture(scope="module")
def clam(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clam")
    return {
        "data": write_clam(folder / "features", SLIDES),
        "labels": write_sheet(folder / "sheet.csv", SLIDES),
        "columns": Columns(positive="tumor_tissue"),
    }


@pytest.fixture
def fitted(monkeypatch):
    """The slides that each `fit` learns from, and those that it validates on."""
    calls, fit = [], BagClassifier.fit_uncalibrated

    def spy(model, data):
        ((kept, held),) = data.splits(5, seed=0)
        calls.append(tuple([data.ids[bag] for bag in side] for side in (kept, held)))
        return fit(model, data)

    monkeypatch.setattr(BagClassifier, "fit_uncalibrated", spy)
    return calls


@pytest.mark.parametrize(
    "text",
    [
        ",train,val,test\n0,1,3.0,4.0\n1,2,,\n",
        "Test;Train;Validation\r\n4;1;3\r\n;2;\r\n",
        ",train,val,test\n1,True,False,False\n2,True,False,False\n3,False,True,False\n4,0,0,1\n",
        "case_id,slide_id,split\n5,1.svs,train\n5,2.svs,train\n6,3.svs,val\n7,4.svs,test\n",
    ],
    ids=["names", "windows", "ticks", "column"],
)
def test_every_form_of_a_split_file(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    sides, notes = read_sides(tmp_path / "a.csv", [Identity.of_bag(n, "") for n in "012345"])
    assert (sides.tolist(), notes) == (["", "train", "train", "val", "test", ""], [])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train,test\na,a\n", "row 2: a is in both train and test"),
        (",train,val,test\ntumor,80,10,10\n", "none of the labelled scans to training"),
        ("slide,label\na,1\n", "needs columns headed train"),
    ],
)
def test_a_bad_split_file_is_named(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(BagwiseError, match=message):
        read_sides(tmp_path / "a.csv", [Identity.of_bag("a", "")])


def test_train_validates_on_the_val_slides_and_leaves_out_their_cases(clam, tmp_path, fitted):
    # Slides 12 and 14 are one case, and so are 20 and 22.
    file = write_split(
        tmp_path / "splits_0.csv", train=[*range(13), 20], val=[14, 16, 17], test=[22, 23, 99]
    )
    done = train(**clam, output=tmp_path / "m", splits=file, model="mean", settings={"epochs": 1})
    assert fitted == [(names(*range(12)), names(14, 16, 17))]
    assert done.held_out.count == 3
    notes = " ".join(done.notes)
    assert "same patient or content: slide_12, slide_20" in notes
    assert "does not name them: slide_13, slide_15, slide_18" in notes
    assert "1 names without a labelled slide" in notes
    assert set(check(**clam, folder=tmp_path / "c", splits=file).notes) >= set(done.notes[:-1])


@pytest.mark.parametrize("test", ["test", "tuning"])
def test_a_sheets_val_rows_are_the_validation_set(clam, tmp_path, fitted, test):
    sheet = pd.read_csv(clam["labels"]).assign(split=["train"] * 12 + ["val"] * 8 + [test] * 4)
    sheet.to_csv(path := tmp_path / "sheet.csv", index=False)
    given = clam | {"labels": path, "settings": {"epochs": 1}}
    train(**given, output=tmp_path / "m", model="mean")
    assert fitted.pop() == (names(*range(12)), names(*range(12, 20 if test == "test" else 24)))
    if test == "test":
        compare(**given, output=tmp_path / "c", models=["mean"])
        assert fitted == [(names(*range(12)), names(*range(12, 20)))]


@pytest.mark.parametrize("second", [range(16, 24), range(4)], ids=["overlapping", "apart"])
def test_compare_runs_each_of_a_folders_splits(clam, tmp_path, fitted, second):
    write_split(tmp_path / "splits_0.csv", train=range(12), val=range(12, 16), test=range(20, 24))
    write_split(tmp_path / "splits_1.csv", train=range(8, 16), val=range(4, 8), test=second)
    (tmp_path / "splits_0_descriptor.csv").write_text(",train,val,test\ntumor_tissue,6,2,2\n")
    options = {"models": ["mean"], "settings": {"epochs": 1}, "splits": tmp_path}
    done = compare(**clam, output=(out := tmp_path / "out"), **options)
    assert done.design == "testing on the 2 given splits"
    assert sorted(fitted) == [
        (names(*range(12)), names(*range(12, 16))),
        (names(*range(8, 16)), names(*range(4, 8))),
    ]
    rows = pd.read_csv(out / "out_of_fold.csv")
    assert rows.groupby("fold").scan.agg(list).tolist() == [names(*range(20, 24)), names(*second)]
    np.testing.assert_array_equal(rows.label, [int(name[6:]) % 2 for name in rows.scan])
    tables = [pd.read_csv(table) for table in out.rglob("slices.csv")]
    assert len(tables) == (2 if 20 in second else 1)
    assert all({"x", "y"} <= set(table) for table in tables)
    with pytest.raises(BagwiseError, match="holds 2 splits"):
        train(**clam, output=tmp_path / "m", splits=tmp_path)
