import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score, roc_auc_score

from bagwise import BagwiseError, __version__, make_model
from bagwise.io.features import write_bags
from bagwise.synthetic import heads
from bagwise.workflows.evaluate import evaluate
from bagwise.workflows.options import Columns
from bagwise.workflows.predict import predict
from tests.support.brightness import brightness_model
from tests.support.centroid import planted_bags

IDS = [f"s{number}" for number in range(40)]
TRUTH = np.arange(40) % 2
CHANCE = (0.3 * TRUTH + 0.7 * np.random.default_rng(0).random(40)).round(3)


@pytest.fixture(autouse=True)
def _charts_only_through_the_command_line(request, monkeypatch):
    if "cli" not in request.fixturenames:
        monkeypatch.setattr("bagwise.reports.evaluation.page.draw_charts", lambda it: {})


@pytest.fixture
def save(tmp_path):
    def write(name, **columns):
        pd.DataFrame(columns).to_csv(tmp_path / name, index=False)
        return tmp_path / name

    return write


@pytest.fixture
def score(tmp_path, save):
    """Evaluate these columns of predictions against these of labels."""

    def run(predictions=None, sheet=None, **options):
        table = save("p.csv", **{"scan": IDS} | (predictions or {"probability": CHANCE}))
        labels = save("labels.csv", **{"scan": IDS} | (sheet or {"label": TRUTH}))
        return evaluate(table, labels=labels, output=tmp_path / "out", **options)

    return run


@pytest.mark.parametrize(
    ("cohort", "published"),
    [
        (
            "rsna",
            {"accuracy": 0.781, "f1": 0.811, "precision": 0.694, "recall": 0.975, "auc": 0.95},
        ),
        ("cq500", {"accuracy": 0.655, "f1": 0.700, "auc": 0.906, "kappa": 0.359}),
    ],
)
def test_the_papers_att_mil_figures(real_data, tmp_path, cohort, published):
    folder = real_data / "slice_features"
    runs = [
        evaluate(table, labels=folder / f"{cohort}_labels.csv", output=tmp_path).metrics
        for table in folder.glob(f"{cohort}_?_attmil_predictions.csv")
    ]
    assert len(runs) == 5
    means = {name: np.mean([run[name].value for run in runs]) for name in published}
    assert means == pytest.approx(published, abs=0.001)


def test_a_bare_table_gives_strict_json_without_torch(tmp_path, save):
    table = save("p.csv", scan=IDS[::-1], probability=CHANCE[::-1])
    sheet = save("labels.csv", scan=IDS, label=TRUTH, site=np.where(TRUTH, "a", "b"))
    code = (
        "import sys, bagwise.cli\ntry: bagwise.cli.main()\n"
        "finally: assert not {'torch', 'sklearn', 'pydicom'} & set(sys.modules)"
    )
    line = ["evaluate", table, "--labels", sheet, "--by", "site", "-o", tmp_path / "out"]
    subprocess.run([sys.executable, "-c", code, *line], check=True, capture_output=True)
    found = json.loads((tmp_path / "out/metrics.json").read_text(), parse_constant=pytest.fail)
    assert found["auc"]["value"] == pytest.approx(roc_auc_score(TRUTH, CHANCE))
    assert found["f1"]["value"] == pytest.approx(f1_score(TRUTH, CHANCE >= 0.5))
    for name in ("auc", "accuracy", "f1", "precision", "recall", "specificity", "kappa", "brier"):
        assert found[name]["low"] < found[name]["value"] < found[name]["high"]
    positives = found["subgroups"]["site"]["a"]
    assert positives["auc"]["value"] is None
    assert positives["recall"]["value"] == found["recall"]["value"]


def test_scans_that_cannot_be_scored_are_counted(score):
    words = np.where(CHANCE >= 0.5, "1", "0").astype(object)
    words[:3] = "", "indeterminate", "indeterminate"
    found = score(
        {"probability": [np.nan, *CHANCE[1:]], "prediction": words},
        {"label": [*map(str, TRUTH[:-2]), "", ""]},
    )
    assert (found.refused, found.indeterminate) == (["s0"], ["s1", "s2"])
    assert found.unlabelled == ["s38", "s39"]
    assert found.metrics["auc"].value == pytest.approx(roc_auc_score(TRUTH[1:-2], CHANCE[1:-2]))


def test_the_tables_own_decision_is_used(score):
    found = score({"probability": CHANCE, "prediction": np.where(CHANCE > 0.29, "yes", "no")})
    assert found.metrics["recall"].value == 1
    assert found.metrics["f1"].value == pytest.approx(f1_score(TRUTH, CHANCE > 0.29))


def test_the_positive_class_never_comes_from_sort_order(score):
    sheet = {"label": np.where(TRUTH, "hemorrhage", "normal")}
    with pytest.raises(BagwiseError, match="--positive"):
        score(sheet=sheet)
    found = score(sheet=sheet, columns=Columns(positive="hemorrhage"))
    assert found.metrics["auc"].value == pytest.approx(roc_auc_score(TRUTH, CHANCE))


def test_one_class_alone_is_scored_as_far_as_it_can_be(score):
    found = score(sheet={"label": [0] * 40})
    assert found.metrics["specificity"].value == np.mean(CHANCE < 0.5)
    assert "No scan is labelled positive" in found.warnings[0]


def test_a_patients_scans_are_resampled_together(score):
    twice = {"probability": np.tile(CHANCE[:20], 2)}
    apart = score(twice).metrics["auc"]
    found = score(twice, {"label": TRUTH, "patient": [f"p{n % 20}" for n in range(40)]})
    assert found.patients == 20
    assert found.metrics["auc"].low < apart.low - 0.02


def test_subgroups_ignore_letter_case_and_cut_numbers_into_quarters(score):
    sheet = {"label": TRUTH, "Sex": ["F", "f", "M", ""] * 10, "age": range(20, 60)}
    groups = score(sheet=sheet, by=["sex", "age"], columns=Columns(labels=("label",))).subgroups
    assert list(groups["sex"]) == ["F", "M", "(blank)"]
    assert list(groups["age"]) == ["20 to 29", "30 to 39", "40 to 49", "50 to 59"]
    oldest = groups["age"]["50 to 59"].metrics["auc"].value
    assert oldest == pytest.approx(roc_auc_score(TRUTH[30:], CHANCE[30:]))


def test_several_labels_are_scored_by_their_own_columns(score):
    other = np.arange(40) % 4 == 0
    table = {"probability_a": CHANCE, "probability_b": CHANCE[::-1]}
    sheet = {"B": [*other[:-1] * 1, None], "a": TRUTH, "unrelated": 1 - TRUTH}
    found = score(table, sheet)
    of_b = roc_auc_score(other[:-1], CHANCE[::-1][:-1])
    assert found.outputs["B"].metrics["auc"].value == pytest.approx(of_b)
    of_any = roc_auc_score(other | TRUTH, np.maximum(CHANCE, CHANCE[::-1]))
    assert found.metrics["auc"].value == pytest.approx(of_any)
    alone = score(table | {"probability": CHANCE}, sheet, columns=Columns(labels=("b",)))
    assert alone.metrics["auc"].value == pytest.approx(of_b)


def test_several_classes(score):
    truth, names = np.arange(40) % 3, np.array(["glioma", "bleed", "normal"])
    chances = np.random.default_rng(0).random((40, 3)) + 0.4 * np.eye(3)[truth]
    chances /= chances.sum(axis=1, keepdims=True)
    table = {f"probability_{name}": column for name, column in zip(names, chances.T, strict=True)}
    found = score(table, {"label": names[truth]})
    assert found.metrics["auc"].value == pytest.approx(
        roc_auc_score(truth, chances, multi_class="ovr")
    )
    assert np.trace(found.confusion) == np.sum(chances.argmax(axis=1) == truth)


@pytest.mark.parametrize("order", ["shuffled rows", "numbered from the top"])
def test_slices_are_matched_whatever_their_order(score, save, order):
    random = np.random.default_rng(0)
    scan, number = np.repeat(IDS, 4), np.tile(range(4), 40)
    truth = (number == 1) & (TRUTH.repeat(4) == 1)
    scores, sources = truth + 2 * random.random(160), [f"{n}.dcm" for n in number]
    rows = random.permutation(160)
    save(
        "slices.csv",
        scan=scan[rows],
        slice=number[rows],
        source=np.array(sources)[rows],
        score=scores[rows],
    )
    sheet = pd.DataFrame({"scan": scan, "slice": number, "label": truth * 1})
    if order == "numbered from the top":
        sheet = sheet.assign(slice=3 - number, source=sources)
    found = score(slice_labels=save("by_slice.csv", **sheet.sample(frac=1, random_state=1)))
    assert found.metrics["slice_auc"].value == pytest.approx(roc_auc_score(truth, scores))
    hits = scores.reshape(40, 4)[1::2].argmax(axis=1) == 1
    assert found.metrics["top_slice_hit"].value == pytest.approx(hits.mean())


def test_slice_scores_that_count_from_one_are_not_shifted_onto_the_labels(score, save):
    save("slices.csv", scan=["s1"] * 3, slice=[1, 2, 3], score=[0.1, 0.9, 0.2])
    with pytest.raises(BagwiseError, match="from 0 in both"):
        score(slice_labels=save("by_slice.csv", scan=["s1"] * 3, slice=[0, 1, 2], label=[0, 1, 0]))


@pytest.mark.parametrize("removed", ["*.js", "*.json"], ids=["new", "as 0.2.0 wrote it"])
def test_the_report_pictures_the_worst_misses_of_scans(cli, tmp_path, save, removed):
    truths = heads.write_studies(tmp_path / "scans", 4, seed=0, size=64, slices=3)
    heads.write_sheets(tmp_path, truths)
    scans = predict(brightness_model(), tmp_path / "scans", tmp_path / "p").run.scans
    for path in (tmp_path / "p/pictures").glob(removed):
        path.unlink()
    opposite = [int(scan.verdict != "positive") for scan in scans.values()]
    status, _, _ = cli(
        *("evaluate", tmp_path / "p/predictions.csv", "-o", tmp_path / "out"),
        *("--labels", save("wrong.csv", scan=list(scans), label=opposite)),
        *("--slice-labels", tmp_path / "slice_labels.csv"),
    )
    page = (tmp_path / "out/report.html").read_text()
    assert status == 0
    assert page.count("data:image/jpeg") == 4
    assert "12 labelled slices of 4 scans" in page
    assert "4 patients" in page


def test_what_predict_leaves_gives_the_decision_and_the_training_scans(cli, tmp_path, save):
    bags, y, _ = planted_bags(60, shift=2)
    ids, words = ["=1+1", "<b>x", *(f"s{n}" for n in range(58))], np.where(y, "bleed", "normal")
    model = make_model("top-logistic", pos_label="bleed", target_sensitivity=0.95)
    model.fit(bags[:40], words[:40])
    write_bags(tmp_path / "bags.csv", ids, bags)
    out = tmp_path / "out"
    predict(model, tmp_path / "bags.csv", out)
    worklist = (out / "report.html").read_text()
    sheet = save("labels.csv", scan=ids, label=words)
    for _ in range(2):
        status, printed, warned = cli(
            "evaluate", out / "predictions.csv", "--labels", sheet, "-o", out
        )
    found = json.loads((out / "metrics.json").read_text())
    assert status == 0
    assert found["f1"]["value"] == pytest.approx(f1_score(y, model.predict(bags) == "bleed"))
    assert f"{model.threshold_:.3g}" in printed
    assert "trained on 40 of the 60" in warned
    unseen = found["subgroups"]["seen in training"]["no"]["auc"]["value"]
    assert unseen == pytest.approx(roc_auc_score(y[40:], model.predict_proba(bags[40:])[:, 0]))
    assert (out / "worklist.html").read_text() == worklist
    assert "<b>x" not in (out / "report.html").read_text()
    predict(model, tmp_path / "bags.csv", out, pictures=False)
    assert not (out / "worklist.html").exists()
    with pytest.raises(BagwiseError, match="cannot be the positive class"):
        evaluate(
            out / "predictions.csv", labels=sheet, output=out, columns=Columns(positive="normal")
        )
    in_numbers = evaluate(
        out / "predictions.csv", labels=save("n.csv", scan=ids, label=y), output=out
    )
    assert in_numbers.metrics["f1"].value == found["f1"]["value"]
    foreign = save("out/other.csv", scan=ids, probability=y * 0.5 + 0.25)
    assert (
        evaluate(foreign, labels=sheet, output=out, columns=Columns(positive="bleed")).model is None
    )


@pytest.mark.parametrize(
    ("predictions", "options", "message"),
    [
        ({"score": CHANCE}, {}, "no 'probability' column"),
        ({"probability": CHANCE * 100}, {}, "row 2.*between 0 and 1"),
        ({"probability": ["high", *CHANCE[1:]]}, {}, "row 2.*must be a number"),
        ({"probability": CHANCE, "scan": ["s1", *IDS[1:]]}, {}, "rows 2 and 3"),
        ({"probability": CHANCE, "status": "refused"}, {}, "nothing to score"),
        (None, {"by": ["site"]}, "no column 'site'"),
        (None, {"specificity": 95}, "such as 0.95"),
        (None, {"slice_labels": "any.csv"}, "--slices FILE"),
    ],
)
def test_unusable_input_is_named_and_nothing_is_written(
    score, tmp_path, predictions, options, message
):
    with pytest.raises(BagwiseError, match=message):
        score(predictions, **options)
    assert not (tmp_path / "out").exists()


def test_an_input_is_never_overwritten(tmp_path, save):
    table = save("metrics.csv", scan=IDS, probability=CHANCE)
    with pytest.raises(BagwiseError, match="would overwrite"):
        evaluate(table, labels=save("labels.csv", scan=IDS, label=TRUTH), output=tmp_path)


def test_indeterminate_scans_are_never_true_negatives(score, tmp_path):
    cells = ["0", "indeterminate", "Indeterminate", "indeterminate", "1", "1"]
    found = score(
        {"scan": IDS[:6], "probability": [0.1] * 4 + [0.9] * 2, "prediction": cells},
        {"scan": IDS[:6], "label": [0] * 4 + [1] * 2},
    )
    stored = json.loads((tmp_path / "out/metrics.json").read_text())
    names = ("specificity", "decided_specificity", "indeterminate_rate", "npv")
    assert [stored[name]["value"] for name in names] == [0.25, 1, 0.5, 1]
    assert stored["confusion"]["negative"] == {"negative": 1, "positive": 0, "indeterminate": 3}
    page = (tmp_path / "out/report.html").read_text()
    assert ">Indeterminate</th>" in page
    assert "Specificity on decided scans" in page
    assert repr(found) == (
        "Evaluation(6 scans, auc 1.000, recall 1.000, specificity 0.250, indeterminate_rate 0.500)"
    )


def test_a_prediction_column_is_used_or_its_fault_is_named(score):
    of_scores = score({"probability": CHANCE, "prediction": [0, *CHANCE[1:]]})
    assert of_scores.metrics["f1"].value == pytest.approx(f1_score(TRUTH, CHANCE >= 0.5))
    assert "prediction column does not say" in of_scores.warnings[0]
    with pytest.raises(BagwiseError, match=r"row 3: the prediction is 'postive'"):
        score({"probability": CHANCE, "prediction": ["no", "postive", *["no"] * 38]})


def test_a_label_is_not_found_inside_another(score):
    names = ["a", "a + b", "ER+"]
    table = {f"probability_{name}": CHANCE for name in names}
    table["prediction"] = ["a + b", "a + ER+", "negative", "indeterminate"] * 10
    sheet = {
        name: (np.arange(40) % 4 == place) * 1 for name, place in zip(names, (1, 0, 1), strict=True)
    }
    for output in score(table, sheet).outputs.values():
        assert output.confusion.tolist() == [[20, 0, 10], [0, 10, 0]]


def test_the_prediction_column_chooses_among_classes(score):
    names = np.array(["glioma", "bleed", "normal"])
    table = {f"probability_{name}": [1 / 3] * 40 for name in names}
    labels = names[np.arange(40) % 3]
    found = score(table | {"prediction": ["indeterminate", *labels[1:]]}, {"label": labels})
    assert found.confusion.tolist() == [[13, 0, 0, 1], [0, 13, 0, 0], [0, 0, 13, 0]]


@pytest.fixture
def predicted(tmp_path, save):
    """The table of a model that older software trained, and its sheet."""
    bags, y, _ = planted_bags(40, shift=2)
    words = np.where(y, "bleed", "normal")
    model = make_model("top-logistic", pos_label="bleed").fit(bags, words)
    model.versions_ = {"bagwise": "0.1.0", "torch": "1.9"}
    write_bags(tmp_path / "bags.csv", IDS, bags)
    predict(model, tmp_path / "bags.csv", tmp_path / "p")
    return tmp_path / "p/predictions.csv", save("labels.csv", scan=IDS, label=words)


def test_an_edited_prediction_is_scored_as_edited_with_a_warning(predicted, tmp_path):
    path, sheet = predicted
    table = pd.read_csv(path)
    table.assign(prediction=table.prediction.str.upper()).to_csv(path, index=False)
    assert "edited" not in str(evaluate(path, labels=sheet, output=tmp_path / "out").warnings)
    first, second = table.index[table.prediction == "bleed"][:2]
    table.loc[[first, second], "prediction"] = "normal", "indeterminate"
    table.to_csv(path, index=False)
    found = evaluate(path, labels=sheet, output=tmp_path / "out")
    assert found.confusion[:, 1].sum() == (table.prediction == "bleed").sum()
    assert found.indeterminate == [IDS[second]]
    assert f"edited after the model ran, for {IDS[first]}, {IDS[second]}" in found.warnings[0]
    assert "edited for 2" in found.decision
    table.assign(prediction="maybe").to_csv(path, index=False)
    with pytest.raises(BagwiseError, match="row 2: the prediction is 'maybe'"):
        evaluate(path, labels=sheet, output=tmp_path / "out")


def test_the_methods_tell_the_versions_that_trained_from_those_that_ran(predicted, tmp_path):
    evaluate(predicted[0], labels=predicted[1], output=tmp_path / "out")
    assert (
        "trained with bagwise 0.1.0 and PyTorch 1.9; "
        f"it was run with bagwise {__version__}, NumPy {np.__version__}"
    ) in (tmp_path / "out/report.html").read_text()
