"""What a task knows about the label sheets of its field."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from bagwise.io.identifiers import Named
from bagwise.utils.files import PathLike

if TYPE_CHECKING:
    import pandas as pd


class ScanTable(NamedTuple):
    """A sheet with one row per scan, and what its layout says about its columns.

    Attributes:
        label_candidates: The only columns that can be the label, unless the user names another.
    """

    table: "pd.DataFrame"
    id_column: str | None = None
    label_candidates: Sequence[str] = ()


class SheetConventions:
    """Knows no finding. A task subclasses this to give its headings and its public sheets.

    Attributes:
        finding: The word for the finding in messages.
        headings: Usual headings of its label, which tell a header from a title.
    """

    finding: ClassVar[str] = "finding"
    headings: ClassVar[tuple[str, ...]] = ()

    def names_finding(self, heading: str) -> bool:
        """Whether a label column with this heading calls for the task."""
        return False

    def names_any(self, heading: str) -> bool:
        """Whether, among several label columns, this one says if there is any finding at all."""
        return heading.strip().casefold() == "any"

    def names_only_finding(self, heading: str) -> bool:
        """Whether the heading names the finding and nothing more, such as its history or size."""
        return heading.strip().casefold() == "any"

    def names_subtype(self, heading: str) -> bool:
        """Whether the heading names a kind of the finding, which a negative scan cannot have."""
        return False

    def names_absence(self, heading: str) -> bool:
        """Whether 1 or yes under this heading means that the finding is absent."""
        return False

    def scan_table(
        self, table: "pd.DataFrame", scans: Sequence[Named], path: PathLike
    ) -> ScanTable:
        """Rearrange the sheet of a public data set. Any other sheet stays as it is."""
        return ScanTable(table)

    def slice_table(self, table: "pd.DataFrame", path: PathLike) -> "pd.DataFrame | None":
        """A public sheet of slices as 1, 0 and NaN: a row per slice name, a column per label.

        The column `any` is the default label. Any other sheet gives None.
        """
        return None
