"""Kills, full disks and dead workers, with real processes."""

import multiprocessing
import random
import time
from collections import Counter

import joblib
import pytest

from bagwise import BagwiseError
from bagwise.synthetic import heads
from bagwise.workflows.predict import predict
from tests.support.brightness import brightness_model
from tests.support.clusters import loopback_cluster
from tests.support.outputs import rows_of, tables_of

SCANS = 24


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    heads.write_studies(folder, SCANS, seed=2, size=64, slices=6)
    return folder


@pytest.fixture(scope="module")
def undisturbed(studies, tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    predict(brightness_model(), studies, folder)
    return tables_of(folder)


@pytest.fixture(scope="module")
def processes():
    """Starts processes from a server that has the imports behind it."""
    if "forkserver" not in multiprocessing.get_all_start_methods():
        pytest.skip("needs fork")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["bagwise.workflows.predict", "bagwise.io.dicom.scan"])
    return context


def saved(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.glob("pictures/*.js")}


def test_twenty_kills_lose_nothing_finished_and_corrupt_nothing(
    studies, undisturbed, processes, tmp_path
):
    log, chance, kills = tmp_path / "log", random.Random(0), 0
    model = brightness_model(log=str(log), pause=0.01)
    # Each scan that a core had in hand at a kill is scored again.
    in_hand = 2 * joblib.cpu_count()
    for attempt in range(2):
        out = tmp_path / f"out{attempt}"
        log.write_text("")
        for _ in range(10):
            scored = len(log.read_text().split())
            process = processes.Process(target=predict, args=(model, studies, out))
            process.start()
            # Kills come among the scans in the first folder, and among the tables in the second.
            goal = scored + 1 if attempt == 0 else SCANS
            while process.is_alive() and len(log.read_text().split()) < goal:
                time.sleep(0.002)
            time.sleep(chance.uniform(0, 0.03 if attempt == 0 else 0.15))
            kills += process.is_alive()
            process.kill()
            process.join()
            if (out / "predictions.csv").exists():
                assert tables_of(out) == undisturbed
            if (out / "report.html").exists():
                assert (out / "report.html").read_text().endswith("</html>")
        before = saved(out)
        done = predict(model, studies, out)
        assert tables_of(out) == undisturbed
        assert done.resumed == len(before.items() & saved(out).items()) >= len(before) - 1
        assert done.resumed > 0
        assert len(Counter(log.read_text().split())) == SCANS
        assert len(log.read_text().split()) <= SCANS + 10 * in_hand
        assert not list(out.rglob("*.partial"))
    assert kills >= 10


def test_a_finished_run_repeats_nothing(studies, tmp_path):
    model = brightness_model(log=str(tmp_path / "log"))
    predict(model, studies, tmp_path / "out")
    assert predict(model, studies, tmp_path / "out").resumed == SCANS
    assert len((tmp_path / "log").read_text().split()) == SCANS


@pytest.mark.parametrize("room", [2_000, 60_000, 300_000])
def test_a_full_disk_is_a_plain_error_and_the_run_goes_on_afterwards(
    studies, undisturbed, tmp_path, room
):
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
    try:
        with pytest.raises(BagwiseError, match=r"Cannot write .*space"):
            predict(brightness_model(), studies, tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert not (tmp_path / "report.html").exists()
    assert not (tmp_path / "predictions.csv").exists() or tables_of(tmp_path) == undisturbed
    assert not list(tmp_path.rglob("*.partial"))
    assert (predict(brightness_model(), studies, tmp_path).resumed > 0) == (room > 2_000)
    assert tables_of(tmp_path) == undisturbed


def test_a_cluster_gives_the_local_results_also_when_a_worker_dies(
    studies, undisturbed, tmp_path, monkeypatch
):
    fuse = tmp_path / "fuse"
    monkeypatch.chdir(studies.parent)
    with loopback_cluster(workers=2) as (address, workers):
        # The workers have another working folder, so a relative path must not reach them.
        predict(brightness_model(), studies.name, tmp_path / "calm", scheduler=address)
        fuse.touch()
        predict(brightness_model(fuse=str(fuse)), studies, tmp_path / "rough", scheduler=address)
        assert sorted(worker.poll() is None for worker in workers) == [False, True]
    assert tables_of(tmp_path / "calm") == tables_of(tmp_path / "rough") == undisturbed
    assert len(saved(tmp_path / "rough")) == len(rows_of(tmp_path / "rough" / "predictions.csv"))
