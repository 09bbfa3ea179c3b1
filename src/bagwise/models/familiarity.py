"""Telling images that are unlike the training data, from a few plain statistics.

A network's own confidence cannot do this: a blank scan holds no evidence of disease, so it would
be the surest negative of all.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

# Each trait, and the least by which it must leave the training range to count.
_TRAITS = {"share of grey pixels": 0.5, "brightness": 20.0, "contrast": 0.4, "noise": 0.7}


def _traits(instances: np.ndarray) -> np.ndarray:
    """Of the first channel's pixels that are neither black nor white; logs but for brightness."""
    sample = instances[:: max(1, len(instances) // 16), 0, ..., ::4, :]
    here, beside = (sample[..., start:-1:2].astype(np.int16) for start in (0, 1))
    here = here[..., : beside.shape[-1]]
    grey = (here > 10) & (here < 245)
    if not grey.any():
        return np.array([np.log(1e-4), 0, 0, 0])
    low, middle, high = np.percentile(here[grey], [25, 50, 75])
    noise = np.median(np.abs(here - beside)[grey])
    return np.array([np.log(grey.mean() + 1e-4), middle, np.log1p(high - low), np.log1p(noise)])


@dataclass(frozen=True, eq=False)
class Familiarity:
    """The range of each trait over the training bags, widened by half."""

    lowest: np.ndarray
    highest: np.ndarray

    @classmethod
    def of(cls, bags: Iterable[np.ndarray]) -> "Familiarity":
        low, high = np.quantile([_traits(bag) for bag in bags], [0.01, 0.99], axis=0)
        margin = np.maximum((high - low) / 4, list(_TRAITS.values()))
        return cls(low - margin, high + margin)

    def objection(self, instances: np.ndarray) -> str | None:
        traits = _traits(instances)
        outside = (traits < self.lowest) | (traits > self.highest)
        names = [name for name, odd in zip(_TRAITS, outside, strict=True) if odd]
        return f"unlike the training data in {', '.join(names)}" if names else None
