"""Telling images that are unlike the training data, from a few plain statistics.

A network's own confidence cannot do this: a blank scan holds no evidence of disease, so it would
be the surest negative of all.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

# Each trait, and the least by which it must fall below or rise above the training range to count.
# Low contrast is what hides a finding, so it is allowed least.
_TRAITS = {
    "share of grey pixels": (0.5, 0.5),
    "brightness": (20.0, 20.0),
    "contrast": (0.15, 0.5),
    "noise": (0.7, 0.7),
}


def _traits(instances: np.ndarray) -> np.ndarray:
    """Of the first channel's pixels that are neither black nor white; logs but for brightness."""
    sample = instances[:: max(1, len(instances) // 16), 0, ..., ::4, :]
    here, beside = (sample[..., start:-1:2].astype(np.int16) for start in (0, 1))
    here = here[..., : beside.shape[-1]]
    grey = (here > 10) & (here < 245)
    if not grey.any():
        return np.array([np.log(1e-4), 0, 0, 0])
    cumulative = np.bincount(here[grey], minlength=256).cumsum() / grey.sum()
    levels = np.interp(np.linspace(0.05, 0.95, 19), cumulative, np.arange(256))
    # The width of the densest fifth follows the window, and hardly the anatomy in view.
    contrast = (levels[4:] - levels[:-4]).min()
    noise = np.median(np.abs(here - beside)[grey])
    return np.array([np.log(grey.mean() + 1e-4), levels[9], np.log1p(contrast), np.log1p(noise)])


@dataclass(frozen=True, eq=False)
class OutOfDistributionCheck:
    """The range of each trait over the training bags, with a margin."""

    lowest: np.ndarray
    highest: np.ndarray

    @classmethod
    def fit(cls, bags: Iterable[np.ndarray]) -> "OutOfDistributionCheck":
        low, high = np.quantile([_traits(bag) for bag in bags], [0.01, 0.99], axis=0)
        below, above = np.maximum((high - low) / 5, np.transpose(list(_TRAITS.values())))
        return cls(low - below, high + above)

    def warning(self, instances: np.ndarray) -> str | None:
        """How a bag of images is unlike the training bags, if it is."""
        traits = _traits(instances)
        outside = (traits < self.lowest) | (traits > self.highest)
        names = [name for name, odd in zip(_TRAITS, outside, strict=True) if odd]
        if not names:
            return None
        return (
            f"The scan is unlike the training data in {', '.join(names)}. Check that it is the "
            "right series, in the right window."
        )
