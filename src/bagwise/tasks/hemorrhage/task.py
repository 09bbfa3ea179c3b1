"""The `hemorrhage` task: slices of a plain head CT."""

import dataclasses
from typing import ClassVar

import numpy as np

from bagwise.io.scan import Scan, Volume
from bagwise.tasks.base import Instances
from bagwise.tasks.ct import Millimetres, Slices
from bagwise.tasks.hemorrhage.cranium import cavity_mask, reference_channel
from bagwise.tasks.hemorrhage.sheets import HemorrhageSheets

_SMALLEST_CAVITY_MM2 = 3000


class Hemorrhage(Slices):
    """As `Slices`, centred on the head. Contrast studies are refused, and other anatomy doubted."""

    name: ClassVar[str] = "hemorrhage"
    augmentation: ClassVar[frozenset[str]] = Slices.augmentation | {"flip"}
    sheet_conventions: ClassVar[HemorrhageSheets] = HemorrhageSheets()
    default_model: ClassVar[str] = "bleed-net"
    default_settings: ClassVar = {}

    field_of_view: Millimetres = 250.0

    @classmethod
    def objection(cls, scan: Scan) -> str | None:
        if scan.contrast:
            return "Its only usable series was taken with contrast, which looks like blood."
        return None

    def cut(self, scan: Scan) -> Instances:
        instances = super().cut(scan)
        if self._shows_a_head(instances.data):
            return instances
        return dataclasses.replace(instances, doubt="no brain inside a skull was found")

    def _shows_a_head(self, data: np.ndarray) -> bool:
        windows = self.default_windows if self.windows is None else self.windows
        if not windows:
            return True
        channel, step = reference_channel(windows), max(1, self.image_size // 256)
        pixel_area = (step * self.field_of_view / self.image_size) ** 2
        # The widest slices lie a little above the middle, so the search usually ends at once.
        for index in np.argsort(np.abs(np.arange(len(data)) - 0.6 * len(data))):
            image = np.ascontiguousarray(data[index, channel, ::step, ::step])
            if cavity_mask(image[None], windows[channel]).sum() * pixel_area > _SMALLEST_CAVITY_MM2:
                return True
        return False

    def _centre(self, volume: Volume) -> np.ndarray:
        """The middle of the brain-like tissue in the upper half, clear of shoulders and table."""
        upper = volume.pixels[len(volume.pixels) // 2 :]
        sample = upper[:: max(1, len(upper) // 12), ::4, ::4]
        tissue = ((sample > 10) & (sample < 70)).sum(axis=0)
        if not volume.in_hu or not tissue.any():
            return super()._centre(volume)
        profiles = (tissue.sum(axis=1), tissue.sum(axis=0))
        return np.array([4 * np.average(np.arange(len(p)), weights=p) for p in profiles])
