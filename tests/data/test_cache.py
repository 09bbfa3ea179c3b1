import os
import stat

import numpy as np
import pytest

from bagwise import BagwiseError
from bagwise.data.cache import cache_scans
from bagwise.tasks.ct import Slices
from bagwise.utils import hashing
from bagwise.utils.files import cache_folder
from tests.support.memory import scan_of

TASK = Slices(image_size=100, windows="40/80")
BYTES = 100 * 100


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("BAGWISE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "instances"


def scans(*levels):
    return [scan_of(np.full((1, 8, 8), level, np.int16), id=f"Phantom-{level}") for level in levels]


def test_a_scan_is_cut_once_into_a_private_folder_that_names_nobody(folder):
    (scan,) = scans(20)
    first, second = (cache_scans([scan], TASK)[0] for _ in range(2))
    assert (second.load() == 64).all()
    assert (len(scan.reads), second.digest, second.shape) == (1, first.digest, (1, 1, 100, 100))
    assert second.path.parent == folder
    assert all(b"Phantom" not in p.name.encode() + p.read_bytes() for p in folder.iterdir())
    if os.name == "posix":
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700


def test_other_pixels_settings_or_versions_are_cut_anew(monkeypatch):
    (scan,) = scans(20)
    cache_scans([scan], TASK)
    edited = scan_of(np.full((1, 8, 8), 80, np.int16), id=scan.id)
    assert (cache_scans([edited], TASK)[0].load() == 255).all()
    assert (cache_scans([scan], Slices(image_size=100, windows="0/40"))[0].load() == 255).all()
    monkeypatch.setattr(hashing, "__version__", "99")
    cache_scans([scan], TASK)
    assert len(scan.reads) == 3


def test_the_cap_drops_the_least_recently_used_and_never_changes_a_result(folder, monkeypatch):
    monkeypatch.setenv("BAGWISE_CACHE_GB", str(3.5 * BYTES / 1e9))
    old = cache_scans(scans(10, 20, 30), TASK)
    for age, entry in enumerate(old):
        os.utime(entry.path, (age, age))
    cache_scans(scans(10), TASK)
    cache_scans(scans(40), TASK)
    assert [entry.path.exists() for entry in old] == [True, False, True]
    many = cache_scans(scans(0, 16, 32, 48, 64), TASK)
    assert len(list(folder.glob("*.npy"))) == len(list(folder.glob("*.json"))) == 3
    assert [entry.load().max() for entry in many] == [0, 51, 102, 153, 204]


@pytest.mark.parametrize("suffix", [".npy", ".json"])
@pytest.mark.parametrize("kept", [0, 10, 200])
def test_a_damaged_entry_is_cut_again(suffix, kept):
    path = cache_scans(scans(20), TASK)[0].path.with_suffix(suffix)
    path.write_bytes(path.read_bytes()[:-1][:kept])
    assert (cache_scans(scans(20), TASK)[0].load() == 64).all()


@pytest.mark.parametrize("room", ["20", "0"])
@pytest.mark.parametrize(
    ("suffix", "spoil"),
    [
        (".npy", lambda content: bytes(len(content))),
        (".npy", lambda content: content[:128].ljust(len(content), b"\0")),
        (".npy", lambda content: content[:-1] + b"A"),
        (".npy", lambda content: content.replace(b"u1", b"i1")),
        (".json", lambda content: content.replace(b"100", b"101")),
        (".json", lambda content: b"null"),
    ],
)
def test_an_entry_with_changed_bytes_heals(monkeypatch, suffix, spoil, room):
    (scan,) = scans(60)
    path = cache_scans([scan], TASK)[0].path.with_suffix(suffix)
    path.write_bytes(spoil(path.read_bytes()))
    monkeypatch.setenv("BAGWISE_CACHE_GB", room)
    (bag,) = cache_scans([scan], TASK)
    assert (bag.shape, np.unique(bag.load()).tolist()) == ((1, 1, 100, 100), [191])
    if room != "0":
        cache_scans([scan], TASK)[0].load()
        assert len(scan.reads) == 2


def test_what_a_killed_writer_left_goes_but_a_live_writers_file_stays():
    left, live = (cache_folder("instances") / f".a.npy.0123abc{n}.partial" for n in (0, 1))
    left.touch()
    live.touch()
    os.utime(left, (0, 0))
    cache_scans(scans(20), TASK)
    assert (left.exists(), live.exists()) == (False, True)


def test_a_refused_scan_gives_its_reason_and_the_others_go_on():
    pixels = np.zeros((1, 8, 8), np.int16)
    given = [scan_of(pixels, refusal="torn"), scan_of(pixels, in_hu=False), scan_of(pixels)]
    torn, picture, good = cache_scans(given, TASK)
    assert (str(torn), good.load().max()) == ("torn", 0)
    assert "not Hounsfield units" in str(picture)


def test_bad_cache_settings_are_named(tmp_path, monkeypatch):
    monkeypatch.setenv("BAGWISE_CACHE_GB", "20GB")
    with pytest.raises(BagwiseError, match="BAGWISE_CACHE_GB is '20GB'"):
        cache_scans(scans(20), TASK)
    (tmp_path / "file").touch()
    monkeypatch.setenv("BAGWISE_CACHE", str(tmp_path / "file"))
    with pytest.raises(BagwiseError, match="Set BAGWISE_CACHE"):
        cache_scans(scans(20), TASK)
