"""A Verification and Storage SCP that hands each object on as the bytes of a DICOM file."""

import logging
import socket
import ssl
import struct
import threading
import time
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from socketserver import BaseServer
from typing import Any, Protocol, cast

from pydicom import Dataset
from pynetdicom import (
    AE,
    PYNETDICOM_IMPLEMENTATION_UID,
    AllStoragePresentationContexts,
    _config,
    build_context,
    evt,
)
from pynetdicom.association import Association
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.transport import RequestHandler, ThreadedAssociationServer

from bagwise.errors import BagwiseError
from bagwise.io.dicom.pixels.frames import LOSSY_SYNTAXES, TRANSFER_SYNTAXES
from bagwise.io.network.addresses import Peer, Tls, ae_title, is_loopback, prepare_socket

OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0xA700, 0xC000
IDLE_SECONDS = 60.0
LARGEST_PDU = 2**20

_VERIFICATION = "1.2.840.10008.1.1"
_SOP_CLASSES = {_VERIFICATION, *(c.abstract_syntax for c in AllStoragePresentationContexts)}
# More bytes than any command takes, so they are part of an object.
_COMMAND_BYTES = 1024
_SECONDS_TO_CLOSE = 5

_log = logging.getLogger(__name__)
# pydicom's warnings quote the values, which may name the patient.
warnings.filterwarnings("ignore", module="pydicom")
# Otherwise pynetdicom describes every message for a log that nobody reads.
_config.LOG_HANDLER_LEVEL = "none"


class RefusedObjectError(Exception):
    """The object was not stored. The sender gets `status` and the message's first 64 letters."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class Transfer(Protocol):
    """What takes the objects of one association.

    Attributes:
        is_arriving: The receiver sets it while part of an object has come.
    """

    is_arriving: bool

    def store(self, content: bytes) -> None:
        """Success is reported once this has returned. It may raise `RefusedObjectError`."""

    def end(self, *, broke_off: bool | None) -> None:
        """`broke_off` is None if the receiver stopped, not knowing whether more was to come."""


@dataclass(frozen=True, kw_only=True)
class Receiver:
    """Where to listen, and for whom. Making one checks the settings, and opens nothing.

    Attributes:
        address: Port 0 stands for any free port.
        allow: The senders' AE titles. If there are none, any sender on this machine is accepted.
    """

    address: Peer
    allow: Collection[str]
    tls: Tls | None
    max_associations: int
    max_object_bytes: int

    def __post_init__(self) -> None:
        for title in self.allow:
            ae_title(title)
        if not (self.allow or is_loopback(self.address.host)):
            raise BagwiseError(
                f"Other machines could send to the address {self.address.host!r}. "
                "Name the AE title of each sender with --allow, or leave out --host."
            )
        if self.tls:
            self.tls.context(server=True)

    @contextmanager
    def serving(self, begin: Callable[[str], Transfer]) -> Iterator[Peer]:
        """Receive in other threads during the block, which gets the address that was bound.

        Args:
            begin: Makes the `Transfer` of an association from the sender's AE title.
        """
        title, host, port = self.address
        entity = AE(title)
        entity.require_calling_aet = list(map(ae_title, self.allow))
        entity.maximum_associations = self.max_associations
        entity.maximum_pdu_size = LARGEST_PDU
        entity.network_timeout = IDLE_SECONDS
        try:
            server = entity.make_server(
                (host, port),
                contexts=[build_context(_VERIFICATION)],
                server_class=_Server,
                request_handler=_Connection,
                receiver=self,
                begin=begin,
            )
        except (OSError, OverflowError) as error:
            raise BagwiseError(
                f"Cannot listen on port {port} of {host}: {getattr(error, 'strerror', error)}. "
                "Choose another with --port or --host."
            ) from error
        assert isinstance(server, _Server)
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        try:
            yield Peer(title, host, server.server_address[1])
        finally:
            server.stop()


class _Server(ThreadedAssociationServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(
        self, *args: Any, receiver: Receiver, begin: Callable[[str], Transfer], **kwargs: Any
    ) -> None:
        self.receiver, self.begin = receiver, begin
        self.tls = receiver.tls.context(server=True) if receiver.tls else None
        self.is_stopping = False
        self.connections: dict[threading.Thread, socket.socket] = {}
        super().__init__(*args, **kwargs)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        """Those just past the limit are told so in DICOM's way. A flood is not answered."""
        return len(self.connections) < 2 * self.receiver.max_associations + 2

    def stop(self) -> None:
        self.is_stopping = True
        BaseServer.shutdown(self)
        self.server_close()
        for thread, connection in self.connections.copy().items():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            thread.join(_SECONDS_TO_CLOSE)


class _Connection(RequestHandler):
    """One sender, from its first byte to the end of its association."""

    server: _Server

    def handle(self) -> None:
        self._transfer: Transfer | None = None
        self._unanswered_bytes, self._last_heard = 0, time.monotonic()
        thread = threading.current_thread()
        try:
            prepare_socket(self.request, IDLE_SECONDS)
            if self.server.tls:
                # pynetdicom shakes hands in the accepting thread, where one peer stalls all.
                self.request = self.server.tls.wrap_socket(
                    self.request, server_side=True, do_handshake_on_connect=False
                )
            self.server.connections[thread] = self.request
            if isinstance(self.request, ssl.SSLSocket):
                self.request.do_handshake()
            self._serve(self._create_association())
        except OSError as error:
            reason = getattr(error, "reason", None) or error.strerror or error
            _log.warning("No connection with %s: %s.", self.client_address[0], reason)
        finally:
            self.request.close()
            self.server.connections.pop(thread, None)

    def _serve(self, association: Association) -> None:
        association.dul.socket.recv = self._read  # type: ignore[union-attr, method-assign]
        association.bind(evt.EVT_REQUESTED, _support_proposals)
        association.bind(evt.EVT_REJECTED, self._on_rejection)
        association.bind(evt.EVT_C_ECHO, self._on_echo)
        association.bind(evt.EVT_C_STORE, self._on_store)
        association.bind(evt.EVT_CONN_CLOSE, _stop_waiting_for_request)
        try:
            association.start()
            association.join()
        finally:
            association.dul.kill_dul()
            if self._transfer:
                self._transfer.end(broke_off=self._broke_off(association))

    def _broke_off(self, association: Association) -> bool | None:
        if self._unanswered_bytes > _COMMAND_BYTES:
            return True
        if association.is_released or time.monotonic() - self._last_heard >= IDLE_SECONDS:
            return False
        return None if self.server.is_stopping else True

    def _read(self, nr_bytes: int) -> bytearray:
        """pynetdicom's own takes any length that a peer claims, and reads it 4 kB at a time."""
        self._unanswered_bytes += nr_bytes
        most = self.server.receiver.max_object_bytes
        if nr_bytes > 2 * LARGEST_PDU or self._unanswered_bytes > most + _COMMAND_BYTES:
            what = "a PDU" if nr_bytes > 2 * LARGEST_PDU else "an object"
            _log.warning("Cut off %s: it sent %s past the limit.", self.client_address[0], what)
            raise ConnectionAbortedError
        if self._transfer and self._unanswered_bytes > _COMMAND_BYTES:
            self._transfer.is_arriving = True
        content = bytearray(nr_bytes)
        rest = memoryview(content)
        while rest and (count := self.request.recv_into(rest)):
            rest = rest[count:]
            self._last_heard = time.monotonic()
        return content[: -len(rest)] if rest else content

    def _on_rejection(self, event: evt.Event) -> None:
        reason = event.assoc.acceptor.primitive.reason_str  # type: ignore[union-attr]
        sender = event.assoc.requestor
        _log.warning("Rejected %s at %s: %s.", sender.ae_title, sender.address, reason)

    def _on_echo(self, event: evt.Event) -> int:
        self._unanswered_bytes = 0
        return 0

    def _on_store(self, event: evt.Event) -> Dataset | int:
        self._transfer = self._transfer or self.server.begin(event.assoc.requestor.ae_title)
        try:
            self._transfer.store(_file_start(event) + event.encoded_dataset(include_meta=False))
        except RefusedObjectError as refusal:
            response = Dataset()
            response.Status, response.ErrorComment = refusal.status, str(refusal)[:64]
            return response
        finally:
            self._unanswered_bytes, self._transfer.is_arriving = 0, False
        return 0


def _file_start(event: evt.Event) -> bytes:
    """The preamble and file meta information. pydicom takes 1 ms per image to write them."""
    request = cast(C_STORE, event.request)
    uids = {
        0x02: request.AffectedSOPClassUID,
        0x03: request.AffectedSOPInstanceUID,
        0x10: event.context.transfer_syntax,
        0x12: PYNETDICOM_IMPLEMENTATION_UID,
    }
    group = struct.pack("<2H2s2xL2B", 2, 1, b"OB", 2, 0, 1)
    for element, uid in uids.items():
        value = str(uid).encode("ascii", "replace") + b"\0" * (len(str(uid)) % 2)
        group += struct.pack("<2H2sH", 2, element, b"UI", len(value)) + value
    return struct.pack("<128x4s2H2sHL", b"DICM", 2, 0, b"UL", 4, len(group)) + group


def _stop_waiting_for_request(event: evt.Event) -> None:
    """A port check would otherwise take up an association's place for half a minute."""
    if event.assoc.requestor.primitive is None:
        event.assoc.dul.to_user_queue.put(None)  # type: ignore[arg-type]


def _support_proposals(event: evt.Event) -> None:
    """Follow the sender's order of syntaxes, so that it need not convert, but put lossy ones last.

    Listing every class in advance would cost each association a copy of thousands of UIDs.
    """
    proposed: dict[str, dict[str, None]] = {}
    for context in event.assoc.requestor.requested_contexts:
        readable = [syntax for syntax in context.transfer_syntax if syntax in TRANSFER_SYNTAXES]
        if context.abstract_syntax in _SOP_CLASSES:
            proposed.setdefault(str(context.abstract_syntax), {}).update(dict.fromkeys(readable))
    event.assoc.acceptor.supported_contexts = [
        build_context(sop_class, sorted(syntaxes, key=LOSSY_SYNTAXES.__contains__) or None)
        for sop_class, syntaxes in proposed.items()
    ]
