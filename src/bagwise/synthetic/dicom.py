"""A volume as a valid series of CT Image Storage files."""

from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid

from bagwise.utils.files import write_atomically

_INTERCEPT = -1024


def write_series(
    folder: Path, hu: np.ndarray, *, key: str, spacing: float, thickness: float, body_part: str
) -> None:
    """Write `(slices, rows, columns)` HU, feet to head. `key` decides the IDs and UIDs."""
    image = _header(key, body_part)
    image.Rows, image.Columns = hu.shape[1:]
    image.PixelSpacing = [round(spacing, 6)] * 2
    image.SliceThickness = thickness
    corner = [round(-spacing * (length - 1) / 2, 4) for length in hu.shape[:0:-1]]
    stored = np.clip(hu - _INTERCEPT, 0, 4095).astype("<u2")
    for number, pixels in enumerate(stored):
        image.InstanceNumber = number + 1
        image.SOPInstanceUID = _uid(key, f"image {number}")
        image.ImagePositionPatient = [*corner, round(number * thickness, 4)]
        image.PixelData = pixels.tobytes()
        content = BytesIO()
        image.save_as(content, enforce_file_format=True)
        write_atomically(folder / f"{number:03d}.dcm", content.getvalue(), durable=False)


def _uid(key: str, part: str) -> str:
    return generate_uid(entropy_srcs=["bagwise synthetic", key, part])


def _header(key: str, body_part: str) -> Dataset:
    image = Dataset()
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    attributes: dict[Any, Any] = {
        "SOPClassUID": CTImageStorage,
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "Modality": "CT",
        "Manufacturer": "bagwise synthetic",
        "PatientName": "Synthetic^Phantom",
        "PatientID": f"SYNTHETIC-{key}",
        "PatientBirthDate": "",
        "PatientSex": "O",
        "PatientPosition": "HFS",
        "StudyInstanceUID": _uid(key, "study"),
        "StudyID": "1",
        "StudyDate": "20000101",
        "StudyTime": "120000",
        "StudyDescription": f"Synthetic CT {body_part.lower()}",
        "AccessionNumber": "",
        "ReferringPhysicianName": "",
        "SeriesInstanceUID": _uid(key, "series"),
        "SeriesNumber": 1,
        "SeriesDescription": "Synthetic axial",
        "BodyPartExamined": body_part,
        "FrameOfReferenceUID": _uid(key, "frame of reference"),
        "PositionReferenceIndicator": "",
        "AcquisitionNumber": 1,
        "KVP": 120,
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 16,
        "BitsStored": 12,
        "HighBit": 11,
        "PixelRepresentation": 0,
        "RescaleIntercept": _INTERCEPT,
        "RescaleSlope": 1,
        "WindowCenter": 40,
        "WindowWidth": 80,
    }
    image.update(attributes)
    return image
