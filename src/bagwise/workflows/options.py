"""The groups of options that the command line and the workflows share."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from bagwise.errors import BagwiseError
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


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What `listen` accepts. Past a limit, the sender is refused.

    Attributes:
        associations: How many may be open at once.
        object_mb: The largest object. It is held in memory while it arrives.
        spool_gb: All images that are kept.
    """

    associations: int = 10
    object_mb: float = 1000
    spool_gb: float = 100

    def __post_init__(self) -> None:
        if not all(0 < limit < math.inf for limit in vars(self).values()):
            raise BagwiseError("Each limit (--max-...) must be a number above 0.")
