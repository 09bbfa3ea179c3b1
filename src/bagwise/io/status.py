"""The status and note of a scan, which every command reports in the same words."""

from collections.abc import Iterable, Mapping

from bagwise.errors import BagwiseError
from bagwise.io.scan import Scan, Status
from bagwise.utils.text import some_of


def status_and_note(
    scan: Scan, refusal: str | None = None, repairs: Iterable[str] = ()
) -> tuple[Status, str]:
    """Join what the headers told with the `refusal` or `repairs` that the pixels revealed."""
    if reason := scan.refusal or refusal:
        return "refused", reason
    mended = list(dict.fromkeys([*scan.repairs, *repairs]))
    return "repaired" if mended else "ok", " ".join(map(_sentence, [*mended, *scan.notes]))


def all_refused(refused: Mapping[str, str]) -> BagwiseError:
    """The error for training data of which nothing is left. `refused` has the reasons by ID."""
    reasons = some_of([f"{id_}: {reason}" for id_, reason in refused.items()], "\n")
    return BagwiseError(f"Every labelled scan was refused.\n{reasons}")


def _sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].removesuffix('.')}."
