"""The status and note of a scan, which every command reports in the same words."""

from collections.abc import Iterable

from bagwise.io.scan import Scan, Status


def status_and_note(
    scan: Scan, refusal: str | None = None, repairs: Iterable[str] = ()
) -> tuple[Status, str]:
    """Join what the headers told with the `refusal` or `repairs` that the pixels revealed."""
    if reason := scan.refusal or refusal:
        return "refused", reason
    mended = list(dict.fromkeys([*scan.repairs, *repairs]))
    return "repaired" if mended else "ok", " ".join(map(_sentence, [*mended, *scan.notes]))


def _sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].removesuffix('.')}."
