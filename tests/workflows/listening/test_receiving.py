import copy
import errno
import os
import shutil
import socket
import ssl
import stat
import struct
import subprocess
import warnings
from io import BytesIO
from types import SimpleNamespace

import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid
from pynetdicom import AE

from bagwise import BagwiseError
from bagwise.io.dicom.pixels.frames import TRANSFER_SYNTAXES
from bagwise.io.network.addresses import Peer, Tls
from bagwise.io.network.receiver import RefusedObjectError
from bagwise.workflows.listen import listen
from bagwise.workflows.listening.filing import place_of
from bagwise.workflows.options import Limits
from bagwise.workflows.predict import predict
from tests.support import dicom
from tests.support.brightness import brightness_model
from tests.support.listener import listening
from tests.support.network import HOST, associate, images_in, wait_for
from tests.support.outputs import rows_of

REFUSED, NOT_UNDERSTOOD = 0xA700, 0xC000


def test_every_transfer_syntax_gives_the_probability_of_predict(tmp_path):
    for number, syntax in enumerate(dicom.SYNTAXES):
        stored = dicom.phantom(seed=number)
        dicom.write_series(tmp_path / f"export/{number}", stored, key=number, syntax=syntax)
    predict(brightness_model(), tmp_path / "export", tmp_path / "predicted", pictures=False)
    expected = {
        dicom.make_uid(row["scan"]): row["probability"]
        for row in rows_of(tmp_path / "predicted/predictions.csv")
    }
    with listening(tmp_path / "live") as listener:
        assert set(listener.send(images_in(tmp_path / "export"))) == {0}
        rows = listener.settled(len(dicom.SYNTAXES))
    assert {row["scan"]: row["probability"] for row in rows} == expected
    assert len(set(expected.values()) - {""}) > 4


def test_all_readable_syntaxes_are_accepted_and_lossless_ones_preferred(tmp_path):
    entity = AE()
    entity.add_requested_context(uid.MRImageStorage, [uid.JPEGBaseline8Bit, uid.RLELossless])
    for syntax in (*TRANSFER_SYNTAXES, uid.MPEG2MPML):
        entity.add_requested_context(uid.CTImageStorage, syntax)
    with listening(tmp_path) as listener:
        association = entity.associate(HOST, listener.port)
        accepted = [context.transfer_syntax[0] for context in association.accepted_contexts]
        association.release()
    assert accepted == [uid.RLELossless, *TRANSFER_SYNTAXES]


def test_an_image_is_synced_and_in_place_before_it_is_acknowledged(tmp_path, normal, monkeypatch):
    synced, fsync = set(), os.fsync
    with listening(tmp_path, quiet_seconds=60) as listener:
        monkeypatch.setattr(os, "fsync", lambda fd: (fsync(fd), synced.add(os.fstat(fd).st_ino)))
        association = associate(listener.port, normal)
        assert association.send_c_echo().Status == 0
        assert association.send_c_store(normal[0]).Status == 0
        (path,) = listener.spooled()
        assert {place.stat().st_ino for place in (path, *path.parents[:3])} <= synced
        association.release()
    stored, rewritten = pydicom.dcmread(path), BytesIO()
    assert stored == normal[0]
    assert stored.file_meta.MediaStorageSOPInstanceUID == stored.SOPInstanceUID
    stored.save_as(rewritten)
    assert rewritten.getvalue() == path.read_bytes()
    assert stat.S_IMODE((tmp_path / "spool").stat().st_mode) == 0o700
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


@pytest.mark.filterwarnings("ignore")
def test_hostile_uids_become_neither_paths_nor_ids(tmp_path, normal, predicted):
    for image in normal:
        image.StudyInstanceUID, image.SeriesInstanceUID = "../../../outside", "/tmp/=cmd()"
        image.SOPInstanceUID = "../same"
    with listening(tmp_path / "a/b/live", dicom=True) as listener:
        assert set(listener.send(normal)) == {0}
        (row,) = listener.settled(1)
    assert len(listener.spooled()) == len(normal)
    assert row["scan"].startswith("scan-")
    assert row["probability"] in [row["probability"] for row in predicted]
    assert "No DICOM objects" in row["note"]
    assert all(listener.folder in path.parents for path in tmp_path.rglob("*") if path.is_file())
    assert "outside" not in "".join([*listener.lines, *map(str, tmp_path.rglob("*"))])


@given(st.lists(st.text("./\\\0 a1:", min_size=1, max_size=70), min_size=4, max_size=4))
def test_a_place_is_made_of_digits_and_digests(values):
    keywords = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "PatientID")
    image = dicom.dataset(dicom.phantom()[0], **dict(zip(keywords, values, strict=True)))
    image.preamble, content = bytes(128), BytesIO()
    with warnings.catch_warnings(action="ignore"):
        pydicom.dcmwrite(content, image)
    try:
        place = place_of(content.getvalue())
    except RefusedObjectError:
        assert not values[0].strip(" \0")
    else:
        assert set("".join(place).removesuffix(".dcm")) <= set("0123456789abcdef-")


def test_objects_that_cannot_be_filed_are_refused_and_other_kinds_ignored(tmp_path, normal):
    del normal[0].StudyInstanceUID
    for image in normal[1:3]:
        del image.PixelData, image.Rows
    normal[2].SOPClassUID = uid.XRayRadiationDoseSRStorage
    with listening(tmp_path) as listener:
        assert listener.send(normal[:3]) == [NOT_UNDERSTOOD, NOT_UNDERSTOOD, 0]
        listener.logged("Ignored 1 object")
    assert listener.spooled() == []


def test_a_full_disk_refuses_and_the_rest_is_not_called_negative(tmp_path, normal, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with listening(tmp_path) as listener:
        association = associate(listener.port, normal)
        assert {association.send_c_store(image).Status for image in normal[:-2]} == {0}
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fail)
            assert association.send_c_store(normal[-2]).Status == REFUSED
        with monkeypatch.context() as patch:
            patch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10**7))
            response = association.send_c_store(normal[-1])
        assert (response.Status, response.ErrorComment) == (REFUSED, "The disk is full")
        association.release()
        assert [row["prediction"] for row in listener.settled(1)] == ["indeterminate"]
        assert len(listener.spooled()) == len(normal) - 2
        assert list((tmp_path / "spool/scratch").iterdir()) == []
        assert listener.send(normal[-2:]) == [0, 0]
        assert [row["prediction"] for row in listener.settled(2)] == ["normal"]


def test_the_spool_has_a_limit_that_holds_across_restarts(tmp_path, normal):
    settings = {"limits": Limits(spool_gb=3.5 * os.path.getsize(normal[0].filename) / 1e9)}  # noqa: PTH202
    with listening(tmp_path, **settings) as listener:
        assert listener.send(normal[:5]) == [0, 0, 0, REFUSED, REFUSED]
    with listening(tmp_path, **settings) as listener:
        assert listener.send([normal[0], normal[5]]) == [0, REFUSED]


def test_objects_and_pdus_past_the_limit_are_cut_off(tmp_path, normal):
    large = copy.deepcopy(normal[1])
    large.PixelData = bytes(200_000)
    with listening(tmp_path, limits=Limits(object_mb=0.1)) as listener:
        assert listener.send([normal[0], large]) == [0, None]
        listener.logged("an object past the limit")
        with socket.create_connection((HOST, listener.port), 20) as connection:
            connection.sendall(struct.pack(">BBL", 1, 0, 2**32 - 1))
            assert connection.recv(1) == b""
        assert listener.send(normal[2:]) == [0] * 6
    assert len(listener.spooled()) == 7


def test_associations_past_the_limit_are_rejected_and_port_checks_take_no_place(tmp_path, normal):
    with listening(tmp_path, limits=Limits(associations=1)) as listener:
        for _ in range(3):
            socket.create_connection((HOST, listener.port), 20).close()
        first = wait_for(lambda: (a := associate(listener.port, normal)).is_established and a, 10)
        assert associate(listener.port, normal).is_rejected
        first.release()
        listener.logged("Rejected SCANNER .* limit exceeded")


def test_only_the_allowed_senders_are_heard(tmp_path, normal):
    with listening(tmp_path, allow=["PACS", "CT 1"]) as listener:
        assert associate(listener.port, normal, title="STRANGER").is_rejected
        assert listener.send(normal[:1], title="CT 1") == [0]
        listener.logged("Rejected STRANGER")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *((["--host", host], "--allow") for host in ("0.0.0.0", "::", "", "192.0.2.7", "0", "ct")),
        (["--host", "0.0.0.0", "--allow", " "], "no AE title"),
        (["--aet", "A" * 17], "no AE title"),
        (["--send", "pacs:104"], "AET@HOST:PORT"),
        (["--send", "A@127.0.0.1:70000"], "AET@HOST:PORT"),
        (["--quiet-seconds", "nan"], "--quiet-seconds"),
        (["--max-spool-gb", "inf"], "limit"),
        (["--tls-key", "key.pem"], "--tls-cert"),
        (["--tls-cert", "absent.pem"], "TLS files"),
    ],
)
def test_bad_settings_are_refused_before_anything_opens(
    tmp_path, cli, monkeypatch, options, message
):
    monkeypatch.setattr(socket.socket, "bind", lambda *_: pytest.fail("It tried to bind."))
    status, _, complaint = cli("listen", "starter", "-o", tmp_path / "live", *options)
    assert (status, message in complaint) == (2, True), complaint
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("text", ["PACS@127.0.0.1:104", "A@B 1@[::1]:4242", "X@pacs.example:1"])
def test_an_address_reads_back(text):
    assert str(Peer.parse(text)) == text


def test_a_folder_and_a_port_serve_one_listener(tmp_path, normal):
    with listening(tmp_path / "live") as listener:
        with pytest.raises(BagwiseError, match="Another run"):
            listen(brightness_model(), tmp_path / "live", port=0)
        with pytest.raises(BagwiseError, match=f"Cannot listen on port {listener.port}"):
            listen(brightness_model(), tmp_path / "other", port=listener.port)
        listener.send(normal)
        assert len(listener.settled(1)) == 1


@pytest.mark.parametrize("name", ["spool/images/mine.dcm", "listen.log", "predictions.csv"])
def test_a_users_files_are_left_alone(tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(BagwiseError, match="not written by"):
        listen(brightness_model(), tmp_path, port=0)
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["mine"]


@pytest.mark.skipif(not shutil.which("openssl"), reason="OpenSSL is not installed")
def test_tls_in_both_directions(tmp_path, normal, pacs):
    def identity(name):
        files = {"certificate": tmp_path / f"{name}.pem", "key": tmp_path / f"{name}.key"}
        command = f"openssl req -x509 -newkey ed25519 -nodes -subj /CN={name} -addext"
        names = [f"subjectAltName=IP:{HOST}", "-out", files["certificate"], "-keyout", files["key"]]
        subprocess.run([*command.split(), *names], check=True, capture_output=True)
        return Tls(**files, authority=tmp_path / "ours.pem")

    ours, stranger = identity("ours"), identity("stranger")
    with listening(tmp_path / "live", tls=ours, send=pacs.address) as listener:
        assert listener.send(normal[:1]) == [None]
        assert listener.send(normal[:1], tls_args=(stranger.context(server=False), HOST)) == [None]
        impostor = stranger.context(server=True)
        impostor.verify_mode = ssl.CERT_NONE
        with (
            socket.create_connection((HOST, listener.port), 20),
            pacs.running(ssl_context=impostor),
        ):
            assert set(listener.send(normal, tls_args=(ours.context(server=False), HOST))) == {0}
            listener.logged("Cannot send .* TLS")
        assert pacs.objects == []
        with pacs.running(ssl_context=ours.context(server=True)):
            listener.logged("sent 3 objects")
