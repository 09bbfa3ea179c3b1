"""CT windows."""

from typing import NamedTuple

import numpy as np

from bagwise.errors import BagwiseError


class Window(NamedTuple):
    """The range of Hounsfield units, `level` ± `width` / 2, that is shown from black to white."""

    level: float
    width: float

    @classmethod
    def parse(cls, value: "str | tuple[float, float]") -> "Window":
        """Read `"40/120"` or `(40, 120)`."""
        try:
            level, width = map(float, value.split("/") if isinstance(value, str) else value)
        except (TypeError, ValueError):
            level = width = np.nan
        if not (np.isfinite(level) and 0 < width < np.inf):
            raise BagwiseError(f"{value!r} is not a CT window. Write LEVEL/WIDTH, such as 40/120.")
        return cls(level, width)

    def __str__(self) -> str:
        return f"{self.level:g}/{self.width:g}"

    @property
    def low(self) -> float:
        return self.level - self.width / 2

    @property
    def high(self) -> float:
        return self.level + self.width / 2

    def covers(self, other: "Window") -> bool:
        return self.low <= other.low and other.high <= self.high
