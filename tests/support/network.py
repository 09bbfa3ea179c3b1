"""DICOM peers on loopback: a sender, a stand-in for a PACS, and a real Orthanc."""

import json
import os
import shutil
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import psutil
import pydicom
from pynetdicom import AE, AllStoragePresentationContexts, evt

HOST = "127.0.0.1"
ORTHANC = shutil.which("Orthanc") or shutil.which("Orthanc", path="/usr/sbin")
# pynetdicom installs programs of the same names beside Python.
DCMTK = {
    name: shutil.which(name, path="/usr/local/bin:/usr/bin") for name in ("storescu", "echoscu")
}


def free_port():
    with socket.create_server((HOST, 0)) as server:
        return server.getsockname()[1]


def wait_for(condition, seconds=60):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "The condition did not come true in time."
        time.sleep(0.02)
    return value


def images_in(folder):
    return [pydicom.dcmread(path) for path in sorted(Path(folder).rglob("*.dcm"))]


def associate(port, images, *, title="SCANNER", **options):
    entity = AE(title)
    entity.acse_timeout = entity.dimse_timeout = 20
    kinds = {(image.SOPClassUID, image.file_meta.TransferSyntaxUID) for image in images}
    for sop_class, syntax in kinds:
        entity.add_requested_context(sop_class, syntax)
    entity.add_requested_context("1.2.840.10008.1.1")
    association = entity.associate(HOST, port, **options)
    if association.is_established:
        association.dul.socket.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return association


def send(port, images, *, abort=False, **options):
    """Each image's status; None where there was no answer."""
    association = associate(port, images, **options)
    statuses = [
        association.send_c_store(image).get("Status") if association.is_established else None
        for image in images
    ]
    if association.is_established:
        association.abort() if abort else association.release()
    return statuses


class Pacs:
    """It keeps what it is sent in `objects`, if `answer` gives it the status 0."""

    def __init__(self):
        self.port, self.objects, self.offers = free_port(), [], []
        self.address = f"PACS@{HOST}:{self.port}"
        self.answer = lambda dataset: 0

    @contextmanager
    def running(self, **options):
        entity = AE("PACS")
        for context in AllStoragePresentationContexts:
            if context.abstract_syntax.split(".")[9:10] in (["7"], ["66"], ["88"]):
                entity.add_supported_context(context.abstract_syntax)
        handlers = [(evt.EVT_C_STORE, self._store)]
        entity.start_server((HOST, self.port), block=False, evt_handlers=handlers, **options)
        try:
            yield self
        finally:
            entity.shutdown()

    def _store(self, event):
        dataset = event.dataset
        dataset.file_meta = event.file_meta
        self.offers.append(dataset.SOPInstanceUID)
        if not (status := self.answer(dataset)):
            self.objects.append(dataset)
        return status

    def current_reports(self):
        """The structured reports that no other one replaces."""
        reports = {d.SOPInstanceUID: d for d in self.objects if d.Modality == "SR"}
        replaced = {uid for report in reports.values() for uid in predecessors_of(report)}
        return [report for uid, report in reports.items() if uid not in replaced]


def referenced_in(studies):
    return [
        instance.ReferencedSOPInstanceUID
        for study in studies
        for series in study.ReferencedSeriesSequence
        for instance in series.ReferencedSOPSequence
    ]


def predecessors_of(report):
    return referenced_in(report.get("PredecessorDocumentsSequence", []))


def rejections_in(objects):
    notes = [dataset for dataset in objects if dataset.Modality == "KO"]
    return [note for note in notes if note.ConceptNameCodeSequence[0].CodeValue == "113001"]


def rejected_by(note):
    return referenced_in(note.CurrentRequestedProcedureEvidenceSequence)


def probability_in(report):
    (value,) = (
        item.MeasuredValueSequence[0].NumericValue
        for element in report.iterall()
        if element.keyword == "ContentSequence"
        for item in element.value
        if item.ValueType == "NUM" and item.ConceptNameCodeSequence[0].CodeValue == "probability"
    )
    return float(value)


@contextmanager
def orthanc(folder, dicom_port, settings):
    """Yield a function that calls the REST API of an Orthanc which serves only this machine."""
    http_port = free_port()
    local = {
        "StorageDirectory": str(folder / "storage"),
        "IndexDirectory": str(folder / "storage"),
        "Plugins": [],
        "HttpPort": http_port,
        "RemoteAccessAllowed": False,
        "AuthenticationEnabled": False,
        "DicomAet": "ORTHANC",
        "DicomPort": dicom_port,
        "DicomAlwaysAllowEcho": False,
        "DicomAlwaysAllowStore": False,
        "DicomCheckModalityHost": True,
    }
    (folder / "orthanc.json").write_text(json.dumps(settings | local))
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def call(path):
        with opener.open(f"http://{HOST}:{http_port}{path}", timeout=20) as response:
            return response.read()

    def is_up():
        assert process.poll() is None, (folder / "orthanc.log").read_text()
        try:
            return call("/system")
        except OSError:
            return False

    source, library = Path(__file__).with_name("loopback_only.c"), folder / "loopback_only.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    with (folder / "orthanc.log").open("w") as log:
        process = subprocess.Popen(
            [ORTHANC, folder / "orthanc.json"],
            env=os.environ | {"LD_PRELOAD": str(library)},
            stdout=log,
            stderr=log,
        )
    try:
        wait_for(is_up)
        sockets = psutil.Process(process.pid).net_connections()
        assert {connection.laddr.ip for connection in sockets} == {HOST}
        yield call
    finally:
        process.kill()
        process.wait()
