"""The `hemorrhage` task: slices of a plain head CT."""

import dataclasses
from functools import lru_cache
from typing import ClassVar

import numpy as np

from bagwise.io.scan import Scan, Volume
from bagwise.io.window import Window
from bagwise.tasks.base import Instances
from bagwise.tasks.ct import Millimetres, Slices, mean_slice, slab_spans
from bagwise.tasks.hemorrhage.artifacts import find_artifact
from bagwise.tasks.hemorrhage.brain import Brain, find_brain, resampled
from bagwise.tasks.hemorrhage.series import PLAIN_BRAIN
from bagwise.tasks.hemorrhage.sheets import HemorrhageSheets

_SEARCH_WINDOW = Window(40, 120)
_PICTURE_MM = 250.0  # Assumed for pictures, which state no size.
_RESAMPLED_SLICES_KEPT = 400
_THIN_SLICES_PER_SLAB = 6
_NO_BRAIN = "No brain inside a skull was found. Check that this is a head CT, and the right series."


class Hemorrhage(Slices):
    """As `Slices`, centred on the head. Only the slices that hold brain reach a model.

    Contrast studies are refused. Part of a head, streaks and motion rule out a negative result.

    Attributes:
        whole_scan_digest: Set for models of file format 1, which know their training scans by
            instances that were centred and averaged without regard to the brain.
    """

    name: ClassVar[str] = "hemorrhage"
    series_preference: ClassVar = PLAIN_BRAIN
    checks_coverage: ClassVar[bool] = True
    augmentation: ClassVar[frozenset[str]] = Slices.augmentation | {"flip"}
    sheet_conventions: ClassVar[HemorrhageSheets] = HemorrhageSheets()
    default_model: ClassVar[str] = "bleed-net"
    default_settings: ClassVar = {}
    chest_windows: ClassVar = ()
    format_1_settings: ClassVar = {"whole_scan_digest": True}
    default_sensitivity: ClassVar[float | None] = 0.9

    field_of_view: Millimetres = 250.0
    whole_scan_digest: bool = False

    @classmethod
    def rejection_reason(cls, scan: Scan) -> str | None:
        if scan.contrast and not scan.series_requested:
            return "Its only usable series was taken with contrast, which looks like blood."
        return None

    def transform(self, scan: Scan) -> Instances:
        is_thin = self._has_thin_slices(scan)
        volume = (scan.rough() if is_thin else scan).read()
        self._usable_windows(volume)
        if not volume.in_hu:
            return self._without_blank_slabs(scan, volume)
        shown = volume.window
        window = shown if shown and not shown.covers(_SEARCH_WINDOW) else _SEARCH_WINDOW
        side = _PICTURE_MM / max(volume.pixels.shape[1:])
        spacing = scan.spacing or (side, side)
        heights = np.array(scan.positions or self.slice_thickness * np.arange(len(volume.pixels)))

        # The head comes last, so the limit drops only a long scan's body.
        @lru_cache(_RESAMPLED_SLICES_KEPT)
        def coarse(index: int) -> np.ndarray:
            return resampled(volume.pixels[index], spacing)

        brain = find_brain(map(coarse, range(len(volume.pixels))), heights, window)
        if brain is None:
            instances = self._without_blank_slabs(scan, volume)
            return dataclasses.replace(instances, warning=_NO_BRAIN, out_of_scope=True)
        instances = self._slabs(scan, volume, brain.slices, brain.middle() if is_thin else None)
        if self.whole_scan_digest and scan.spacing:
            whole = self._slabs(scan, volume, slice(None))
            instances = dataclasses.replace(instances, digested=whole.data)
        spans = instances.spans[instances.relevant].tolist()
        slabs = [mean_slice(list(map(coarse, range(*span)))) for span in spans]
        masks = brain.masks[instances.picture_slices()[instances.relevant] - brain.slices.start]
        warnings = [_missing_ends(brain), find_artifact(slabs, masks)]
        return dataclasses.replace(instances, warning=" ".join(filter(None, warnings)) or None)

    def _has_thin_slices(self, scan: Scan) -> bool:
        """Whether slabs average enough slices to hide their finest noise."""
        if self.whole_scan_digest or not scan.positions:
            return False
        slabs = slab_spans(scan.positions, len(scan.positions), self.slice_thickness)
        return bool(np.median(np.diff(slabs)) >= _THIN_SLICES_PER_SLAB)

    def _centre(self, volume: Volume) -> np.ndarray:
        """The middle of the brain-like tissue in the upper half, clear of the face and table."""
        upper = volume.pixels[len(volume.pixels) // 2 :]
        sample = upper[:: max(1, len(upper) // 12), ::4, ::4]
        tissue = ((sample > 10) & (sample < 70)).sum(axis=0)
        if not volume.in_hu or not tissue.any():
            return super()._centre(volume)
        profiles = (tissue.sum(axis=1), tissue.sum(axis=0))
        return np.array([4 * np.average(np.arange(len(p)), weights=p) for p in profiles])


def _missing_ends(brain: Brain) -> str | None:
    missing = {"the base of the skull": brain.lacks_base, "the top of the head": brain.lacks_vertex}
    if not (ends := [end for end, is_missing in missing.items() if is_missing]):
        return None
    return (
        f"Only part of the head is shown: {' and '.join(ends)} {'is' if len(ends) == 1 else 'are'} "
        "missing. Export the whole series, or have the scan read."
    )
