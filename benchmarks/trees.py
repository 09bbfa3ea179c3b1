"""Generated exports for the reading benchmarks."""

from io import BytesIO
from pathlib import Path

import imagecodecs
import nibabel
import numpy as np
import pydicom
from pydicom.encaps import encapsulate
from pydicom.uid import JPEG2000Lossless, JPEGLosslessSV1

from bagwise.synthetic import heads
from bagwise.synthetic.dicom import write_series

FORMATS = ("plain DICOM", "JPEG Lossless", "JPEG 2000", "NIfTI")
_ENCODERS = {
    "JPEG Lossless": (
        JPEGLosslessSV1,
        lambda image: imagecodecs.jpeg8_encode(
            image.view(np.uint16), lossless=True, predictor=1, bitspersample=16
        ),
    ),
    "JPEG 2000": (
        JPEG2000Lossless,
        lambda image: imagecodecs.jpeg2k_encode(image, codecformat="j2k", reversible=True),
    ),
}
_STAMP = "9" * 7
_PRIVATE_ELEMENTS = 100


def write_tree(folder: Path, kind: str, *, studies: int, slices: int, size: int) -> None:
    """One synthetic head, copied under new identities. `kind` is one of `FORMATS`."""
    hu, _ = heads.draw_head(np.random.default_rng(0), bleeds=True, size=size, slices=slices)
    spacing = 240 / size
    if kind == "NIfTI":
        image = nibabel.Nifti1Image(hu.T, np.diag([-spacing, -spacing, 5, 1]))
        templates = {"ct.nii.gz": imagecodecs.gzip_encode(image.to_bytes(), level=1)}
    else:
        write_series(
            folder / "template", hu, key="template", spacing=spacing, thickness=5, body_part="HEAD"
        )
        templates = {path.name: _stamped(path, kind) for path in (folder / "template").iterdir()}
        for name in templates:
            (folder / "template" / name).unlink()
        (folder / "template").rmdir()
    for study in range(studies):
        (home := folder / f"study-{study:04}").mkdir(parents=True)
        for name, content in templates.items():
            own = f"2.25.{1_000_000 + study}".encode()
            (home / name).write_bytes(content.replace(f"2.25.{_STAMP}".encode(), own))


def _stamped(path: Path, kind: str) -> bytes:
    """A file with placeholders for its identity, and as many elements as a scanner writes."""
    data = pydicom.dcmread(path)
    data.PatientID = f"2.25.{_STAMP}"
    data.StudyInstanceUID = f"2.25.{_STAMP}.1"
    data.SeriesInstanceUID = f"2.25.{_STAMP}.2"
    data.SOPInstanceUID = f"2.25.{_STAMP}.3.{data.InstanceNumber}"
    block = data.private_block(0x0019, "SYNTHETIC", create=True)
    for element in range(_PRIVATE_ELEMENTS):
        block.add_new(element, "DS", element)
    compress(data, kind).save_as(buffer := BytesIO())
    return buffer.getvalue()


def compress(data: pydicom.Dataset, kind: str) -> pydicom.Dataset:
    if kind in _ENCODERS:
        syntax, encode = _ENCODERS[kind]
        data.add_new("PixelData", "OB", encapsulate([encode(data.pixel_array)]))
        data.file_meta.TransferSyntaxUID = syntax
    return data
