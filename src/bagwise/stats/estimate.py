"""A figure with its 95% interval."""

import math
from collections.abc import Callable
from dataclasses import asdict, astuple, dataclass

TAIL = 0.025


@dataclass(frozen=True)
class Estimate:
    """NaN stands for what the data cannot give, such as the AUC of one class."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan

    def __format__(self, spec: str) -> str:
        spec = spec or ".3f"
        if math.isnan(self.value):
            return "n/a"
        if math.isnan(self.low):
            return f"{self.value:{spec}}"
        return f"{self.value:{spec}} ({self.low:{spec}} to {self.high:{spec}})"

    def __str__(self) -> str:
        return format(self)

    def as_json(self) -> dict[str, float | None]:
        return {name: None if math.isnan(part) else part for name, part in asdict(self).items()}

    def map(self, rising: Callable[[float], float]) -> "Estimate":
        """The estimate of a rising function of this figure."""
        return Estimate(*(math.nan if math.isnan(x) else rising(x) for x in astuple(self)))

    def with_exact_bound(self, trials: int) -> "Estimate":
        """Give a share of exactly 0 or 1 the Clopper-Pearson interval of that many trials.

        Resampling a faultless result only repeats it, which would claim certainty.
        """
        if self.value not in (0, 1) or math.isnan(self.low):
            return self
        bound = TAIL ** (1 / trials)
        return Estimate(1.0, bound, 1.0) if self.value else Estimate(0.0, 0.0, 1 - bound)


def exact_rate(hits: float, trials: int) -> Estimate:
    """A rate with the Clopper-Pearson interval. A trial that partly hit counts in part."""
    from scipy.special import betaincinv

    hits = round(float(hits), 9)
    low = betaincinv(hits, trials - hits + 1, TAIL) if hits else 0
    high = betaincinv(hits + 1, trials - hits, 1 - TAIL) if hits < trials else 1
    return Estimate(hits / trials, float(low), float(high))
