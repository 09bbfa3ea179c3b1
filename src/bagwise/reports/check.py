"""The report of `bagwise check`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from bagwise.io.scan import Status
from bagwise.reports.page import write_page
from bagwise.tasks.registry import task_nouns
from bagwise.utils.files import PathLike
from bagwise.utils.text import counted

if TYPE_CHECKING:
    import pandas as pd

_URGENCY = {"refused": 0, "incomplete": 1, "doubtful": 2, "repaired": 3, "ok": 4}


COLUMNS = ("scan", "status", "slices", "series", "label", "note", "thickness", "tilt")


@dataclass(frozen=True, kw_only=True)
class CheckedScan:
    """One row of `scans.csv`.

    Attributes:
        thumbnail: A `data:` address.
        incomplete, warning: As in `Scan` and `Instances`. With either, the scan is never negative.
    """

    id: str
    status: Status
    slices: int | None
    label: str
    note: str
    series: str = ""
    thickness: float | None = None
    tilt: float | None = None
    thumbnail: str | None = None
    incomplete: bool = False
    warning: str | None = None

    @property
    def row(self) -> tuple[object, ...]:
        """The cells under `COLUMNS`."""
        return self.id, *(getattr(self, name) for name in COLUMNS[1:])

    @property
    def shown_status(self) -> str:
        """The status for a reader, to whom a scan that cannot be negative is not simply usable."""
        if self.status == "refused":
            return self.status
        return "incomplete" if self.incomplete else "doubtful" if self.warning else self.status


@dataclass(frozen=True, kw_only=True, repr=False)
class CheckSummary:
    """What an export holds.

    Attributes:
        task: The task whose checks were applied; None for feature bags.
        classes: How many usable scans have each label.
        patients: How many there are, if that can be told.
        repeated_patients: The scans of each patient who has several.
        duplicates: Sets of scans with the same content.
        unmatched_rows: The sheet's rows without a scan: number, name, and the nearest ID.
        label_error: Why `train` would reject these labels, if it would.
        of_tiles: Whether these are feature bags with coordinates, which are slides.
    """

    scans: Sequence[CheckedScan]
    task: str | None
    label_names: Sequence[str]
    classes: dict[str, int]
    patients: int | None
    repeated_patients: Sequence[Sequence[CheckedScan]]
    duplicates: Sequence[Sequence[CheckedScan]]
    unmatched_rows: Sequence[tuple[int, str, str | None]]
    notes: list[str]
    label_error: str | None = None
    of_tiles: bool = False

    def __repr__(self) -> str:
        return f"CheckSummary({self.headline})"

    def to_frame(self) -> "pd.DataFrame":
        """The table of `scans.csv`, with a row per scan."""
        import pandas as pd

        return pd.DataFrame([scan.row for scan in self.scans], columns=COLUMNS).set_index("scan")

    @property
    def noun(self) -> str:
        return task_nouns(self.task, of_tiles=self.of_tiles).scan

    @property
    def headline(self) -> str:
        """`82 scans: 80 ok, 2 refused`."""
        statuses = ", ".join(f"{n:,} {status}" for status, n in self.statuses.most_common())
        return f"{counted(len(self.scans), self.noun)}: {statuses}"

    @property
    def statuses(self) -> Counter[str]:
        return Counter(scan.shown_status for scan in self.scans)

    @property
    def refused(self) -> dict[str, str]:
        return {scan.id: scan.note for scan in self.scans if scan.status == "refused"}


def write_check_report(path: PathLike, summary: CheckSummary) -> None:
    ordered = sorted(summary.scans, key=lambda scan: _URGENCY[scan.shown_status])
    write_page(path, "check.html", summary=summary, scans=ordered)
