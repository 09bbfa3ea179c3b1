import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from bagwise import BagwiseError, make_model, read_scans
from bagwise.synthetic import heads, slides
from bagwise.tasks.ct import Slices
from bagwise.tasks.tiles import Tiles
from bagwise.workflows.check import check
from bagwise.workflows.options import Reading
from bagwise.workflows.predict import predict
from bagwise.workflows.results.folder import read_results
from bagwise.workflows.results.journal import open_journal
from tests.support.brightness import brightness_model
from tests.support.centroid import Centroid, planted_bags
from tests.support.outputs import rows_of, tables_of


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    heads.write_studies(folder, 4, seed=1, size=64, slices=8)
    return folder


@pytest.fixture
def export(studies, tmp_path):
    return shutil.copytree(studies, tmp_path / "export")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def write_bags(path, bags, names=None):
    table = pd.DataFrame(np.concatenate(bags)).add_prefix("feature_")
    names = names or [f"bag{number}" for number in range(len(bags))]
    table.insert(0, "bag", np.repeat(names, [len(bag) for bag in bags]))
    table.to_csv(path, index=False)
    return path


def test_the_tables_hold_what_the_model_says(studies, out):
    model = brightness_model()
    predict(model, studies, out)
    predictions, slices = rows_of(out / "predictions.csv"), rows_of(out / "slices.csv")
    assert (
        ",".join(predictions[0]) == "scan,status,probability,uncertainty,prediction,top_slices,note"
    )
    assert ",".join(slices[0]) == "scan,slice,source,score,attention"
    for scan, row in zip(read_scans(studies), predictions, strict=True):
        found = model.explain(scan)
        assert (row["scan"], row["status"], row["prediction"]) == (scan.id, "ok", found.prediction)
        assert float(row["probability"]) == found.probability
        assert float(row["uncertainty"]) == found.uncertainty
        assert int(row["top_slices"].split()[0]) == found.scores.argmax()
        own = [cells for cells in slices if cells["scan"] == scan.id]
        assert [(int(cells["slice"]), cells["source"]) for cells in own] == [
            *enumerate(scan.sources)
        ]
        assert np.array_equal(np.float32([cells["score"] for cells in own]), found.scores)


def test_no_pixels_are_cached(studies, out, tmp_path, monkeypatch):
    monkeypatch.setenv("BAGWISE_CACHE", str(tmp_path / "cache"))
    predict(brightness_model(), studies, out)
    assert not list((tmp_path / "cache").rglob("*.npy"))


def test_a_damaged_scan_is_refused_and_is_tried_again_once_mended(export, out):
    broken = export / "study-001" / "003.dcm"
    whole = broken.read_bytes()
    broken.write_bytes(whole[:-2000])
    done = predict(brightness_model(), export, out)
    rows = rows_of(out / "predictions.csv")
    assert [row["status"] for row in rows] == ["ok", "refused", "ok", "ok"]
    assert rows[1]["probability"] == rows[1]["prediction"] == ""
    assert "003.dcm" in done.run.refused["study-001"]
    assert "study-001" not in {row["scan"] for row in rows_of(out / "slices.csv")}
    broken.write_bytes(whole)
    again = predict(brightness_model(), export, out)
    assert (again.resumed, again.run.refused) == (3, {})


@pytest.mark.parametrize(("offset", "expected"), [(-20, "indeterminate"), (20, "bleed")])
def test_a_scan_with_a_hole_is_never_negative(export, out, offset, expected):
    (export / "study-000" / "004.dcm").unlink()
    predict(brightness_model(offset=offset), export, out)
    row = rows_of(out / "predictions.csv")[0]
    assert row["prediction"] == expected
    assert "missing" in row["note"]


def test_statuses_and_notes_are_those_of_check(export, out, tmp_path):
    (export / "study-000" / "004.dcm").unlink()
    shutil.copy(export / "study-001" / "002.dcm", export / "study-001" / "copy.dcm")
    (export / "study-002" / "003.dcm").write_bytes(
        (export / "study-002" / "003.dcm").read_bytes()[:-2000]
    )
    predict(brightness_model(), export, out)
    check(export, tmp_path / "checked")
    predicted, checked = (
        [(row["scan"], row["status"], row["note"]) for row in rows_of(path)]
        for path in (out / "predictions.csv", tmp_path / "checked" / "scans.csv")
    )
    assert predicted == checked
    assert all(note for *_, note in predicted[:3])


def test_other_data_or_another_model_replaces_the_results(export, out, tmp_path):
    predict(brightness_model(), export, out)
    (out / "pictures" / "mine.js").write_text("kept")
    shutil.rmtree(export / "study-003")
    other = brightness_model(offset=1.0)
    assert predict(other, export, out).resumed == 0
    predict(other, export, tmp_path / "fresh")
    assert tables_of(out) == tables_of(tmp_path / "fresh")
    fresh = {path.name for path in (tmp_path / "fresh" / "pictures").iterdir()}
    assert {path.name for path in (out / "pictures").iterdir()} == fresh | {"mine.js"}


def test_only_a_changed_scan_or_a_lost_picture_is_done_again(export, out, tmp_path):
    first = predict(brightness_model(), export, out)
    (out / first.run.scans["study-000"].view).unlink()
    shutil.rmtree(export / "study-002")
    heads.write_studies(export, 1, seed=9, size=64, slices=8, first=2)
    assert predict(brightness_model(), export, out).resumed == 2
    predict(brightness_model(), export, tmp_path / "fresh")
    assert tables_of(out) == tables_of(tmp_path / "fresh")


def test_results_inside_the_data_are_not_read_as_scans(export):
    first = predict(brightness_model(), export, export / "results", dicom=True)
    second = predict(brightness_model(), export, export / "results", dicom=True)
    assert list(second.run.scans) == list(first.run.scans)
    assert second.resumed == 4


def test_pictures_take_the_window_that_the_model_was_trained_on(tmp_path, out):
    (tmp_path / "scans" / "a").mkdir(parents=True)
    for number in range(3):
        picture = np.random.default_rng(number).integers(0, 256, (64, 64), dtype=np.uint8)
        Image.fromarray(picture).save(tmp_path / "scans" / "a" / f"{number}.png")
    knows = Slices(image_size=64, windows="40/120", image_window=(40, 120))
    done = predict(brightness_model(knows), tmp_path / "scans", out)
    assert (done.run.refused, "the window 40/120" in done.notes[0]) == ({}, True)
    told = Reading(image_window="40/120")
    assert not predict(brightness_model(knows), tmp_path / "scans", out, reading=told).notes
    (reason,) = predict(
        brightness_model(), tmp_path / "scans", tmp_path / "other"
    ).run.refused.values()
    assert "--image-window" in reason


def test_a_slide_has_a_row_a_tile(tmp_path, out):
    slides.write_slides(tmp_path / "slides", 1, seed=0)
    predict(brightness_model(Tiles(tile_size=64)), tmp_path / "slides", out)
    rows = rows_of(out / "slices.csv")
    assert len({(row["x"], row["y"]) for row in rows}) == len(rows) > 4
    best = max(rows, key=lambda row: float(row["score"]))
    assert rows_of(out / "predictions.csv")[0]["top_slices"].split()[0] == best["slice"]


def test_what_evaluate_needs_reads_back(studies, out):
    model = brightness_model()
    predict(model, studies, out)
    run, scan = read_results(out), read_scans(studies)[1]
    found = model.explain(scan)
    assert (run.model.label_encoder.positive, run.model.thresholds) == ("bleed", [0.5])
    assert run.scans[scan.id].identifiers == scan.identifiers
    assert len({result.patient for result in run.scans.values()}) == len(run.scans)
    assert np.array_equal(run.embeddings()[scan.id], found.embedding)
    assert run.top_picture(scan.id).slice == found.scores.argmax()
    assert run.describes([scan.id], [round(found.probability, 2)])
    assert not run.describes([scan.id], [found.probability + 0.1])
    assert read_results(studies) is None


def test_feature_bags_in_several_batches_match_the_model(tmp_path, out, monkeypatch):
    monkeypatch.setattr("bagwise.workflows.results.predictor.VALUES_PER_BATCH", 100)
    bags, y, _ = planted_bags(40)
    model = Centroid().fit(bags[:30], y[:30])
    names = ["=1+1", *(f"bag{number}" for number in range(1, 40))]
    done = predict(model, write_bags(tmp_path / "bags.csv", bags, names), out)
    rows = rows_of(out / "predictions.csv")
    assert [float(row["probability"]) for row in rows] == model.predict_proba(bags)[:, 1].tolist()
    assert rows[0]["scan"] == "'=1+1"
    assert len(rows_of(out / "slices.csv")) == sum(map(len, bags))
    assert any("Seen in training: 30 of 40" in note for note in done.notes)


def test_several_labels_have_a_column_each(tmp_path, out):
    bags, y, _ = planted_bags(40)
    model = Centroid().fit(bags, pd.DataFrame({"big": y, "also": y}))
    predict(model, write_bags(tmp_path / "bags.csv", bags), out)
    table = pd.read_csv(out / "predictions.csv")
    assert np.allclose(table[["probability_big", "probability_also"]], model.predict_proba(bags))
    assert set(table.prediction) == {"big + also", "negative"}


def test_an_input_is_never_overwritten(tmp_path):
    bags, y, _ = planted_bags(10)
    data = write_bags(tmp_path / "slices.csv", bags)
    before = data.read_bytes()
    with pytest.raises(BagwiseError, match="overwrite"):
        predict(Centroid().fit(bags, y), data, tmp_path)
    assert data.read_bytes() == before


def test_the_wrong_kind_of_data_leaves_earlier_results_alone(studies, out):
    predict(brightness_model(), studies, out)
    before = tables_of(out)
    with pytest.raises(BagwiseError, match="feature bags"):
        predict(Centroid().fit(*planted_bags(10)[:2]), studies, out)
    assert tables_of(out) == before


def test_two_runs_cannot_share_a_folder(studies, out):
    with open_journal(out), pytest.raises(BagwiseError, match="Another run"):
        predict(brightness_model(), studies, out)


def test_a_damaged_journal_is_named(studies, out):
    out.mkdir()
    (out / "journal.sqlite").write_text("no database " * 100)
    with pytest.raises(BagwiseError, match=r"journal\.sqlite is damaged"):
        predict(brightness_model(), studies, out)


def test_the_command_exits_with_3_after_a_refusal_and_never_draws(export, out, tmp_path):
    model = make_model(
        "att-gp", task="hemorrhage", encoder="paper", image_size=128, epochs=1, inducing_points=4
    )
    model.fit(read_scans(export), [0, 1, 0, 1]).save(tmp_path / "m.bagwise")
    (export / "study-001" / "003.dcm").write_bytes(
        (export / "study-001" / "003.dcm").read_bytes()[:-2000]
    )
    command = ["-X", "importtime", "-m", "bagwise", "predict", "m.bagwise", "export", "-o", "out"]
    done = subprocess.run([sys.executable, *command], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 3
    assert "4 scans" in done.stdout
    assert "Refused study-001" in done.stderr
    assert " matplotlib" not in done.stderr
    expected = model.predict_proba([read_scans(export)[0]])[0, 1]
    assert float(rows_of(out / "predictions.csv")[0]["probability"]) == pytest.approx(expected)
