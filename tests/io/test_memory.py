import csv
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from bagwise import RefusedScanError
from bagwise.data.cache import cache_scans
from bagwise.io import memory
from bagwise.tasks.ct import Slices
from tests.support.dicom import only_scan, phantom, write_series
from tests.support.memory import MemoryScan, head_scans

PETABYTE = 2**50


@pytest.mark.parametrize(
    "too_much",
    [
        lambda: np.empty(PETABYTE, np.uint8),
        lambda: torch.empty(PETABYTE),
        lambda: cv2.resize(np.zeros((2, 2), np.uint8), (2**25, 2**25)),
    ],
)
def test_each_library_s_lack_of_memory_is_a_refusal(too_much):
    with pytest.raises(RefusedScanError, match="does not fit"), memory.within_memory():
        too_much()


def test_other_errors_stay_errors():
    with pytest.raises(RuntimeError, match="a bug"), memory.within_memory():
        raise RuntimeError("a bug")


def test_free_memory_is_the_least_of_the_machine_s_and_the_job_s(tmp_path):
    files = {
        "proc/meminfo": "MemAvailable:  900 kB\nSwapFree:  100 kB\n",
        "proc/self/status": "RssAnon:\t 50 kB\n",
        "proc/self/cgroup": "0::/job/step\n",
        "sys/fs/cgroup/job/step/memory.max": "max\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory.free_bytes(tmp_path) == 1000 * 1024
    (tmp_path / "sys/fs/cgroup/job/memory.max").write_text(f"{400 * 1024}\n")
    assert memory.free_bytes(tmp_path) == 350 * 1024


def test_training_goes_on_without_the_scan(monkeypatch):
    scans, decode = head_scans([0, 1])[0], MemoryScan._decode
    monkeypatch.setattr(
        MemoryScan, "_decode", lambda scan: decode(scan) if scan is scans[1] else bytes(PETABYTE)
    )
    large, small = cache_scans(scans, Slices(image_size=17))
    assert ("does not fit" in str(large), len(small.load())) == (True, 6)


@pytest.mark.parametrize(
    ("command", "table"), [(["check"], "scans.csv"), (["predict", "starter"], "predictions.csv")]
)
def test_a_command_goes_on_without_the_scan(tmp_path, monkeypatch, cli, command, table):
    write_series(tmp_path / "data/large", phantom(12), key="large")
    write_series(tmp_path / "data/small", phantom(4), key="small")
    monkeypatch.setattr(memory, "_SMALLEST_CHECKED_BYTES", 0)
    monkeypatch.setattr(memory, "free_bytes", lambda: phantom(8).nbytes)
    assert len(only_scan(tmp_path / "data/small").pixels()) == 4
    assert cli(*command, tmp_path / "data", "-o", tmp_path / "out")[0] == 3
    large, small = csv.DictReader(Path(tmp_path, "out", table).read_text("utf-8-sig").splitlines())
    assert (large["status"], large["note"][:15]) == ("refused", "It does not fit")
    assert "does not fit" not in small["note"]
