"""The user's masks, each joined to its scan."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from bagwise.errors import BagwiseError, RefusedScanError
from bagwise.io.discovery.tree import File, fingerprint, walk
from bagwise.io.identifiers import match_keys, without_extension
from bagwise.io.scan import Scan, Volume
from bagwise.io.volumes.scan import read_volume
from bagwise.utils.files import PathLike

_ENDING = re.compile(r"[-_. ](marrow|mask|seg|segmentation|label)s?$", re.I)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MaskedScan(Scan):
    """A scan that reads as `plain` does, and has a mask in one or more files."""

    plain: Scan = field(repr=False)
    masks: tuple[File, ...] = field(repr=False)

    def _decode(self) -> Volume:
        return self.plain.read()

    def mask(self, shape: tuple[int, ...]) -> np.ndarray:
        """Where any of the files is above zero. `shape` is that of the scan's pixels."""
        return np.logical_or.reduce([self._read_mask(file, shape) for file in self.masks])

    def _read_mask(self, file: File, shape: tuple[int, ...]) -> np.ndarray:
        try:
            values, layout = read_volume(file)
        except RefusedScanError as error:
            raise RefusedScanError(f"Its mask cannot be read. {error}") from error
        remedy = "Save the mask on the scan's own grid."
        if values.shape != shape:
            raise RefusedScanError(f"Its mask has {values.shape} voxels, not {shape}. {remedy}")
        if (
            self.spacing
            and layout.spacing
            and not np.allclose(layout.spacing, self.spacing, rtol=0.01)
        ):
            raise RefusedScanError(f"Its mask has another pixel size. {remedy}")
        if (
            self.positions
            and layout.positions
            and not np.allclose(layout.positions, self.positions, atol=1)
        ):
            raise RefusedScanError(f"Its mask's slices lie elsewhere in the patient. {remedy}")
        if values.min() < 0:
            raise RefusedScanError("Its mask has negative values, as a CT has. Check --masks.")
        return values >= 0.5


def with_masks(scans: Iterable[Scan], folder: PathLike) -> list[Scan]:
    """Give each scan its mask, or refuse it if it has none.

    The mask of scan `a` is `a.nii`, `a.nii.gz`, `a_mask.nii.gz`, or all NIfTI files in `a/`.
    """
    named = defaultdict(list)
    for file in walk(folder).files:
        if file.parts[-1].lower().endswith((".nii", ".nii.gz")):
            stem = without_extension(file.parts[-1])
            for name in {stem, _ENDING.sub("", stem), *file.parts[1:-1][-1:]}:
                named[match_keys(name)[0]].append(file)
    if not named:
        raise BagwiseError(
            f"There are no masks in {folder}. Masks are NIfTI files (.nii, .nii.gz)."
        )
    return [scan if scan.refusal else _masked(scan, named) for scan in scans]


def _masked(scan: Scan, named: dict[str, list[File]]) -> Scan:
    # A mask is named after the scan's folder, also where the ID is not.
    keys = [match_keys(name)[0] for name in (scan.id, *scan.identifiers.folders)]
    files = next((named[key] for key in keys if key in named), [])
    if not files:
        return dataclasses.replace(
            scan, refusal="It has no mask. Add one that is named as the scan."
        )
    if len({file.parts[:-1] for file in files}) > 1:
        return dataclasses.replace(scan, refusal="Several folders hold a mask of it. Keep one.")
    fields = {item.name: getattr(scan, item.name) for item in dataclasses.fields(Scan)}
    fields["fingerprint"] = fingerprint(files, scan.fingerprint)
    return MaskedScan(**fields, plain=scan, masks=tuple(files))
