import json
import shutil
import stat

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bagwise import BagwiseError, read_scans
from bagwise.io.link_table import LINK_TABLE
from bagwise.io.tables.writing import unguard, write_csv
from bagwise.synthetic import heads
from bagwise.workflows.evaluate import evaluate
from bagwise.workflows.predict import predict
from bagwise.workflows.results import growing
from bagwise.workflows.results.folder import read_results
from bagwise.workflows.results.growing import growing_results
from bagwise.workflows.results.predictor import Predictor
from tests.support.brightness import brightness_model
from tests.support.outputs import rows_of, tables_of


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """Four studies, of which the third is damaged, and what `predict` makes of them."""
    folder = tmp_path_factory.mktemp("cohort")
    heads.write_sheets(folder, heads.write_studies(folder / "export", 4, seed=1, size=64, slices=6))
    broken = folder / "export/study-002/003.dcm"
    broken.write_bytes(broken.read_bytes()[:-2000])
    predict(brightness_model(), folder / "export", folder / "predicted")
    return folder


def add(folder, scans, **options):
    predictor = Predictor(brightness_model(), **options)
    with growing_results(folder, predictor, "listen") as results:
        for scan in scans:
            if results.key_of(scan.id) != predictor.key(scan):
                results.add(*predictor.score(scan))
        results.write_report()


def test_scans_added_across_restarts_give_the_results_of_predict(cohort, tmp_path):
    scans = read_scans(cohort / "export")
    add(tmp_path, [])
    assert (read_results(tmp_path).scans, rows_of(tmp_path / "predictions.csv")) == ({}, [])
    add(tmp_path, scans[:2])
    add(tmp_path, scans)
    assert tables_of(tmp_path) == tables_of(cohort / "predicted")
    assert read_results(tmp_path).scans == read_results(cohort / "predicted").scans
    assert stat.S_IMODE((tmp_path / LINK_TABLE).stat().st_mode) == 0o600
    assert scans[0].identifiers.patient_id not in (tmp_path / "history.jsonl").read_text()
    assert 'data-view="pictures/' in (tmp_path / "report.html").read_text()
    live, whole = (
        evaluate(folder / "predictions.csv", labels=cohort / "labels.csv", output=tmp_path / name)
        for name, folder in {"a": tmp_path, "b": cohort / "predicted"}.items()
    )
    assert (live.metrics["auc"], live.decision) == (whole.metrics["auc"], whole.decision)


def test_a_new_scan_rewrites_no_file(cohort, tmp_path):
    scans, predictor = read_scans(cohort / "export"), Predictor(brightness_model())
    with growing_results(tmp_path, predictor, "listen") as results:
        results.add(*predictor.score(scans[0]))
        files = [path for path in tmp_path.iterdir() if path.is_file()]
        before = {path: (path.stat().st_ino, path.read_bytes()) for path in files}
        results.add(*predictor.score(scans[1]))
        for path, (inode, content) in before.items():
            assert (path.stat().st_ino, path.read_bytes()[: len(content)]) == (inode, content)


def test_a_changed_scan_replaces_its_rows_and_stays_in_the_history(cohort, tmp_path):
    export, live = shutil.copytree(cohort / "export", tmp_path / "export"), tmp_path / "live"
    late = (export / "study-003/005.dcm").rename(tmp_path / "late.dcm")
    add(live, read_scans(export), pictures=False)
    first = read_results(live).scans["study-003"]
    late.rename(export / "study-003/005.dcm")
    add(live, read_scans(export), pictures=False)
    assert tables_of(live) == tables_of(cohort / "predicted")
    history = [json.loads(line) for line in (live / "history.jsonl").read_text().splitlines()]
    assert [line["replaces"] for line in history] == [None] * 4 + [first.key]
    assert (first.slices, read_results(live).scans["study-003"].slices) == (5, 6)


@pytest.mark.parametrize("step", ["add_to_link_table", "append_csv", "append_lines"])
def test_a_scan_that_was_interrupted_is_listed_once(cohort, tmp_path, monkeypatch, step):
    def killed(*_):
        raise KeyboardInterrupt

    scans = read_scans(cohort / "export")
    add(tmp_path, scans[:1])
    with monkeypatch.context() as patch:
        patch.setattr(growing, step, killed)
        with pytest.raises(KeyboardInterrupt):
            add(tmp_path, scans)
    with (tmp_path / "history.jsonl").open("a") as history:
        history.write('{"scan": {"id": "stu')
    assert list(read_results(tmp_path).scans) == ["study-000"]
    add(tmp_path, scans)
    assert tables_of(tmp_path) == tables_of(cohort / "predicted")
    assert len(read_results(tmp_path).scans) == 4


def test_a_note_can_be_changed(cohort, tmp_path):
    add(tmp_path, read_scans(cohort / "export"))
    with growing_results(tmp_path, Predictor(brightness_model()), "listen") as results:
        results.annotate("study-001", "=late")
    rows = {row["scan"]: row for row in rows_of(tmp_path / "predictions.csv")}
    expected = {row["scan"]: row for row in rows_of(cohort / "predicted/predictions.csv")}
    expected["study-001"]["note"] = "'=late"
    assert (rows, read_results(tmp_path).scans["study-001"].note) == (expected, "=late")


def test_results_are_never_mixed_or_replaced(cohort, tmp_path):
    add(tmp_path, read_scans(cohort / "export")[:1])
    before, other = tables_of(tmp_path), Predictor(brightness_model(offset=1.0))
    with pytest.raises(BagwiseError, match="another model"):
        growing_results(tmp_path, other, "listen").__enter__()
    with pytest.raises(BagwiseError, match="will not be overwritten"):
        predict(brightness_model(), cohort / "export", tmp_path)
    with pytest.raises(BagwiseError, match="result of `bagwise predict`"):
        add(cohort / "predicted", [])
    assert tables_of(tmp_path) == before


@given(st.lists(st.text('a=",\n', min_size=1, max_size=3), min_size=1, max_size=6))
def test_only_the_rows_of_the_replaced_scan_go(tmp_path_factory, ids):
    path = tmp_path_factory.mktemp("rows") / "table.csv"
    rows = [[id_, f'"\n{ids[0]},'] for id_ in ids]
    write_csv(path, ["scan", "note"], rows)
    growing._replace_rows(path, ids[0], [[ids[0], "new"]])
    expected = [*(row for row in rows if row[0] != ids[0]), [ids[0], "new"]]
    assert [list(map(unguard, row.values())) for row in rows_of(path)] == expected
