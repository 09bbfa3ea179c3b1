import os
import shutil
import socket
import subprocess
import threading
from contextlib import contextmanager

import pytest
from pydicom import dcmread

from bagwise.workflows.listening.state import State
from bagwise.workflows.results.folder import read_results
from tests.support.listener import listening
from tests.support.network import (
    Pacs,
    predecessors_of,
    probability_in,
    rejected_by,
    rejections_in,
    wait_for,
)


def uids_of(objects):
    return [dataset.SOPInstanceUID for dataset in objects]


def test_a_new_result_replaces_the_old_one_in_the_pacs(tmp_path, bleed, pacs):
    with pacs.running(), listening(tmp_path, send=pacs.address) as listener:
        for count, part in enumerate((bleed[:2], bleed[2:6], bleed[6:])):
            listener.send(part)
            wait_for(lambda count=count: len(pacs.objects) == 3 + 4 * count)
        assert set(listener.send(pacs.objects)) == {0}
        listener.logged("Ignored 11 objects")
        assert len(listener.spooled()) == 8
        (row,) = listener.rows()
    first, second, third = pacs.objects[:3], pacs.objects[3:7], pacs.objects[7:]
    assert {dataset.StudyInstanceUID for dataset in pacs.objects} == {bleed[0].StudyInstanceUID}
    assert pacs.current_reports() == [third[2]]
    assert probability_in(third[2]) == pytest.approx(float(row["probability"]), abs=1e-6)
    for old, new in ((first, second), (second, third)):
        assert predecessors_of(new[2]) == [old[2].SOPInstanceUID]
        assert sorted(rejected_by(*rejections_in(new))) == sorted(uids_of(old[:3]))
        assert all("replac" in dataset.SeriesDescription for dataset in new[:3])
    assert not any("replac" in dataset.SeriesDescription for dataset in first)
    if shutil.which("dciodvfy"):
        for name in read_results(tmp_path).scans[row["scan"]].files:
            check = subprocess.run(["dciodvfy", tmp_path / name], capture_output=True, text=True)
            assert [line for line in check.stderr.splitlines() if line.startswith("Error")] == []


def test_a_result_is_withdrawn_if_late_images_make_the_study_unusable(tmp_path, normal, pacs):
    normal[-1].PixelData = normal[-1].PixelData[:100]
    with pacs.running(), listening(tmp_path, send=pacs.address) as listener:
        listener.send(normal[:-1])
        listener.logged("sent 3 objects")
        listener.send(normal[-1:])
        listener.logged("sent 1 object of result 2")
    assert [row["status"] for row in listener.rows()] == ["refused"]
    assert sorted(rejected_by(pacs.objects[3])) == sorted(uids_of(pacs.objects[:3]))


def test_results_wait_through_an_outage_and_restarts(tmp_path, bleed, pacs):
    with listening(tmp_path, send=pacs.address) as listener:
        listener.send(bleed[:2])
        listener.logged("Cannot send")
        listener.send(bleed[2:])
        (row,) = listener.settled(2)
    with pacs.running():
        with listening(tmp_path) as listener:
            listener.logged("3 objects to send")
        assert pacs.offers == []
        with listening(tmp_path, send=pacs.address) as listener:
            listener.logged("sent 3 objects of result 2")
    # The first result never left, so the PACS hears nothing of it.
    files = read_results(tmp_path).scans[row["scan"]].files
    assert pacs.offers == [dcmread(tmp_path / name).SOPInstanceUID for name in files]
    assert predecessors_of(*pacs.current_reports()) == []


def test_a_repeat_has_the_same_uid_and_a_refusal_blocks_nothing(tmp_path, studies, pacs):
    pacs.answer = lambda dataset: 0xA700 if dataset.Modality == "KO" else 0
    with pacs.running(), listening(tmp_path, send=pacs.address) as listener:
        listener.send([*studies[0], *studies[1]])
        wait_for(lambda: len(pacs.objects) == 4)
        listener.logged("status A700")
        pacs.answer = lambda dataset: 0
        wait_for(lambda: len(pacs.objects) == 6)
    assert len(pacs.offers) > len(set(pacs.offers)) == len(set(uids_of(pacs.objects))) == 6


def test_without_send_nothing_leaves(tmp_path, normal, monkeypatch, pacs):
    connect, ports = socket.socket.connect, set()
    monkeypatch.setattr(socket.socket, "connect", lambda s, to: (ports.add(to[1]), connect(s, to)))
    with listening(tmp_path, dicom=True) as first:
        first.send(normal)
        first.settled(1)
    with listening(tmp_path, send=pacs.address) as listener:
        listener.logged("0 objects to send")
    assert ports == {first.port}


def test_a_kill_between_any_two_steps_leaves_one_current_result(tmp_path, bleed, pacs, monkeypatch):
    """The folder is copied around each write that the last image causes, as a kill leaves it."""
    live, copies, seen, lock = tmp_path / "live", [], set(), threading.Lock()
    fsync, transaction = os.fsync, State.transaction

    def snapshot():
        with lock:
            files = [path for path in live.rglob("*") if path.is_file()]
            counted = [p for p in files if p.suffix not in (".partial", ".log", ".sqlite-shm")]
            if (sizes := frozenset((p, p.stat().st_size) for p in counted)) not in seen:
                seen.add(sizes)
                copies.append(shutil.copytree(live, tmp_path / str(len(copies))))

    @contextmanager
    def watched(self):
        with transaction(self) as database:
            changes = database.total_changes
            yield database
        if database.total_changes > changes:
            snapshot()

    monkeypatch.setattr("bagwise.workflows.listening.status.Status._refresh", lambda self: None)
    with listening(live, send=pacs.address) as listener:
        with pacs.running():
            listener.send(bleed[:-1])
            listener.logged("sent 3 objects")
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", lambda descriptor: (fsync(descriptor), snapshot()))
            patch.setattr(State, "transaction", watched)
            listener.send(bleed[-1:])
            (expected,) = listener.settled(2)
    assert len(copies) > 10

    after = Pacs()
    with after.running():
        for folder in copies:
            after.objects = list(pacs.objects)
            with listening(folder, send=after.address, quiet_seconds=0.05) as listener:
                if len(listener.spooled()) < 8:  # Then the image had not been acknowledged.
                    listener.send(bleed[-1:])
                wait_for(lambda: len(rejections_in(after.objects)) and len(after.objects) >= 7)
            (row,), (report,) = listener.rows(), after.current_reports()
            assert row["probability"] == expected["probability"]
            assert len((folder / "slices.csv").read_text().splitlines()) == 1 + 8
            current = read_results(folder).scans[row["scan"]]
            assert dcmread(folder / current.files[2]).SOPInstanceUID == report.SOPInstanceUID
            assert len(list((folder / "dicom").iterdir())) == len(after.objects) == 7
