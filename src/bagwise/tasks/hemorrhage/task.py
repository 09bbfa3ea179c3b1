"""The `hemorrhage` task: slices of a plain head CT."""

import dataclasses
import re
from typing import ClassVar

import numpy as np

from bagwise.io.scan import Scan, Volume
from bagwise.tasks.base import Instances
from bagwise.tasks.ct import Millimetres, Slices
from bagwise.tasks.hemorrhage.cranium import cavity_mask, reference_channel

_FINDING = re.compile(r"ha?emorr?hag|bleed|(?<![a-z])ich(?![a-z])", re.IGNORECASE)
_SUBTYPE = re.compile(r"dural|arachnoid|ventricular|parenchymal|cerebral", re.IGNORECASE)
_PLAIN_WORD = re.compile(
    r"ha?emorr?hag\w*|bleed\w*|ich|any|acute|intracranial|brain|has|is|present|label|y|n|yes|no"
)
_ABSENCE = re.compile(
    r"(^|\b(is|has) )(no|not|non|without|free of|absence of) ?(\w+ ){0,2}(ha?emorr?hag|bleed|ich\b)"
    r"|(ha?emorr?hage|bleed|bleeding|ich) (free|absent|excluded|ruled out|negative)$"
)
_SMALLEST_CAVITY_MM2 = 3000


def names_plainly(heading: str) -> bool:
    """Whether a heading says hemorrhage and nothing more, unlike `prior ICH` or `ICH volume`."""
    is_plain = all(map(_PLAIN_WORD.fullmatch, _words(heading).split()))
    return is_plain and Hemorrhage.names_any(heading) and not names_absence(heading)


def names_absence(heading: str) -> bool:
    return bool(_ABSENCE.search(_words(heading)))


def _words(heading: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).casefold()
    return " ".join(re.findall(r"[^\W\d_]+", spaced))


class Hemorrhage(Slices):
    """As `Slices`, centred on the head. Contrast studies are refused, and other anatomy doubted."""

    name: ClassVar[str] = "hemorrhage"
    augmentation: ClassVar[frozenset[str]] = Slices.augmentation | {"flip"}

    field_of_view: Millimetres = 250.0

    @classmethod
    def names_finding(cls, column: str) -> bool:
        return bool(_FINDING.search(column))

    @classmethod
    def names_any(cls, column: str) -> bool:
        return super().names_any(column) or (
            cls.names_finding(column) and not _SUBTYPE.search(column)
        )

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
