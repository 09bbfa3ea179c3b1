"""No command replaces or removes a file that is not its own."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from bagwise import BagwiseError, load_model, make_model
from bagwise.io.features import write_bags
from bagwise.io.link_table import LINK_TABLE
from bagwise.synthetic import heads
from bagwise.workflows.destination import Destination
from bagwise.workflows.destination.manifest import MANIFEST
from bagwise.workflows.evaluate import evaluate
from bagwise.workflows.options import Reading
from bagwise.workflows.predict import predict
from benchmarks.feature_sets import planted_bags
from tests.support.brightness import brightness_model
from tests.support.outputs import tables_of

RELEASED = Path(__file__).parents[1] / "released" / "0.2.0"
COMMANDS = {
    "check": "check bags.csv -o out",
    "train": "train bags.csv --model top-logistic -o out/model",
    "predict": "predict model bags.csv -o out",
    "evaluate": "evaluate table.csv --labels sheet.csv -o out",
    "compare": "compare bags.csv --model top-logistic --folds 2 -o out",
    "embed": "embed network bags.csv -o out/features.csv",
    "export": "export network -o out/model.onnx",
}


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    bags, y = planted_bags(24)
    ids = [f"bag{number}" for number in range(24)]
    columns = {"label": list(map(str, y)), "patient": [f"of-{name}" for name in ids]}
    write_bags(folder / "bags.csv", ids, bags, columns=columns)
    rows = "".join(f"{name},{label}\n" for name, label in zip(ids, y, strict=True))
    (folder / "sheet.csv").write_text("scan,label\n" + rows)
    (folder / "table.csv").write_text("scan,probability\n" + rows)
    make_model("top-logistic").fit(bags, y).save(folder / "model")
    make_model("max", epochs=1).fit(bags, y).save(folder / "network")
    heads.write_sheets(folder, heads.write_studies(folder / "export", 4, seed=1, size=64, slices=6))
    return folder


@pytest.fixture
def out(inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(inputs, tmp_path / "here"))
    return Path("out")


@pytest.mark.parametrize("command", COMMANDS)
def test_each_output_is_replaced_until_someone_changes_it(command, cli, out, monkeypatch):
    arguments = COMMANDS[command].split()
    assert cli(*arguments)[0] == cli(*arguments)[0] == 0
    monkeypatch.setattr(Destination, "staged", lambda *_, **__: pytest.fail("refused too late"))
    outputs = {
        path: content
        for path, content in contents(out).items()
        if path.name not in (MANIFEST, "journal.sqlite") and path.parent.name != "runs"
    }
    assert outputs
    for path, content in outputs.items():
        path.write_bytes(content + b"my note")
        before = contents(out)
        status, _, error = cli(*arguments)
        assert (status, str(path) in error, contents(out) == before) == (2, True, True)
        path.write_bytes(content)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *[("check", "scans.csv"), ("check", "report.html"), ("train", "model")],
        *[("train", "model.html"), ("predict", "instances.csv"), ("predict", "journal.sqlite")],
        *[("predict", "run.json"), ("predict", "pictures"), ("evaluate", "metrics.json")],
        *[("compare", "runs.csv"), ("embed", "features.csv"), ("export", "model.onnx")],
    ],
)
def test_a_strangers_file_is_left_alone(command, name, cli, out):
    out.mkdir()
    (out / name).write_text("<title>Predictions</title>, my own")
    before = contents(out)
    status, _, error = cli(*COMMANDS[command].split())
    assert (status, name in error, contents(out)) == (2, True, before)


def test_another_programs_database_is_no_journal(cli, out):
    out.mkdir()
    with closing(sqlite3.connect(out / "journal.sqlite")) as database:
        database.execute("CREATE TABLE scans (name, read_by)")
    before = contents(out)
    assert (cli(*COMMANDS["predict"].split())[0], contents(out)) == (2, before)


def test_a_file_that_appears_during_the_work_is_left_alone(tmp_path):
    destination = Destination(tmp_path, "check", ["a", "b"])
    (tmp_path / "b").write_text("mine")
    with pytest.raises(BagwiseError, match="not written by"), destination.staged() as stage:  # noqa: PT012
        (stage / "a").write_text("ours")
        (stage / "b").write_text("ours")
    assert contents(tmp_path) == {tmp_path / "b": b"mine"}


def test_a_model_replaces_only_a_model(cli, out):
    model = load_model("model")
    with pytest.raises(BagwiseError, match="not a bagwise model"):
        model.save("sheet.csv")
    for old in ("a", "b"):
        shutil.copy(RELEASED / "features-max.bagwise", old)
    model.save("a")
    assert cli("train", "bags.csv", "--model", "top-logistic", "-o", "b")[0] == 0
    assert load_model("a").name == load_model("b").name == "top-logistic"
    predict(model, "bags.csv", out)
    assert "result of `bagwise predict`" in cli("train", "bags.csv", "-o", out / "slices.csv")[2]


def test_a_run_that_scores_nothing_leaves_the_finished_run(out):
    predict(brightness_model(), "export", out)
    before = contents(out)
    with pytest.raises(BagwiseError, match=r"(?s)stay as they were.*--series"):
        predict(brightness_model(), "export", out, reading=Reading(series="slip"))
    assert contents(out) == before


def test_new_predictions_remove_our_old_metrics_and_pictures_and_nothing_else(out):
    predict(brightness_model(), "export", out)
    fresh = {path.name for path in out.iterdir()}
    evaluate(out / "predictions.csv", labels="labels.csv", output=out)
    changed, *pictures = out.glob("pictures/*")
    for mine in (changed, out / "pictures/mine.js", out / "metrics.xlsx"):
        mine.write_text("mine")
    predict(brightness_model(offset=1), "export", out)
    assert {path.name for path in out.iterdir()} == {*fresh, "metrics.xlsx"}
    assert not any(path.exists() for path in pictures)
    assert changed.read_text() == (out / "pictures/mine.js").read_text() == "mine"

    evaluate(out / "predictions.csv", labels="labels.csv", output=out)
    (out / "metrics.md").write_text("My table")
    with pytest.raises(BagwiseError, match=r"metrics\.md has changed"):
        predict(brightness_model(), "export", out)


def test_check_keeps_what_evaluate_needs_of_a_run_in_its_folder(cli, out):
    predict(brightness_model(), "export", out)
    cli("check", "bags.csv", "-o", out)
    assert all(name in (out / LINK_TABLE).read_text() for name in ("study-003", "of-bag3"))


def test_a_folder_without_a_manifest_is_known_by_its_content(out):
    shutil.copytree(RELEASED / "results", out, copy_function=shutil.copy)
    edits = {
        "predictions.csv": lambda text: text.replace(b",0,17", b",1,17"),
        "slices.csv": lambda text: text.replace(b"\r\n", b",read\r\n"),
        "report.html": lambda text: text + b"<p>Seen</p>",
    }
    for name, edit in edits.items():
        content = (out / name).read_bytes()
        (out / name).write_bytes(edit(content))
        with pytest.raises(BagwiseError, match=f"{name} was not written by bagwise, or has"):
            predict(brightness_model(), "export", out)
        (out / name).write_bytes(content)
    written = (out / "slices.csv").stat().st_mtime
    os.utime(out / "slices.csv", (written, written + 3600))
    with pytest.raises(BagwiseError, match=r"slices\.csv"):
        predict(brightness_model(), "export", out)
    os.utime(out / "slices.csv", (written, written))
    predict(brightness_model(), "export", out)
    assert len({path.stem for path in out.glob("pictures/*")}) == 4
    assert not any(b"ab915998b24057e8" in content for content in contents(out).values())


@pytest.mark.parametrize("command", ["check", "train", "evaluate", "compare"])
def test_what_the_release_wrote_with_these_commands_is_replaced(command, cli, out):
    shutil.copytree(RELEASED / "outputs" / command, out, copy_function=shutil.copy)
    assert cli(*COMMANDS[command].split())[0] == 0
    assert not any(b"by bagwise 0.2.0" in content for content in contents(out).values())


def test_the_manifest_stays_short_and_survives_a_torn_line(tmp_path, monkeypatch):
    monkeypatch.setattr("bagwise.workflows.destination.manifest._SPARE_LINES", 3)
    for number in range(12):
        with Destination(tmp_path, "check", ["a"]).staged() as stage:
            (stage / "a").write_text(str(number))
        with (tmp_path / MANIFEST).open("a") as manifest:
            manifest.write('\n["che')
    assert (tmp_path / "a").read_text() == "11"
    assert (tmp_path / MANIFEST).read_text().count('"a"') <= 5


def test_results_reach_the_disk_before_they_get_their_names(out, monkeypatch):
    synced, sync = set(), os.fsync
    monkeypatch.setattr(os, "fsync", lambda file: synced.add(os.fstat(file).st_ino) or sync(file))
    predict(brightness_model(), "export", out)
    unsynced = [path.name for path in contents(out) if path.stat().st_ino not in synced]
    assert unsynced == ["journal.sqlite"], "SQLite syncs its own file"


@pytest.mark.parametrize(
    "damage",
    [
        "answer = '{\"id\": '",
        "answer = CAST(x'ff00' AS TEXT)",
        "scores = NULL",
        "scores = replace(scores, 'A', 'B')",
        "embedding = x'00'",
        "key = NULL",
    ],
)
def test_a_bad_journal_row_costs_one_scan(out, damage):
    predict(brightness_model(), "export", out)
    before = tables_of(out)
    with closing(sqlite3.connect(out / "journal.sqlite")) as database, database:
        database.execute(f"UPDATE scans SET {damage} WHERE rowid = 2")
    assert predict(brightness_model(), "export", out).resumed == 3
    assert tables_of(out) == before
    assert predict(brightness_model(), "export", out).resumed == 4


def test_a_console_that_lacks_a_character_shows_its_code(tmp_path):
    write_bags(tmp_path / "bags.csv", ["a", "b"], [np.ones((1, 2)), np.zeros((1, 2))])
    done = subprocess.run(
        [sys.executable, "-m", "bagwise", "check", tmp_path / "bags.csv", "-o", tmp_path / "头部"],
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        capture_output=True,
    )
    assert (done.returncode, done.stderr.strip()) == (0, b"")
    assert rb"\u5934\u90e8" in done.stdout
