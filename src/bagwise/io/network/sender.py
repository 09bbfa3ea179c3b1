"""A Storage SCU for the objects that carry a result."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from pydicom import Dataset, uid
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.status import code_to_category

from bagwise.io.network.addresses import Peer, Tls, prepare_socket

SOP_CLASSES = (
    uid.SecondaryCaptureImageStorage,
    uid.KeyObjectSelectionDocumentStorage,
    uid.ComprehensiveSRStorage,
    uid.SegmentationStorage,
)
_ALREADY_STORED = 0x0111
_SECONDS_TO_CONNECT, _SECONDS_TO_ANSWER = 5, 30


@dataclass(frozen=True, kw_only=True)
class Sender:
    """`title` is our own AE title."""

    title: str
    destination: Peer
    tls: Tls | None

    @contextmanager
    def associated(self) -> Iterator[Callable[[Dataset], str | None]]:
        """Yield a function that sends an object, and gives the reason if that one is refused.

        If the destination cannot be reached, or stops answering, an `OSError` says so.
        """
        entity = AE(self.title)
        entity.connection_timeout = _SECONDS_TO_CONNECT
        entity.acse_timeout = entity.dimse_timeout = _SECONDS_TO_ANSWER
        for sop_class in SOP_CLASSES:
            entity.add_requested_context(
                sop_class, [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]
            )
        title, host, port = self.destination
        association = entity.associate(
            host,
            port,
            ae_title=title,
            tls_args=(self.tls.context(server=False), host) if self.tls else None,
            evt_handlers=[(evt.EVT_CONN_OPEN, _on_connection)],
        )
        if not association.is_established:
            raise ConnectionError(self._why_not(association))
        try:
            yield partial(_store, association)
        finally:
            association.release()

    def _why_not(self, association: Association) -> str:
        if association.is_rejected:
            reason = association.acceptor.primitive.reason_str  # type: ignore[union-attr]
            return f"it rejects the association ({reason})"
        if association.rejected_contexts:
            return "it accepts none of the objects' SOP classes"
        return "it does not answer" + (", or TLS fails" if self.tls else "")


def _on_connection(event: evt.Event) -> None:
    prepare_socket(event.assoc.dul.socket.socket, _SECONDS_TO_ANSWER)  # type: ignore[union-attr, arg-type]


def _store(association: Association, dataset: Dataset) -> str | None:
    if dataset.SOPClassUID not in {c.abstract_syntax for c in association.accepted_contexts}:
        return f"it does not accept {dataset.SOPClassUID.name}"
    try:
        status = association.send_c_store(dataset).get("Status")
    except RuntimeError:  # The association has ended.
        status = None
    if status is None:
        raise ConnectionError("it stopped answering")
    is_stored = status == _ALREADY_STORED or code_to_category(status) in ("Success", "Warning")
    # Its own comment on the error is left out, since that may name the patient.
    return None if is_stored else f"it answers with the status {status:04X}"
