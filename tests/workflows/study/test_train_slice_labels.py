from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bagwise import BagwiseError
from bagwise.io.features import write_bags
from bagwise.workflows.embed import embed
from bagwise.workflows.options import Columns
from bagwise.workflows.train import train
from tests.support.centroid import planted_bags
from tests.support.dicom import phantom, write_series

BAGS, Y, MARKS = planted_bags(20)
IDS, NAN = [f"s{n}" for n in range(20)], np.nan


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def trained(data, slices, **options):
    pd.DataFrame(slices).to_csv("slices.csv", index=False)
    usual = {"labels": "labels.csv", "model": "att-mil", "settings": {"epochs": 1}}
    return train(data, "model.bagwise", train_slice_labels="slices.csv", **usual | options)


def rows_of(marks):
    return [
        {"scan": id_, "slice": number, "label": label}
        for id_, labels in zip(IDS, marks, strict=True)
        for number, label in enumerate(labels.astype(int))
    ]


def test_the_slice_labels_of_test_rows_never_reach_the_model(cli):
    write_bags("bags.csv", IDS, BAGS)
    sheet = {"scan": IDS, "label": Y, "split": ["train"] * 14 + ["test"] * 6}
    pd.DataFrame(sheet).to_csv("labels.csv", index=False)
    moved = [*MARKS[:14], *(1 - marks for marks in MARKS[14:])]
    first, second = (trained("bags.csv", rows_of(marks)) for marks in (MARKS, moved))
    np.testing.assert_array_equal(first.model.predict_proba(BAGS), second.model.predict_proba(BAGS))
    assert "(7 positive) in 14 scans" in " ".join(first.notes)
    with pytest.raises(BagwiseError, match="labels no slice of the scans that are being trained"):
        trained("bags.csv", rows_of(MARKS)[-3:])
    status, _, error = cli(
        *("train", "bags.csv", "--labels", "labels.csv", "--model", "vgpmil", "-o", "gp.bagwise"),
        *("--train-slice-labels", "slices.csv"),
    )
    assert (status, "cannot use slice labels" in error) == (2, True)


def test_rsnas_sheet_labels_the_slabs_of_scans_and_of_their_features():
    for n in range(4):
        write_series(
            f"export/s{n}",
            phantom(slices=8, seed=n),
            key=n,
            heights=2.5 * np.arange(8),
            SliceThickness=2.5,
        )
        for number, path in enumerate(sorted(Path(f"export/s{n}").iterdir())):
            path.rename(path.with_name(f"ID_{n}0000000{number}.dcm"))
    sheet = {"scan": IDS[:4], "epidural": [0, 1, 0, 0], "subdural": [0, 0, 0, 1]}
    pd.DataFrame(sheet).to_csv("labels.csv", index=False)
    bleeds = {(1, 2): "epidural", (3, 7): "subdural"}
    rsna = [
        {"ID": f"ID_{n}0000000{number}_{kind}", "Label": int(bleeds.get((n, number)) == kind)}
        for n, numbers in ((1, range(5)), (3, range(8)))
        for number in numbers
        for kind in ("epidural", "subdural")
    ]
    rsna += [{"ID": f"ID_{n}0000000{k}_any", "Label": 1} for n, k in bleeds]
    columns = Columns(labels=("epidural", "subdural"))
    settings = {"epochs": 1, "image_size": 32, "encoder": "small"}
    expected = [[0, 0, 0, 0], [0, 1, NAN, NAN], [0, 0, 0, 0], [0, 0, 0, 1]]
    of_scans = trained("export", rsna, task="ct", columns=columns, settings=settings).data
    embed("model.bagwise", "export", "features.csv")
    by_number = [
        {"scan": IDS[n], "slice": number, "label": label}
        for n in (1, 3)
        for number, label in enumerate(of_scans.slice_labels[n])
    ]
    of_features = trained("features.csv", by_number, columns=columns).data
    for data in (of_scans, of_features):
        np.testing.assert_array_equal(
            [data.instance_targets(n).targets for n in range(4)], expected
        )
