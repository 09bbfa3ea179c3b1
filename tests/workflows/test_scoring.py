"""Every command scores by the same rules."""

import numpy as np
import pandas as pd
import pytest

from bagwise.io.features import write_bags
from bagwise.synthetic import heads
from bagwise.workflows.compare import compare
from bagwise.workflows.evaluate import evaluate
from bagwise.workflows.options import Columns
from bagwise.workflows.train import train
from tests.support.centroid import planted_bags

SMALL = {"epochs": 6, "learning_rate": 0.1, "width": 4, "image_size": 16}


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """Scans that all lack slices, so that none may be negative, and their sheet."""
    folder = tmp_path_factory.mktemp("cohort")
    heads.write_studies(folder / "scans", 12, seed=0, size=32, slices=7)
    scans = sorted((folder / "scans").iterdir())
    for scan in scans:
        (scan / "003.dcm").unlink()
    sheet = pd.DataFrame({"scan": [scan.name for scan in scans], "label": [0, 0, 0, 1] * 3})
    sheet.to_csv(folder / "labels.csv", index=False)
    return folder / "scans", folder / "labels.csv"


def test_compare_and_evaluate_agree_on_indeterminate_scans(cohort, tmp_path):
    scans, sheet = cohort
    compare(
        scans, labels=sheet, models=["max"], settings=SMALL, folds=2, task="ct", output=tmp_path
    )
    (table,) = tmp_path.glob("predictions/*/*/predictions.csv")
    undecided = (pd.read_csv(table).prediction == "indeterminate").mean()
    row = pd.read_csv(tmp_path / "comparison.csv").iloc[0]
    metrics = evaluate(table, labels=sheet, output=tmp_path / "scores").metrics
    assert undecided > 0
    assert row.indeterminate_rate == pytest.approx(undecided, abs=1e-3)
    assert metrics["indeterminate_rate"].value == pytest.approx(undecided)
    assert row.specificity == metrics["specificity"].value == 0
    assert "Indeterminate" in (tmp_path / "comparison.md").read_text()


def test_validation_counts_indeterminate_scans(cohort, tmp_path):
    done = train(
        cohort[0], tmp_path / "model", labels=cohort[1], model="max", task="ct", settings=SMALL
    )
    below = done.held_out.y_score < done.model.threshold_
    assert done.held_out.indeterminate == below.sum() > 0
    assert done.held_out.metrics["specificity"].value == 0
    assert ">Indeterminate</th>" in done.report.read_text()


def test_validation_scores_several_classes(tmp_path):
    bags = planted_bags(60)[0]
    labels = np.array(["none", "left", "right"])[np.arange(60) % 3].tolist()
    write_bags(tmp_path / "bags.csv", list(map(str, range(60))), bags, columns={"label": labels})
    done = train(
        tmp_path / "bags.csv",
        tmp_path / "model",
        model="max",
        settings={"epochs": 2},
        columns=Columns(classes=("none", "left", "right")),
    )
    assert done.held_out.confusion.shape == (3, 4)
    assert "Predicted left" in done.report.read_text()
