"""Scans that are held in memory, for tests that are not about reading files."""

import hashlib
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from bagwise.io.scan import Scan, Volume
from bagwise.synthetic.heads import FIELD_OF_VIEW, draw_head


@dataclass(frozen=True, kw_only=True, eq=False)
class MemoryScan(Scan):
    volume: Volume = field(repr=False)
    reads: list = field(default_factory=list, repr=False)

    def _decode(self):
        self.reads.append(1)
        return self.volume


def scan_of(pixels, *, gap=5.0, in_hu=True, window=None, **fields):
    """A scan 240 mm across, unless `spacing` says otherwise."""
    name = hashlib.sha256(pixels.tobytes() + repr([gap, in_hu, window, fields]).encode())
    defaults = {
        "id": "scan",
        "fingerprint": name.hexdigest(),
        "positions": tuple(gap * np.arange(len(pixels))),
        "spacing": (FIELD_OF_VIEW / pixels.shape[-1],) * 2,
        "oriented": in_hu and window is None,
        "image_window": window,
    }
    return MemoryScan(volume=Volume(pixels=pixels, in_hu=in_hu, window=window), **defaults | fields)


@cache
def head(number, *, size=128, slices=6):
    """Hounsfield units and the mask of the bleed, which the odd heads have."""
    return draw_head(
        np.random.default_rng(number), bleeds=number % 2 == 1, size=size, slices=slices
    )


def head_scans(numbers, **shape):
    scans = [scan_of(head(number, **shape)[0], id=f"head-{number}") for number in numbers]
    return scans, np.array(numbers) % 2
