"""`bagwise listen`: receive studies from a PACS, score each one, and send the results back."""

import logging
import os
import threading
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from pathlib import Path

from bagwise.errors import BagwiseError, import_extra
from bagwise.io.network.addresses import Peer, Tls, ae_title
from bagwise.models.base import BagClassifier
from bagwise.models.model_file import load_model
from bagwise.models.registry import ModelName
from bagwise.utils.files import PathLike
from bagwise.workflows.listening.log import LOG, logging_to
from bagwise.workflows.listening.state import SPOOL, has_state, open_state
from bagwise.workflows.options import Limits, Reading
from bagwise.workflows.results.data_path import write_data_path
from bagwise.workflows.results.growing import growing_results
from bagwise.workflows.results.predictor import Predictor

_SECONDS_BETWEEN_LOOKS = 0.1
_SECONDS_PER_DAY = 86_400

_log = logging.getLogger("bagwise.workflows.listening")


def listen(
    model: BagClassifier | PathLike,
    output: PathLike,
    *,
    port: int = 11112,
    host: str = "127.0.0.1",
    aet: str = "BAGWISE",
    allow: Collection[str] = (),
    send: str | None = None,
    quiet_seconds: float = 30.0,
    keep_days: float = 7.0,
    series: str | None = None,
    pictures: bool = True,
    dicom: bool = False,
    segment: bool = False,
    tls: Tls | None = None,
    limits: Limits | None = None,
    stop: threading.Event | None = None,
    echo: Callable[[str], object] | None = None,
    model_class: ModelName | None = None,
) -> None:
    """Work until `stop` is set or Ctrl-C is pressed, going on from any earlier run in `output`.

    Args:
        model: A fitted model, a model file, or `"starter"`.
        port: 0 takes any free one, which the log names.
        allow: The senders' AE titles. They are needed unless `host` is a loopback address.
        send: `AET@HOST:PORT`, where the DICOM objects go. Without it, nothing leaves.
        quiet_seconds: A study is scored once none of its images has come for so long.
        keep_days: Its images are deleted so long after that.
        series: The number, UID or description of the series to score in every study.
        dicom: Whether to write the DICOM objects even without `send`.
        segment: Whether to outline each bleed, as `predict` does.
        echo: Gets each line of the log.
    """
    for module in ("pynetdicom", "highdicom"):
        import_extra(module, extra="dicom")
    from bagwise.io.network.receiver import Receiver
    from bagwise.io.network.sender import Sender
    from bagwise.workflows.listening.outbox import Outbox
    from bagwise.workflows.listening.scoring import Scorer
    from bagwise.workflows.listening.spool import Spool
    from bagwise.workflows.listening.status import Status

    folder, limits, stop = Path(output), limits or Limits(), stop or threading.Event()
    if not (quiet_seconds > 0 and keep_days >= 0):
        raise BagwiseError("--quiet-seconds must be more than 0, and --keep-days at least 0.")
    receiver = Receiver(
        address=Peer(ae_title(aet), host, port),
        allow=[allow] if isinstance(allow, str) else allow,
        tls=tls,
        max_associations=limits.associations,
        max_object_bytes=int(limits.object_mb * 1e6),
    )
    sender = None
    if send is not None:
        sender = Sender(title=ae_title(aet), destination=Peer.parse(send), tls=tls)
    _refuse_foreign_files(folder)
    fitted = model if isinstance(model, BagClassifier) else load_model(model, model_class)
    if fitted.task_ is None:
        raise BagwiseError("This model takes feature bags, so it cannot score DICOM images.")
    dicom = dicom or sender is not None
    predictor = Predictor(fitted, pictures=pictures, dicom=dicom, segment=segment)
    reading = Reading(series={"*": series} if series else {})

    with ExitStack() as stack:
        # This holds the folder's lock, so it comes before anything is written.
        results = stack.enter_context(growing_results(folder, predictor, "listen"))
        state = stack.enter_context(open_state(folder))
        stack.enter_context(logging_to(folder, echo))
        write_data_path(folder, folder / SPOOL, reading)  # `review` must choose the same series.
        most = int(limits.spool_gb * 1e9)
        spool = Spool(folder, state, quiet_seconds=quiet_seconds, max_bytes=most)
        outbox = Outbox(folder, state, sender)
        scorer = Scorer(predictor, reading.series, results, state, spool, outbox)
        status = Status(results, spool, outbox)
        with (
            receiver.serving(spool.begin) as address,
            outbox.sending(),
            suppress(KeyboardInterrupt),
        ):
            where = f"Results go to {sender.destination}" if sender else "Nothing is sent"
            _log.info("Listening as %s%s. %s.", address, " with TLS" * bool(tls), where)
            while not stop.is_set():
                turn, seconds = spool.next_turn()
                status.update(seconds)
                if turn and seconds <= 0:
                    scorer.take(turn)
                    status.outdate()
                if not spool.expire(keep_days * _SECONDS_PER_DAY):
                    stop.wait(min(seconds, _SECONDS_BETWEEN_LOOKS))
        status.finish()
        _log.info("Stopped.")


def _refuse_foreign_files(folder: Path) -> None:
    """The spool's files get deleted and the log is added to, so neither may be somebody else's."""
    spool = folder / SPOOL
    with suppress(OSError):
        if has_state(folder):
            return
    for path in (spool, folder / LOG):
        is_empty = False
        with suppress(OSError):
            is_empty = not (any(path.iterdir()) if path == spool else path.stat().st_size)
        if os.path.lexists(path) and not is_empty:
            raise BagwiseError(
                f"{path} was not written by a listener that this user ran, so it will not be "
                "changed. Rename or move it, or choose another place with -o."
            )
