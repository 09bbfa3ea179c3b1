"""A folder's pictures as scans."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from bagwise.errors import RefusedScanError
from bagwise.io import limits
from bagwise.io.discovery.naming import Name
from bagwise.io.discovery.tree import File, fingerprint
from bagwise.io.hounsfield import interpret
from bagwise.io.identifiers import natural_key, without_extension
from bagwise.io.memory import allocate
from bagwise.io.pictures.pixels import grey_pages, page_count
from bagwise.io.scan import Scan, Volume
from bagwise.io.window import Window

MASK_NAME = re.compile(r"(?<![a-z])(masks?|seg|segmentations?|labels?)(?![a-z])", re.I)
_LAST_NUMBER = re.compile(r"(.*?)(\d+)(\D*)", re.S)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PictureScan(Scan):
    files: tuple[File, ...] = field(repr=False)

    def _decode(self) -> Volume:
        pages = len(self.sources) // len(self.files)
        slices = (
            image
            for number, file in enumerate(self.files)
            for image in grey_pages(file, self.sources[number].removesuffix("#0"), pages)
        )
        first = next(slices)
        limits.check_size(len(self.sources), *first.shape)
        pixels = allocate((len(self.sources), *first.shape), first.dtype)
        pixels[0] = first
        for target, source, image in zip(pixels[1:], self.sources[1:], slices, strict=False):
            if (image.shape, image.dtype) != (first.shape, first.dtype):
                raise RefusedScanError(
                    f"{source} differs from {self.sources[0]} in size or bit depth. "
                    "Keep only the slices of one scan in a folder."
                )
            target[...] = image
        return interpret(pixels, self.image_window)


def group_pictures(files: Sequence[File]) -> dict[str, list[File]]:
    """One folder's pictures as scans in natural order, by what their names share."""
    files = [file for file in files if not MASK_NAME.search(file.parts[-1])] or files
    files = sorted(files, key=lambda file: natural_key(_stem(file)))
    groups, unnumbered = defaultdict(list), {}
    for file in files:
        if numbered := _LAST_NUMBER.fullmatch(_stem(file)):
            groups[f"{numbered[1]}{numbered[3]}".strip("_-.() ")].append(file)
        else:
            unnumbered[_stem(file)] = [file]
    if not groups:
        return unnumbered
    if all(len(group) == 1 for group in groups.values()):
        return {"": [group[0] for group in groups.values()]}
    return groups


def picture_scan(files: Sequence[File], name: Name, window: Window | None) -> Scan:
    sources = [name.source_of(file) or f"picture {n}" for n, file in enumerate(files)]
    pages = page_count(files[0]) if len(files) == 1 else 1
    if pages > 1:
        sources = [f"{sources[0]}#{page}" for page in range(min(pages, limits.SLICES))]
    numbers = [int(n[2]) for file in files if (n := _LAST_NUMBER.fullmatch(_stem(file)))]
    steps = [after - before for before, after in pairwise(numbers)]
    counted = steps.count(1) > len(steps) / 2
    gaps = [sources[n] for n, step in enumerate(steps) if counted and step > 1]
    refusal = None
    if steps.count(0) and len({_stem(file).lstrip("0") for file in files}) < len(files):
        refusal = "Two pictures have the same number. Keep one picture per slice."
    try:
        limits.check_size(max(len(sources), pages), 1, 1)
    except RefusedScanError as error:
        refusal = str(error)
    return PictureScan(
        id=name.id,
        identifiers=name.identifiers,
        fingerprint=fingerprint(files, window),
        files=tuple(files),
        sources=tuple(sources),
        image_window=window,
        series="pictures",
        incomplete=bool(gaps),
        repairs=(f"Slices are missing after {', '.join(gaps[:5])}.",) if gaps else (),
        refusal=refusal,
    )


def _stem(file: File) -> str:
    return without_extension(file.parts[-1])
