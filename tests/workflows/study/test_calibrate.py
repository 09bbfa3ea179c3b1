import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import recall_score

from bagwise import BagwiseError, load_model, make_model
from bagwise.io.features import write_bags
from bagwise.models.registry import MODELS
from bagwise.workflows.calibrate import calibrate
from bagwise.workflows.evaluate import evaluate
from bagwise.workflows.options import Columns
from bagwise.workflows.predict import predict
from tests.support.centroid import planted_bags

BAGS, Y, _ = planted_bags(100, shift=3)
IDS, WORDS = [f"s{n}" for n in range(100)], np.where(Y, "bleed", "normal")
HOME, LOCAL = slice(30), slice(30, 70)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Calibrate a model on the local bags, with these columns as their sheet."""
    monkeypatch.chdir(tmp_path)
    write_bags("bags.csv", IDS, BAGS)

    def calibrated(model, sheet, **options):
        pd.DataFrame({"scan": IDS} | sheet)[LOCAL].to_csv("labels.csv", index=False)
        return calibrate(model, "bags.csv", "local.bagwise", labels="labels.csv", **options)

    return calibrated


@pytest.fixture(scope="module")
def model():
    return make_model("top-logistic", pos_label="bleed").fit(BAGS[HOME], WORDS[HOME])


@pytest.mark.parametrize("name", sorted(set(MODELS) - {"bleed-net"}))
def test_every_model_is_calibrated_and_keeps_its_ranking(name, tmp_path):
    quick = {"epochs": 1, "folds": 2, "rounds": 1, "calibrate": False}
    model = make_model(name)
    model.set_params(**{k: v for k, v in quick.items() if k in model.get_params()})
    model.fit(BAGS[:12], Y[:12])
    model.recalibrated(BAGS[LOCAL], Y[LOCAL], target_sensitivity=0.9).save(tmp_path / "local")
    old, new = (one.explain_all(BAGS[LOCAL]) for one in (model, load_model(tmp_path / "local")))
    assert recall_score(Y[LOCAL], new.positive) >= 0.95
    assert (np.diff(new.probability[old.probability.argsort()]) > -1e-6).all()


def test_the_command_reports_and_evaluate_tells_its_scans_from_training_scans(cli, run, model):
    model.save("model.bagwise")
    write_bags("own.csv", IDS[:70], BAGS[:70], columns={"label": WORDS[:70].tolist()})
    status, printed, _ = cli(
        "calibrate", "model.bagwise", "own.csv", "--target-sensitivity", 0.9, "-o", "local.bagwise"
    )
    assert status == 0
    assert "left out 30 scans" in printed
    assert "sensitivity was 0.950 (0.751 to 0.999), among 20 positive patients" in printed
    predict("local.bagwise", "bags.csv", "results")
    pd.DataFrame({"scan": IDS, "label": Y}).to_csv("all.csv", index=False)
    result = evaluate("results/predictions.csv", labels="all.csv", output="scores")
    assert "trained on 30 of the 100" in result.warnings[0]
    assert "calibrated on 40 of the 100" in result.warnings[1]
    groups = result.subgroups["seen by the model"]
    assert {use: group.count for use, group in groups.items()} == {
        "never": 30, "calibration": 40, "training": 30
    }  # fmt: skip
    assert groups["calibration"].metrics["recall"].value == 0.95
    seen = pd.read_csv("scores/per_scan.csv").seen_in.fillna("")
    assert seen.tolist() == ["training"] * 30 + ["calibration"] * 40 + [""] * 30
    assert (
        json.loads(Path("scores/metrics.json").read_text())["counts"]["seen_in_calibration"] == 40
    )


@pytest.mark.parametrize("output", ["model.bagwise", "sub/../model.bagwise", "bags.csv"])
def test_no_input_is_overwritten(cli, run, model, output):
    model.save("model.bagwise")
    Path("sub").mkdir()
    before = Path(output).read_bytes()
    status, _, error = cli(
        "calibrate", "model.bagwise", "bags.csv", "--threshold", 0.2, "-o", output
    )
    assert (status, Path(output).read_bytes()) == (2, before)
    assert "would overwrite" in error


def test_a_sheet_gives_the_same_model_in_any_words(run, model):
    sheets = [WORDS, Y, np.where(Y, "Yes", "no")]
    results = [run(model, {"label": labels}, target_sensitivity=0.9) for labels in sheets]
    inverted = run(model, {"label": 1 - Y}, target_sensitivity=0.9, columns=Columns(positive="0"))
    expected = model.recalibrated(BAGS[LOCAL], WORDS[LOCAL], target_sensitivity=0.9).threshold_
    assert [r.model.threshold_ for r in [*results, inverted]] == pytest.approx([expected] * 4)
    with pytest.raises(BagwiseError, match="cannot be the positive class"):
        run(model, {"label": WORDS}, columns=Columns(positive="normal"))


def test_test_rows_and_their_patients_are_never_calibrated_on(run, model):
    sheet = {"label": Y, "split": ["train"] * 51 + ["val"] * 10 + ["test"] * 39}
    done = run(model, sheet | {"patient": [f"p{n // 2}" for n in range(100)]})
    seen = [one.seen_in_calibration for one in done.model.explain_all(BAGS)]
    assert np.flatnonzero(seen).tolist() == list(range(30, 60))
    assert "left out 10 scans that the column 'split'" in " ".join(done.notes)


def test_a_split_needs_no_train_rows(run, model):
    def used(sides):
        done = run(model, {"label": Y, "split": sides})
        return np.flatnonzero(
            [p.seen_in_calibration for p in done.model.explain_all(BAGS)]
        ).tolist()

    assert used(["val"] * 60 + ["test"] * 40) == list(range(30, 60))
    assert used(["val"] * 100) == list(range(30, 70))
    with pytest.raises(BagwiseError, match="none is left to calibrate on"):
        used(["test"] * 100)


def test_several_labels_and_classes_are_read_as_the_model_names_them(run):
    kinds = np.array(["none", "Epidural", "none", "subdural"] * 25)
    table = pd.DataFrame({name: kinds == name for name in ("Epidural", "subdural")})
    sheet = {"subdural": table.subdural * 1, "other": 1 - Y, "epidural": table.Epidural * 1}
    for y, columns in ((table, sheet), (kinds, {"label": kinds})):
        model = make_model("att-mil", epochs=2).fit(BAGS[HOME], y[HOME])
        done, expected = run(model, columns), model.recalibrated(BAGS[LOCAL], y[LOCAL])
        assert (done.model.calibrator_.slopes != model.calibrator_.slopes).all()
        np.testing.assert_allclose(
            done.model.predict_proba(BAGS), expected.predict_proba(BAGS), atol=1e-5
        )


def test_without_labels_only_a_threshold_or_a_prevalence_is_set(run, model):
    done = calibrate(model, "bags.csv", "local.bagwise", threshold=0.25)
    assert load_model("local.bagwise").threshold_ == 0.25
    assert done.called_positive[1] == np.sum(model.predict_proba(BAGS[30:])[:, 0] >= 0.25)
    with pytest.raises(BagwiseError, match="--labels"):
        calibrate(model, "bags.csv", "other.bagwise")
    assert not Path("other.bagwise").exists()
