"""`compare` and `predict` write the same tables for the same model and scans."""

import pytest

from bagwise.synthetic import heads, slides
from bagwise.workflows.compare import compare
from bagwise.workflows.predict import predict
from bagwise.workflows.train import train
from tests.support.outputs import rows_of


def write_heads(folder, seed):
    truths = heads.write_studies(folder, 4, seed=seed, size=64, slices=8)
    (folder / truths[0].id / "003.dcm").unlink()
    return {truth.id: truth.label for truth in truths}


def write_slides(folder, seed):
    return {truth.id: truth.label for truth in slides.write_slides(folder, 4, seed=seed)}


@pytest.mark.parametrize(
    ("task", "write", "settings", "column"),
    [
        ("ct", write_heads, {"image_size": 32, "slice_thickness": 80}, "attention"),
        ("patches", write_heads, {}, "z_mm"),
        ("tiles", write_slides, {"encoder": "texture"}, "x"),
    ],
)
def test_the_tables_are_equal(task, write, settings, column, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("bagwise.reports.comparison.report._charts", lambda *_: {})
    for seed, name in enumerate(["old", "new"]):
        rows = [f"{id_},{label}\n" for id_, label in write(tmp_path / name, seed).items()]
        (tmp_path / f"{name}.csv").write_text("scan,label\n" + "".join(rows))
    given = {"labels": "old.csv", "task": task, "settings": settings | {"epochs": 1}}
    model = train("old", "model.bagwise", model="att-mil", **given).model
    predict(model, "new", "predicted", pictures=False)
    comparison = compare(
        "old", models=["att-mil"], tests=["new"], test_labels=["new.csv"], output="out", **given
    )
    (compared,) = (tmp_path / "out").rglob("repeat-1")
    for table in ["predictions.csv", "slices.csv"] + ["instances.csv"] * (task == "patches"):
        assert rows_of(compared / table) == rows_of(tmp_path / "predicted" / table)
    assert column in rows_of(compared / "slices.csv")[0]
    assert task != "ct" or rows_of(compared / "predictions.csv")[0]["status"] == "repaired"
    assert task == "tiles" or "missing" in rows_of(compared / "predictions.csv")[0]["note"]
    assert len(repr(comparison)) < 200
