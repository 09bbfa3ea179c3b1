"""Kills, full disks and dead workers, with real processes."""

import multiprocessing
import random
import shutil
import signal
import tempfile
import time
from pathlib import Path

import pytest

from bagwise import BagwiseError
from bagwise.synthetic import heads
from bagwise.workflows.predict import predict
from bagwise.workflows.results.journal import open_journal
from tests.support.brightness import brightness_model
from tests.support.clusters import loopback_cluster
from tests.support.outputs import tables_of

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
    context.set_forkserver_preload(["bagwise.workflows.predict", "bagwise.io.discovery.scans"])
    return context


def finished(folder):
    """The journal's keys, read from a copy, so that the next run finds what the kill left."""
    with tempfile.TemporaryDirectory() as copy:
        for path in folder.glob("journal.sqlite*"):
            shutil.copy(path, copy)
        with open_journal(Path(copy)) as journal:
            return {path.stem for path in folder.glob("pictures/*.js") if journal.result(path.stem)}


def test_twenty_kills_lose_nothing_finished_and_corrupt_nothing(
    studies, undisturbed, processes, tmp_path
):
    log, chance = tmp_path / "log", random.Random(0)
    model = brightness_model(log=str(log), pause=0.01)

    def run(out, seconds=None):
        """Whether the run had to be killed after so many seconds."""
        before = finished(out)
        log.write_text("")
        process = processes.Process(target=predict, args=(model, studies, out))
        process.start()
        process.join(seconds)
        process.kill()
        process.join()
        assert process.exitcode in (0, -signal.SIGKILL)
        assert finished(out) >= before
        assert len(finished(out)) >= len(list(out.glob("pictures/*.js"))) - 1
        assert len(log.read_text().split()) <= SCANS - len(before)
        if process.exitcode == 0 or (out / "predictions.csv").exists():
            assert tables_of(out) == undisturbed
        if process.exitcode == 0 or (out / "report.html").exists():
            assert (out / "report.html").read_text().endswith("</html>")
        assert process.exitcode or not list(out.rglob("*.partial"))
        return process.exitcode != 0

    run(tmp_path / "warm-up")
    began = time.monotonic()
    run(tmp_path / "timed")
    whole_run, kills, folder = time.monotonic() - began, 0, 0
    while kills < 20:
        if run(tmp_path / str(folder), chance.uniform(0, whole_run)):
            kills += 1
        else:
            folder += 1
    run(tmp_path / str(folder))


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
    assert len(finished(tmp_path / "rough")) == SCANS
