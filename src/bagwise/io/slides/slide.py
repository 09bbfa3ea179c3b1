"""Histopathology images: every picture file is a scan of its own."""

import dataclasses
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from bagwise.errors import BagwiseError, RefusedScanError
from bagwise.io.discovery.archives import archive_format
from bagwise.io.discovery.candidates import Candidate, archive_candidates, unreadable
from bagwise.io.discovery.naming import Name, ScanFiles, name_scans
from bagwise.io.discovery.scans import Scans
from bagwise.io.discovery.tree import File, fingerprint, walk
from bagwise.io.identifiers import natural_key
from bagwise.io.scan import Scan, Volume
from bagwise.io.slides.pixels import DECODING_ERRORS, Level, open_level, unread_format
from bagwise.utils.files import PathLike

_UNREAD_FORMATS = {
    "scn": "Leica SCN",
    "mrxs": "3DHISTECH MRXS",
    "vsi": "Olympus VSI",
    "czi": "Zeiss CZI",
    "bif": "Ventana BIF",
    "vms": "Hamamatsu VMS",
    "vmu": "Hamamatsu VMU",
    "isyntax": "Philips iSyntax",
    "svslide": "Sakura",
}
_SLIDE_NAME = re.compile(
    rf"\.(png|jpe?g|bmp|tiff?|btf|svs|ndpi|{'|'.join(_UNREAD_FORMATS)})$", re.I
)
_PREVIEW = 4096


@dataclass(frozen=True, kw_only=True, eq=False)
class Slide(Scan):
    """`shape` is the full image's. `pixels()` is a grey preview of at most 4096 pixels a side."""

    file: File = field(repr=False)
    shape: tuple[int, int] = (0, 0)

    @contextmanager
    def level(self, shrink: float = 1) -> Iterator[Level]:
        """The RGB image in bands, from a stored level that is at most `shrink` times smaller."""
        if self.refusal:
            raise RefusedScanError(self.refusal)
        try:
            self.file.require_unchanged()
            with self.file.open() as stream, open_level(stream, shrink) as level:
                yield level
        except BagwiseError:
            raise
        except DECODING_ERRORS as error:
            raise RefusedScanError(
                "The image is damaged, cut short or in an unknown form. Copy or export it again."
            ) from error

    def _decode(self) -> Volume:
        with self.level(max(self.shape) / _PREVIEW) as level:
            step = -(-max(level.shape) // _PREVIEW)
            parts, top = [], 0
            for band in level.bands:
                parts.append(band[-top % step :: step, ::step].mean(axis=2).astype(np.int16))
                top += len(band)
        return Volume(pixels=np.concatenate(parts)[None], in_hu=False)


def read_slides(path: PathLike) -> Scans:
    """Find the images in a folder, zip or file, for the `tiles` task. Only headers are read."""
    tree = walk(path)
    files = [file for file in tree.files if _SLIDE_NAME.search(file.parts[-1])]
    candidates = [Candidate(ScanFiles([file.parts]), partial(_slide, file)) for file in files]
    candidates += archive_candidates([f for f in tree.files if archive_format(f.parts[-1], b"")])
    candidates += [
        Candidate(ScanFiles([parts]), partial(unreadable, why))
        for parts, why in tree.closed.items()
    ]
    if not candidates:
        raise BagwiseError(
            f"There are no images in {path}: none of its {len(tree.files):,} files is a PNG, "
            "JPEG, BMP, TIFF or SVS. Check the path."
        )
    names = name_scans([candidate.files for candidate in candidates], tree)
    scans = [candidate.build(name) for candidate, name in zip(candidates, names, strict=True)]
    scans.sort(key=lambda scan: natural_key(scan.id))
    return Scans(tuple(scans), skipped=len(tree.files) + len(tree.closed) - len(scans))


def _slide(file: File, name: Name) -> Slide:
    slide = Slide(
        id=name.id,
        identifiers=name.identifiers,
        fingerprint=fingerprint([file], "slide"),
        sources=(name.source_of(file) or "image",),
        file=file,
    )
    if unread := _UNREAD_FORMATS.get(file.parts[-1].rpartition(".")[2].lower()):
        return dataclasses.replace(slide, refusal=unread_format(unread))
    try:
        with slide.level() as (shape, _, microns):
            return dataclasses.replace(
                slide,
                shape=shape,
                spacing=(microns / 1000, microns / 1000) if microns else None,
                series=f"{shape[1]} x {shape[0]} image",
            )
    except RefusedScanError as error:
        return dataclasses.replace(slide, refusal=str(error))
