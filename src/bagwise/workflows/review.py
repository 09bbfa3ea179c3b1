"""`bagwise review`: the worklist as a local page, on which a reader records readings."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING

from bagwise.errors import BagwiseError
from bagwise.utils.files import PathLike
from bagwise.workflows.options import Columns, Reading
from bagwise.workflows.reviewing.folder import COMPARED_COLUMNS, ResultsFolder
from bagwise.workflows.reviewing.question import Question
from bagwise.workflows.reviewing.readings import READINGS, Readings
from bagwise.workflows.reviewing.server import Server
from bagwise.workflows.reviewing.session import ORDERS, Session
from bagwise.workflows.reviewing.sources import Sources

if TYPE_CHECKING:
    from bagwise.workflows.reviewing.labels import KnownLabels

_SECONDS_TO_STOP = 0.05


@dataclass(frozen=True, kw_only=True)
class Review:
    """A page that is being served.

    Attributes:
        url: Its address. Whoever has it can see the scans and change the readings.
        launch_url: An address that leads there once, to pass to a browser on a command line.
        readings, slice_readings: The sheets. Each is made when it gets its first row.
        corrected_labels: The labels that were given, with the readings in their place.
    """

    url: str
    launch_url: str
    readings: Path
    slice_readings: Path
    corrected_labels: Path | None
    notes: Sequence[str]


@contextmanager
def review(
    results: PathLike,
    *,
    port: int = 0,
    data: PathLike | None = None,
    labels: PathLike | None = None,
    order: str = "urgency",
    blind: bool = False,
    readings: PathLike | None = None,
    reading: Reading | None = None,
    columns: Columns | None = None,
) -> Iterator[Review]:
    """Serve the page on this machine for as long as the block lasts.

    Args:
        results: A folder of `predict`, `listen` or `compare`.
        port: 0 takes a free one.
        data: The scans, if they have moved or `results` does not say where they are.
        labels: A sheet to show beside the results, and to correct.
        order: `urgency`, `label-errors` or `informative`.
        blind: Withhold all that the model said, and the labels.
        readings: The CSV file for the readings. By default, `readings.csv` in `results`.
    """
    if order not in ORDERS:
        raise BagwiseError(f"There is no order {order!r}. Choose from {', '.join(ORDERS)}.")
    if blind and order != "urgency":
        raise BagwiseError("An order betrays the model's answers. Leave out --order or --blind.")
    folder = ResultsFolder(Path(results))
    question = Question.of(folder.results.model)
    sheets = Readings(Path(readings or Path(results) / READINGS), question, blind=blind)
    known = _known_labels(folder, labels, columns or Columns(), question, order)
    corrected = None
    if labels and known:
        corrected = sheets.path.with_name(f"{sheets.path.stem}-corrected-labels.csv")
        _refuse_as_output(labels, [sheets.path, sheets.slices_path, corrected])
        corrected = corrected if known.is_correctable else None
    sources = Sources(folder, data, reading)
    session = Session(
        folder,
        sources,
        sheets,
        question,
        labels=known,
        corrected=corrected,
        order=order,
        blind=blind,
    )
    # A sheet that cannot be read or written is found out now, and not after the first reading.
    session.check_readings()
    notes = [*(known.notes if known and labels else ()), *sources.look_for_scans()]
    server = Server(session, port)
    Thread(target=server.http.serve_forever, args=[_SECONDS_TO_STOP], daemon=True).start()
    try:
        yield Review(
            url=server.url,
            launch_url=server.launch_url,
            readings=sheets.path,
            slice_readings=sheets.slices_path,
            corrected_labels=corrected,
            notes=notes,
        )
    finally:
        server.http.shutdown()


def _known_labels(
    folder: ResultsFolder, sheet: PathLike | None, columns: Columns, question: Question, order: str
) -> "KnownLabels | None":
    if sheet is None and folder.compared_labels:
        try:
            return _known_labels(folder, folder.compared_labels, COMPARED_COLUMNS, question, order)
        except BagwiseError:
            # Several test sets may give one ID different labels. The scans can still be read.
            if order == "label-errors":
                raise
    if sheet is None:
        if order == "label-errors":
            raise BagwiseError("Label errors are looked for in labels. Give them with --labels.")
        return None
    from bagwise.workflows.reviewing.labels import KnownLabels

    known = KnownLabels(folder.results, sheet, columns, question)
    if order == "label-errors" and not known.suspects:
        raise BagwiseError(
            "The model was trained on all these scans, so it agrees with their wrong labels too. "
            "Run `bagwise compare` on them, and review its folder."
        )
    return known


def _refuse_as_output(sheet: PathLike, outputs: Sequence[Path]) -> None:
    if any(path.exists() and path.samefile(sheet) for path in outputs):
        raise BagwiseError(
            f"This review would change {sheet}, which is its --labels. Name another file for the "
            "readings with --readings."
        )
