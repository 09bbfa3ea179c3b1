"""Files that a release wrote keep opening, with the answers that it gave."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bagwise
from bagwise.workflows.evaluate import evaluate
from bagwise.workflows.predict import predict
from tests.released.inputs import feature_bags, write_heads, write_images
from tests.released.write import answers, read_images

HOME = Path(__file__).parent / "0.2.0"
ANSWERS = json.loads((HOME / "answers.json").read_text())


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    write_images(folder, 2, seed=1)
    return read_images(folder) | {"features": feature_bags(3, seed=1)[0]}


@pytest.fixture
def results(tmp_path):
    write_heads(tmp_path / "export", 4, seed=0)
    return shutil.copytree(HOME / "results", tmp_path / "results")


@pytest.mark.parametrize("name", ANSWERS)
def test_a_model_gives_its_answers_and_can_be_saved_again(name, inputs, tmp_path):
    model, stored = bagwise.load_model(HOME / f"{name}.bagwise"), ANSWERS[name]
    model.save(tmp_path / "again.bagwise")
    for copy in (model, bagwise.load_model(tmp_path / "again.bagwise")):
        given = answers(copy, list(inputs[name.split("-")[0]]))
        assert given["classes"] == stored["classes"]
        assert given["predictions"] == stored["predictions"]
        for key in ("probabilities", "uncertainties", "scores"):
            np.testing.assert_allclose(np.hstack(given[key]), np.hstack(stored[key]), atol=1e-4)


def test_evaluate_reads_a_results_folder(results, tmp_path):
    labels = tmp_path / "by_patient.csv"
    rows = "".join(f"SYNTHETIC-released-0-{number},{number % 2}\n" for number in range(4))
    labels.write_text("PatientID,hemorrhage\n" + rows)
    found = evaluate(results / "predictions.csv", labels=labels, output=tmp_path / "scores")
    for name, value in json.loads((HOME / "metrics.json").read_text()).items():
        assert found.metrics[name].value == pytest.approx(value)
    assert found.seen_in_training == 4


def test_predict_goes_on_in_a_results_folder(results, tmp_path):
    predict(HOME / "heads-bleed-net.bagwise", tmp_path / "export", results)
    for table, column in (("predictions.csv", "probability"), ("slices.csv", "score")):
        ours, theirs = (pd.read_csv(folder / table) for folder in (results, HOME / "results"))
        assert ours.scan.tolist() == theirs.scan.tolist()
        np.testing.assert_allclose(ours[column], theirs[column], atol=1e-3)
    found = evaluate(results / "predictions.csv", labels=tmp_path / "export.csv", output=results)
    assert found.seen_in_training == 4
