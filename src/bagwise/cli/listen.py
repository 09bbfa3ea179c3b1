import signal
import threading
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bagwise.cli import options
from bagwise.cli.output import say
from bagwise.errors import BagwiseError
from bagwise.workflows.options import Limits

_of_tls = partial(Option, metavar="FILE", rich_help_panel="TLS, in both directions")
_of_limits = partial(Option, metavar="N", rich_help_panel="Limits")


def listen(
    model: Annotated[str, Argument(metavar="MODEL", help="A model file, or `starter`.")],
    output: options.OutputFolder,
    port: Annotated[
        int, Option(metavar="N", min=0, max=65535, help="The port to listen on.")
    ] = 11112,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="The address to listen on. Others need --allow.")
    ] = "127.0.0.1",
    aet: Annotated[str, Option(metavar="TITLE", help="Our own AE title.")] = "BAGWISE",
    allow: Annotated[
        list[str] | None,
        Option(metavar="AET", help="Accept only this sender. Repeat it for several."),
    ] = None,
    send: Annotated[
        str | None,
        Option(metavar="AET@HOST:PORT", help="Send each result there as DICOM objects."),
    ] = None,
    quiet_seconds: Annotated[
        float, Option(metavar="N", help="Score a study when no image has come for so long.")
    ] = 30.0,
    keep_days: Annotated[
        float, Option(metavar="N", help="Delete a study's images so long after it was scored.")
    ] = 7.0,
    series: Annotated[
        str | None, Option(metavar="NAME", help="Score this series (number or description).")
    ] = None,
    pictures: Annotated[bool, Option(help="Keep pictures of the slices for the report.")] = True,
    dicom: Annotated[
        bool, Option("--dicom", help="Write the DICOM objects even without --send.")
    ] = False,
    segment: options.Segment = False,
    tls_cert: Annotated[Path | None, _of_tls(help="Our certificate. It switches TLS on.")] = None,
    tls_key: Annotated[Path | None, _of_tls(help="Its private key.")] = None,
    tls_ca: Annotated[
        Path | None, _of_tls(help="Trust only peers whose certificates this one signed.")
    ] = None,
    max_associations: Annotated[int, _of_limits(help="Senders at once.")] = Limits.associations,
    max_object_mb: Annotated[float, _of_limits(help="The largest object.")] = Limits.object_mb,
    max_spool_gb: Annotated[float, _of_limits(help="All images kept.")] = Limits.spool_gb,
    model_class: options.ModelClass = None,
) -> None:
    """Receive studies over DICOM, and score each one as it arrives."""
    from bagwise.io.network.addresses import Tls
    from bagwise.workflows.listen import listen as workflow

    if (tls_key or tls_ca) and not tls_cert:
        raise BagwiseError("--tls-key and --tls-ca need --tls-cert, which switches TLS on.")
    stop = threading.Event()
    before = signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=stop.set).start())
    try:
        workflow(
            model,
            output,
            port=port,
            host=host,
            aet=aet,
            allow=allow or (),
            send=send,
            quiet_seconds=quiet_seconds,
            keep_days=keep_days,
            series=series,
            pictures=pictures,
            dicom=dicom,
            segment=segment,
            tls=Tls(certificate=tls_cert, key=tls_key, authority=tls_ca) if tls_cert else None,
            limits=Limits(
                associations=max_associations, object_mb=max_object_mb, spool_gb=max_spool_gb
            ),
            stop=stop,
            echo=say,
            model_class=model_class,
        )
    finally:
        signal.signal(signal.SIGTERM, before)
