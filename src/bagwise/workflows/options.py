"""How to read data and label sheets: the options that the workflows share."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from bagwise.utils.files import PathLike


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read DATA.

    Attributes:
        image_window: The CT window that 8-bit pictures show, such as `"40/120"`.
        series: Overrides of the series choice, by scan ID; the key `"*"` applies to every scan.
        masks: A folder of masks named as the scans, for tasks that use them.
    """

    image_window: str | None = None
    series: Mapping[str, str] = field(default_factory=dict)
    masks: PathLike | None = None


@dataclass(frozen=True, kw_only=True)
class Columns:
    """How to read a label sheet. Each is needed only where the sheet is ambiguous.

    Attributes:
        id: The column that names the scans.
        labels: The label column, or several for several labels at once.
        group: The column that names the patients.
        positive: The label that means positive.
        classes: The labels, when there are more than two.
        per_patient: Give a patient's label to each of that patient's studies.
    """

    id: str | None = None
    labels: tuple[str, ...] = ()
    group: str | None = None
    positive: str | None = None
    classes: tuple[str, ...] = ()
    per_patient: bool = False
