"""A volume file of any format as a scan."""

import dataclasses
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from bagwise.errors import RefusedScanError
from bagwise.io.discovery.naming import Name
from bagwise.io.discovery.tree import File, fingerprint
from bagwise.io.geometry import Grid
from bagwise.io.hounsfield import AIR, DARKER_THAN_TISSUE, interpret_volume
from bagwise.io.scan import Scan, Volume
from bagwise.io.volumes.layout import Layout, layout_of
from bagwise.io.volumes.metaimage import metaimage_header
from bagwise.io.volumes.nifti import GZIP, has_nifti_magic, nifti_header
from bagwise.io.volumes.nrrd import nrrd_header
from bagwise.io.volumes.voxels import VolumeHeader, read_voxels
from bagwise.io.window import Window

VOLUME_SUFFIXES = (".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd", ".hdr", ".hdr.gz")
_METAIMAGE = re.compile(rb"(\w+ *=.*\n)*?(NDims|ObjectType *= *Image)\b")
_SCOUT = (
    "It is a scout or another single picture from the front or side, and not a series of axial "
    "slices. Move it out of the data."
)


class VolumeFile(NamedTuple):
    """A file with what its header says, or with the reason why it is no scan."""

    file: File
    header: VolumeHeader | None = None
    layout: Layout | None = None
    refusal: str | None = None

    @property
    def files(self) -> list[File]:
        """All that belong to it, since a header may be detached."""
        others = (*self.header.files, *self.header.companions) if self.header else ()
        return list(dict.fromkeys([self.file, *others]))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class VolumeFileScan(Scan):
    file: File = field(repr=False)

    def on_source_grid(self, values: np.ndarray) -> Grid:
        header = _header(self.file)
        return Grid(layout_of(header).as_stored(values), header.steps, header.origin)

    def _decode(self) -> Volume:
        pixels, _ = read_volume(self.file)
        repairs: tuple[str, ...] = ()
        if pixels.dtype.kind == "f" and not np.isfinite([pixels.min(), pixels.max()]).all():
            missing = ~np.isfinite(pixels)
            if missing.all(axis=(1, 2)).any():
                raise RefusedScanError("A whole slice holds no numbers. Convert the scan again.")
            lowest = pixels.min(where=~missing, initial=np.inf)
            pixels[missing] = AIR if lowest < DARKER_THAN_TISSUE else lowest
            repairs = ("Pixels that held no number became background.",)
        volume = interpret_volume(pixels, self.image_window)
        return dataclasses.replace(volume, repairs=(*repairs, *volume.repairs))


def format_by_content(head: bytes) -> Callable[[File], VolumeHeader] | None:
    """The reader of the header that a file begins with, if that is a volume's."""
    if head.startswith(GZIP):
        with suppress(zlib.error):
            head = zlib.decompressobj(wbits=31).decompress(head, 348)
    elif head.startswith(b"NRRD000"):
        return nrrd_header
    elif _METAIMAGE.match(head):
        return metaimage_header
    return nifti_header if has_nifti_magic(head) else None


def open_volume(file: File) -> VolumeFile:
    header = None
    try:
        header = _header(file)
        layout = layout_of(header)
    except RefusedScanError as error:
        return VolumeFile(file, header, refusal=str(error))
    return VolumeFile(file, header, layout, _SCOUT if layout.is_scout else None)


def volume_scan(
    volume: VolumeFile,
    name: Name,
    *,
    window: Window | None,
    notes: tuple[str, ...] = (),
    patient: str | None = None,
) -> Scan:
    file, header, layout, refusal = volume
    common: dict[str, Any] = {
        "id": name.id,
        "identifiers": name.identifiers,
        "fingerprint": fingerprint(volume.files, window),
        "file": file,
        "series": header.format if header else "",
    }
    if refusal or not (header and layout):
        return VolumeFileScan(**common, refusal=refusal)
    source = name.source_of(file) or "volume"
    stored = range(layout.slices)[:: -1 if layout.head_first else 1]
    assumed = "in Analyze's usual one" if header.format == "Analyze" else "as stored"
    remarks = {
        f"The file states no orientation, so it is taken {assumed}.": not header.oriented,
        "It has a single slice, which is not a whole scan.": layout.slices == 1,
    }
    return VolumeFileScan(
        **common,
        sources=tuple(f"{source}#{index}" for index in stored),
        positions=layout.positions,
        spacing=layout.spacing,
        thickness=layout.thickness,
        tilt=layout.plane.tilt if header.oriented else None,
        oriented=header.oriented,
        image_window=window,
        patient=patient,
        incomplete=layout.slices == 1,
        notes=(*(remark for remark, applies in remarks.items() if applies), *notes),
    )


def read_volume(file: File) -> tuple[np.ndarray, Layout]:
    """The scaled values as `(slices, rows, columns)` in bagwise's orientation."""
    header = _header(file)
    layout = layout_of(header)
    with _refusing_damage():
        return layout.arrange(read_voxels(header)), layout


def _header(file: File) -> VolumeHeader:
    with _refusing_damage():
        with file.open() as stream:
            reader = format_by_content(stream.read(1024))
        is_metaimage = file.parts[-1].lower().endswith((".mha", ".mhd"))
        return (reader or (metaimage_header if is_metaimage else nifti_header))(file)


@contextmanager
def _refusing_damage() -> Iterator[None]:
    try:
        yield
    except (RefusedScanError, MemoryError, ImportError):
        raise
    except Exception:  # Parsers and decoders raise nearly every kind of error on damaged files.
        raise RefusedScanError(
            "The file is damaged, cut short or unreadable. Copy or convert it again."
        ) from None
