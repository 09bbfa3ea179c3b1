"""Readings as label sheets, and the orders in which scans are offered."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bagwise
from bagwise.errors import BagwiseError
from bagwise.io.features import write_bags
from bagwise.io.identifiers import Identity
from bagwise.tasks.hemorrhage.task import Hemorrhage
from bagwise.workflows.compare import compare
from bagwise.workflows.evaluate import evaluate
from bagwise.workflows.inputs.sheets import join_labels
from bagwise.workflows.options import Columns
from bagwise.workflows.predict import predict
from bagwise.workflows.review import review
from bagwise.workflows.reviewing.question import Question
from bagwise.workflows.reviewing.readings import Readings, ScanReading
from tests.support.brightness import brightness_model
from tests.support.browser import request, save_reading, served_order

NAMES = [f"{number:03d}" for number in range(40)]


@pytest.fixture(scope="module")
def bags(tmp_path_factory):
    """Feature bags of which the odd ones are positive, and their file."""
    values = np.random.default_rng(0).normal(size=(40, 5, 3)).astype(np.float32)
    values[1::2, 0] += 6
    path = tmp_path_factory.mktemp("bags") / "bags.csv"
    write_bags(path, NAMES, list(values))
    return list(values), path


def test_evaluate_takes_the_sheets_and_predict_leaves_them(results, export, predicted, tmp_path):
    with review(results) as served:
        save_reading(served.url, "study-004", answer=[], comment="see; again|tomorrow\n")
        for scan in list(predicted.scans.values())[:4]:
            if scan.id < "study-002":
                save_reading(served.url, scan.id, marks={scan.top_slices[0]: 1})
            else:
                save_reading(served.url, scan.id, answer=["negative"])
    sheets = {"labels": served.readings, "slice_labels": served.slice_readings}
    metrics = evaluate(results / "predictions.csv", **sheets, output=tmp_path / "scores").metrics
    p = [scan.probability for scan in predicted.scans.values()]
    assert metrics["auc"].value == np.mean([a > b for a in p[:2] for b in p[2:4]])
    assert metrics["top_slice_hit"].value == 1

    before = [path.read_bytes() for path in sheets.values()]
    predict(
        brightness_model(Hemorrhage(image_size=64, windows="40/80"), offset=1.0),
        export / "study-003",
        results,
    )
    assert [path.read_bytes() for path in sheets.values()] == before
    with review(results) as served:
        save_reading(served.url, "study-003", answer=["positive"])
    assert pd.read_csv(served.readings).hemorrhage.fillna(-1).tolist() == [-1, 1, 1, 0, 1]
    assert "study-003" not in served.slice_readings.read_text()


def test_train_takes_the_sheet(bags, tmp_path, cli):
    model = bagwise.make_model("top-logistic").fit(bags[0][:20], np.arange(20) % 2)
    predict(model, bags[1], tmp_path)
    with review(tmp_path) as served:
        assert not {*served_order(served.url, "informative")[:20]} & {*NAMES[:20]}
        for number in range(20, 40):
            save_reading(served.url, NAMES[number], answer=[["negative", "positive"][number % 2]])
    model_file = tmp_path / "tuned.bagwise"
    arguments = [bags[1], "--labels", served.readings, "--model", "top-logistic", "-o", model_file]
    assert cli("train", *arguments)[0] == 0
    assert bagwise.load_model(model_file).predict(bags[0][:20]).tolist() == [0, 1] * 10


@pytest.mark.parametrize(
    ("y", "answers", "columns", "expected"),
    [
        (
            np.array(["none", "epidural", "none", "subdural"] * 10),
            [["subdural"], ["none"]],
            Columns(classes=("none", "epidural", "subdural")),
            {0: "subdural", 1: "none"},
        ),
        (
            pd.DataFrame({"any": [0, 1] * 20, "a": [0, 1, 0, 0] * 10, "b": [0, 0, 0, 1] * 10}),
            [["b"], ["nothing"]],
            Columns(labels=("any", "a", "b")),
            {0: "any + b", 1: "none"},
        ),
    ],
)
def test_several_classes_or_labels(bags, tmp_path, y, answers, columns, expected):
    predict(bagwise.make_model("max", epochs=1).fit(bags[0], y), bags[1], tmp_path)
    sheet = (y if isinstance(y, pd.DataFrame) else pd.DataFrame({"kind": y})).assign(scan=NAMES)
    sheet.to_csv(tmp_path / "labels.csv", index=False)
    with review(tmp_path, labels=tmp_path / "labels.csv") as served:
        for name, answer in zip(NAMES, answers, strict=False):
            assert answer[0] in save_reading(served.url, name, answer=answer)["answer"]
    identities = [Identity(name) for name in NAMES]
    assert join_labels(served.readings, identities, columns).as_text() == expected
    given_labels = join_labels(tmp_path / "labels.csv", identities, columns).as_text()
    corrected = join_labels(served.corrected_labels, identities, columns).as_text()
    assert corrected == given_labels | expected


def test_flipped_labels_lead_the_queue_and_are_corrected(bags, tmp_path):
    labels = np.arange(40) % 2 ^ np.isin(np.arange(40), [7, 22])
    sheet = pd.DataFrame({"scan": NAMES, "label": labels, "mrn": np.arange(40) // 2 + 7_000_000})
    sheet.assign(fold=np.arange(40) // 10).to_csv(given := tmp_path / "labels.csv", index=False)
    compare(bags[1], labels=given, models=["top-logistic"], folds=3, output=tmp_path / "compared")
    with review(tmp_path / "compared", order="label-errors") as served:
        assert sorted(served_order(served.url)[:2]) == ["007", "022"]
    with review(tmp_path / "compared", labels=given, order="label-errors") as served:
        assert sorted(served_order(served.url)[:2]) == ["007", "022"]
        save_reading(served.url, "007", answer=["positive"])
        save_reading(served.url, "022", answer=["negative"])
        corrected = pd.read_csv(served.corrected_labels)
        assert corrected.label.tolist() == [0, 1] * 20
        assert corrected.patient.tolist() == [f"p{number // 2 + 1}" for number in range(40)]
        assert corrected.fold.tolist() == [number // 10 for number in range(40)]

        served.corrected_labels.write_text("my own notes")
        assert "has changed" in save_reading(served.url, "001", answer=[])["warning"]
        assert served.corrected_labels.read_text() == "my own notes"


def test_a_model_cannot_check_the_labels_that_it_learned(bags, tmp_path):
    predict(bagwise.make_model("top-logistic").fit(bags[0], [0, 1] * 20), bags[1], tmp_path)
    pd.DataFrame({"scan": NAMES, "label": [0, 1] * 20}).to_csv(tmp_path / "labels.csv")
    with pytest.raises(BagwiseError, match="bagwise compare"):
        review(tmp_path, labels=tmp_path / "labels.csv", order="label-errors").__enter__()


def test_a_sheet_that_a_spreadsheet_saved_loses_nothing(results):
    with review(results) as served:
        text = "scan;hemorrhage;Größe\r\nSTUDY-1;WAHR;groß\r\nelsewhere;FALSCH;\r\n"
        served.readings.write_bytes(text.encode("cp1252"))
        assert request(f"{served.url}worklist")[1]["answers"] == [["study-001", ["positive"]]]
        save_reading(served.url, "study-001", answer=["negative"])
        sheet = pd.read_csv(served.readings, keep_default_na=False)
        assert sheet.iloc[:, :3].to_numpy().tolist() == [
            ["study-001", "0", "groß"],
            ["elsewhere", "FALSCH", ""],
        ]
        served.readings.write_text(text := "scan,hemorrhage\nstudy-000,perhaps\n")
        status, message = request(f"{served.url}reading", body={"scan": "study-000", "answer": []})
        assert (status, served.readings.read_text()) == (400, text)
        assert b"'perhaps'" in message


def test_two_reviews_of_one_folder_lose_no_mark(results):
    with review(results) as first, review(results) as second, ThreadPoolExecutor(4) as pool:
        urls = [first.url, second.url] * 5
        list(pool.map(lambda n: save_reading(urls[n], "study-000", marks={n: 1}), range(10)))
    assert pd.read_csv(first.slice_readings).slice.tolist() == list(range(10))


def test_readings_can_be_kept_elsewhere(results, tmp_path):
    with review(results, readings=tmp_path / "second" / "reader.csv") as served:
        save_reading(served.url, "study-000", marks={3: 1})
    shutil.rmtree(results)
    assert pd.read_csv(tmp_path / "second" / "reader-slices.csv").source.tolist() == ["003.dcm"]


IDS = ["007", "=A1", "a,b", "scan", "1.10", "é;|"]
COMMENTS = st.text("ab=,;|\"'1 é", max_size=12).map(lambda text: " ".join(text.split()))
ANSWERS = st.sampled_from([None, (), ("positive",), ("negative",)])


@given(st.lists(st.tuples(st.sampled_from(IDS), ANSWERS, COMMENTS), min_size=1, max_size=6))
def test_what_was_saved_is_read_back(tmp_path_factory, predicted, changes):
    path, question = tmp_path_factory.mktemp("sheet") / "r.csv", Question.of(predicted.model)
    scans, expected = {id_: Identity(id_) for id_ in IDS}, dict.fromkeys(IDS, (None, ""))
    for scan, answer, comment in changes:
        readings = Readings(path, question, blind=False)
        with readings.current(scans):
            readings.save(scan, ScanReading(answer, comment), ["a", "b"])
        expected[scan] = answer, comment
    readings = Readings(path, question, blind=False)
    with readings.current(scans):
        for scan, (answer, comment) in expected.items():
            marks = {0: 0, 1: 0} if answer == ("negative",) else {}
            assert readings.of(scan, ["a", "b"]) == ScanReading(answer, comment, marks)
    labels = {IDS.index(s): str(int(a == ("positive",))) for s, (a, _) in expected.items() if a}
    if labels:
        assert join_labels(path, list(scans.values())).as_text() == labels
