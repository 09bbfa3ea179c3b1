"""Histopathology images: every picture file is a scan of its own."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np

from bagwise.errors import BagwiseError, RefusedScanError, how_to_install
from bagwise.io.discovery.archives import archive_format
from bagwise.io.discovery.candidates import (
    Candidate,
    archive_candidates,
    closed_candidates,
)
from bagwise.io.discovery.naming import Name, ScanFiles, name_scans
from bagwise.io.discovery.scans import Scans
from bagwise.io.discovery.tree import File, fingerprint, walk
from bagwise.io.identifiers import natural_key
from bagwise.io.scan import Scan, Volume
from bagwise.io.slides import scanners
from bagwise.io.slides.pixels import DECODING_ERRORS, Level, NeedsOpenSlideError, open_level
from bagwise.utils.files import PathLike

_FORMATS = {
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
_UNREAD, _SEVERAL_FILES = {"vsi", "isyntax"}, {"mrxs", "vms", "vmu"}
_TIFFS = {"tif", "tiff", "btf", "svs", "ndpi"}
_SUFFIXES = {"png", "jpg", "jpeg", "bmp", *_TIFFS, *_FORMATS}
_PREVIEW = 4096


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Slide(Scan):
    """`shape` is the full image's. `pixels()` is a grey preview of at most 4096 pixels a side.

    Attributes:
        origin: Where the scanner began, if it scanned only a part of the glass slide.
    """

    file: File
    shape: tuple[int, int] = (0, 0)
    origin: tuple[int, int] = (0, 0)
    by_openslide: bool = False

    def __repr__(self) -> str:
        if self.refusal:
            return f"Slide({self.id!r}, refused: {self.refusal})"
        microns = f" of {1000 * self.spacing[0]:.3g} microns" if self.spacing else ""
        return f"Slide({self.id!r}, {self.shape[1]:,} x {self.shape[0]:,} pixels{microns})"

    @contextmanager
    def level(self, shrink: float = 1) -> Iterator[Level]:
        """The RGB image in bands, from a stored level that is at most `shrink` times smaller."""
        if self.refusal:
            raise RefusedScanError(self.refusal)
        try:
            self.file.require_unchanged()
            if self.by_openslide:
                with scanners.open_scanned_level(self.file.path, shrink) as level:
                    yield level
            else:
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
    companions = _companions(tree.files)
    parts_of_slides = {file for files in companions.values() for file in files}
    candidates = [
        Candidate(ScanFiles([file.parts]), partial(_slide, file, companions.get(file, ())))
        for file in tree.files
        if _suffix(file) in _SUFFIXES and "." in file.parts[-1] and file not in parts_of_slides
    ]
    candidates += archive_candidates([f for f in tree.files if archive_format(f.parts[-1], b"")])
    candidates += closed_candidates(tree)
    if not candidates:
        raise BagwiseError(
            f"There are no images in {path}: none of its {len(tree.files):,} files is a PNG, "
            "JPEG, BMP, TIFF or a scanner's slide. Check the path."
        )
    names = name_scans([candidate.files for candidate in candidates], tree)
    scans = [candidate.build(name) for candidate, name in zip(candidates, names, strict=True)]
    scans.sort(key=lambda scan: natural_key(scan.id))
    skipped = len(tree.files) + len(tree.closed) - len(scans) - len(parts_of_slides)
    return Scans(tuple(scans), skipped=skipped)


def _companions(files: Sequence[File]) -> dict[File, list[File]]:
    """For each slide that is stored in several files, the others."""
    indexes = {file.parts: file for file in files if _suffix(file) in _SEVERAL_FILES}
    companions: dict[File, list[File]] = {index: [] for index in indexes.values()}
    by_folder = defaultdict(list)
    for parts, index in indexes.items():
        by_folder[parts[:-1]].append((parts[-1].rpartition(".")[0], index))
    for file in files:
        for depth in (-1, -2) if file.parts not in indexes else ():
            for stem, index in by_folder.get(file.parts[:depth], ()):
                # Hamamatsu's lie beside the index, and 3DHISTECH's in a folder of its name.
                if _suffix(index) == "mrxs":
                    belongs = depth == -2 and file.parts[-2] == stem
                else:
                    rest = file.parts[-1].removeprefix(stem)
                    belongs = depth == -1 and rest != file.parts[-1] and not rest[:1].isalnum()
                companions[index] += [file] * belongs
    return companions


def _suffix(file: File) -> str:
    return file.parts[-1].rpartition(".")[2].lower()


def _slide(file: File, companions: Sequence[File], name: Name) -> Slide:
    suffix = _suffix(file)
    has_own_format = suffix in _FORMATS or suffix in _TIFFS
    vendor = scanners.vendor_of(file.path) if has_own_format and file.member is None else None

    def opened(*, by_openslide: bool) -> Slide:
        slide = Slide(
            id=name.id,
            identifiers=name.identifiers,
            fingerprint=fingerprint([file, *companions], "slide", by_openslide),
            sources=(name.source_of(file) or "image",),
            file=file,
            by_openslide=by_openslide,
        )
        try:
            if suffix in _FORMATS and not by_openslide:
                raise NeedsOpenSlideError(
                    f"It is a slide in the {_FORMATS[suffix]} format.", has_overview=True
                )
            with slide.level() as (shape, _, microns, origin):
                return dataclasses.replace(
                    slide,
                    shape=shape,
                    origin=origin,
                    spacing=(microns / 1000, microns / 1000) if microns else None,
                    series=f"{shape[1]} x {shape[0]} image",
                )
        except NeedsOpenSlideError as error:
            # As a plain TIFF, a scanner's file would give its first picture: the overview.
            if vendor == scanners.PLAIN_TIFF and not error.has_overview:
                return opened(by_openslide=True)
            return dataclasses.replace(slide, refusal=f"{error} {_remedy(file)}")
        except RefusedScanError as error:
            return dataclasses.replace(slide, refusal=str(error))

    return opened(by_openslide=vendor not in (None, scanners.PLAIN_TIFF))


def _remedy(file: File) -> str:
    """What to do about a slide that OpenSlide was needed for, and did not take."""
    export = "export it from its viewer as a tiled 8-bit RGB TIFF."
    if _suffix(file) in _UNREAD:
        return f"That is not read, so {export}"
    if file.member is not None:
        return "That cannot be read inside a zip. Unpack it first."
    if scanners.openslide_module() is None:
        return f"That needs OpenSlide. {how_to_install('slides')}"
    return f"OpenSlide does not recognise it. Copy it with any files that belong to it, or {export}"
