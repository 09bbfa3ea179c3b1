import gzip
import shutil
import zipfile

import pytest

from bagwise import BagwiseError, read_scans
from tests.support.dicom import phantom, write_series


@pytest.fixture
def data(tmp_path):
    write_series(tmp_path / "data/a", phantom(2))
    write_series(tmp_path / "b", phantom(2), key="b")
    return tmp_path / "data"


def refusals(path):
    return {scan.id: scan.refusal for scan in read_scans(path)}


@pytest.mark.parametrize("form", ["tar", "gztar", "bztar", "xztar"])
def test_a_tar_is_refused_by_name(data, form):
    path = shutil.make_archive(data / "b", form, data.parent / "b")
    reason = (
        "It is an archive (tar), which is not read. Unpack it first, for example with `tar -xf`."
    )
    assert refusals(data) == {"a": None, "b": reason}
    assert refusals(path) == {"b": reason}


@pytest.mark.parametrize(
    ("name", "start", "kind"),
    [
        ("b.7z", b"", "(7z)"),
        ("b", b"7z\xbc\xaf\x27\x1c", "(7z)"),
        ("b.rar", b"Rar!\x1a\x07\0", "(RAR)"),
        ("b", bytes(257) + b"ustar", "(tar)"),
        ("b", b"PK\x03\x04", "not named .zip"),
    ],
)
def test_an_archive_is_known_by_its_name_or_content(data, name, start, kind):
    (data / name).write_bytes(start + bytes(99))
    assert kind in refusals(data)["b"]


def test_compressed_slices_are_one_refusal_and_a_compressed_sheet_is_none(data):
    (data / "b").mkdir()
    for path in (data.parent / "b").iterdir():
        (data / f"b/{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))
    (data / "labels.csv.gz").write_bytes(gzip.compress(b"scan,label"))
    reason = "It is compressed with gzip, which is not read. Unpack it first."
    assert refusals(data) == {"a": None, "b": reason}


def test_an_archive_does_not_change_the_id_of_a_scan_beside_it(data):
    shutil.make_archive(data / "a", "gztar", data / "a")
    shutil.make_archive(data / "a/backup", "tar", data.parent / "b")
    assert [(name, bool(reason)) for name, reason in refusals(data).items()] == [
        ("a", False),
        ("a.tar.gz", True),
        ("backup", True),
    ]


def test_a_zip_s_unread_compression_is_named(data):
    with zipfile.ZipFile(data / "b.zip", "w") as archive:
        archive.writestr("slice", b"pixels")
        archive.infolist()[0].compress_type = 9
    assert "compression is Deflate64" in refusals(data)["b"]
    with pytest.raises(BagwiseError, match=r"Deflate64.*Unpack it first"):
        read_scans(data / "b.zip")
