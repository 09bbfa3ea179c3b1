"""Small DICOM and NIfTI files of known content, written with pydicom and nibabel."""

import warnings
from pathlib import Path

import imagecodecs
import nibabel
import numpy as np
from pydicom import Dataset, FileMetaDataset, dcmwrite, uid
from pydicom.encaps import encapsulate

from bagwise import read_scans

ENCODERS = {
    uid.JPEGLosslessSV1: lambda a, bits: imagecodecs.jpeg8_encode(
        a.view(np.uint16) & (2**bits - 1), lossless=True, predictor=1, bitspersample=bits
    ),
    uid.JPEGLSLossless: lambda a, _: imagecodecs.jpegls_encode(a.view(np.uint16)),
    uid.JPEG2000Lossless: lambda a, _: imagecodecs.jpeg2k_encode(
        a, codecformat="j2k", reversible=True
    ),
}
SYNTAXES = [
    *(uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian),
    *(uid.DeflatedExplicitVRLittleEndian, uid.RLELossless, *ENCODERS),
]
SPACING = (6.0, 5.0)
LEFT, BACK = np.array([1.0, 0, 0]), np.array([0, 1.0, 0])


def phantom(slices=6, rows=32, columns=40, seed=0):
    """Hounsfield units with no symmetry: air, a block of tissue, and one mark a slice."""
    hu = np.full((slices, rows, columns), -1000, np.int16)
    tissue = hu[:, rows // 8 : -rows // 4, columns // 4 : -columns // 8]
    tissue[:] = np.random.default_rng(seed).integers(0, 70, tissue.shape)
    tissue[:, 0, :3] = 900 + np.arange(slices)[:, None]
    return hu


def make_uid(*words):
    return uid.generate_uid(entropy_srcs=list(map(str, words)))


def dataset(stored, *, key="a", series=2, syntax=uid.ExplicitVRLittleEndian, **tags):
    """A CT image of `(rows, columns)` or `(frames, rows, columns)`. A tag of None is left out."""
    data = Dataset()
    data.file_meta = FileMetaDataset()
    data.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    data.file_meta.MediaStorageSOPClassUID = tags.get("SOPClassUID") or uid.CTImageStorage
    instance = make_uid(key, series, tags.get("ImagePositionPatient"), tags.get("InstanceNumber"))
    data.file_meta.MediaStorageSOPInstanceUID = instance
    bits = tags.get("BitsStored", 16)
    usual = {
        "SOPClassUID": uid.CTImageStorage,
        "SOPInstanceUID": instance,
        "Modality": "CT",
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "PatientName": "Synthetic^Phantom",
        "PatientID": f"patient-{key}",
        "AccessionNumber": f"acc-{key}",
        "StudyInstanceUID": make_uid(key),
        "SeriesInstanceUID": make_uid(key, series),
        "SeriesNumber": series,
        "SliceThickness": 5,
        "PixelSpacing": list(SPACING),
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        "Rows": stored.shape[-2],
        "Columns": stored.shape[-1],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": stored.itemsize * 8,
        "BitsStored": bits,
        "HighBit": bits - 1,
        "PixelRepresentation": int(stored.dtype.kind == "i"),
        "RescaleSlope": 1,
        "RescaleIntercept": 0,
    }
    with warnings.catch_warnings(action="ignore"):
        for keyword, value in (usual | tags).items():
            if keyword.startswith("PixelPadding"):
                data.add_new(keyword, "SS" if value < 0 else "US", value)
            elif value is not None:
                setattr(data, keyword, value)
    stored = np.ascontiguousarray(stored)
    if syntax in ENCODERS:
        frames = stored.reshape(-1, *stored.shape[-2:])
        data.add_new("PixelData", "OB", encapsulate([ENCODERS[syntax](f, bits) for f in frames]))
    else:
        order = ">" if syntax == uid.ExplicitVRBigEndian else "<"
        data.add_new("PixelData", "OW", stored.astype(stored.dtype.newbyteorder(order)).tobytes())
    if syntax == uid.RLELossless:
        data.compress(syntax, generate_instance_uid=False)
    data.file_meta.TransferSyntaxUID = syntax
    return data


def save(data, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    data.preamble = bytes(128)
    with warnings.catch_warnings(action="ignore"):
        dcmwrite(path, data)
    return path


def write_series(folder, stored=None, *, heights=None, name="{series}_{n:03}.dcm", **tags):
    """One file a slice. A tag may be a function of the slice's number."""
    stored = phantom(6 if heights is None else len(heights)) if stored is None else stored
    heights = 5.0 * np.arange(len(stored)) if heights is None else heights
    paths = []
    for n, (image, height) in enumerate(zip(stored, heights, strict=True)):
        own = {"ImagePositionPatient": [0, 0, round(float(height), 3)], "InstanceNumber": n + 1}
        own |= {keyword: value(n) if callable(value) else value for keyword, value in tags.items()}
        path = Path(folder, name.format(n=n, series=tags.get("series", 2)))
        paths.append(save(dataset(image, **own), path))
    return paths


def lying(hu, *, transpose=False, flip_rows=False, flip_columns=False, tilt=0.0):
    """The same anatomy stored another way: the array, and the tags that say so."""
    angle = np.radians(tilt)
    across, down = LEFT, np.array([0, np.cos(angle), -np.sin(angle)])
    corner, spacing = np.zeros(3), list(SPACING)
    if flip_rows:
        hu, corner, down = hu[:, ::-1], corner + down * spacing[0] * (hu.shape[1] - 1), -down
    if flip_columns:
        corner = corner + across * spacing[1] * (hu.shape[2] - 1)
        hu, across = hu[:, :, ::-1], -across
    if transpose:
        hu, across, down, spacing = hu.swapaxes(1, 2), down, across, spacing[::-1]
    return hu, {
        "ImageOrientationPatient": np.round([*across, *down], 6).tolist(),
        "ImagePositionPatient": lambda n: np.round(corner + np.array([0, 0, 5 * n]), 4).tolist(),
        "PixelSpacing": spacing,
    }


def item(**tags):
    data = Dataset()
    data.update(tags)
    return data


def write_enhanced(path, hu, order, *, syntax=uid.ExplicitVRLittleEndian):
    """One multi-frame file. Odd slices have a rescale of their own, over the shared one."""

    def groups(n):
        own = item(PlanePositionSequence=[item(ImagePositionPatient=[0, 0, 5 * n])])
        if n % 2:
            own.PixelValueTransformationSequence = [item(RescaleSlope=1, RescaleIntercept=-2000)]
        return own

    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
        PixelMeasuresSequence=[item(PixelSpacing=list(SPACING), SliceThickness=5)],
        PixelValueTransformationSequence=[
            item(RescaleSlope=1, RescaleIntercept=-1024, RescaleType="HU")
        ],
    )
    moved = ("ImageOrientationPatient", "PixelSpacing", "SliceThickness")
    data = dataset(
        np.array([hu[n] + (2000 if n % 2 else 1024) for n in order], np.uint16),
        syntax=syntax,
        SOPClassUID=uid.EnhancedCTImageStorage,
        NumberOfFrames=len(order),
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=[groups(n) for n in order],
        **dict.fromkeys((*moved, "RescaleSlope", "RescaleIntercept")),
    )
    return save(data, path)


def nifti_image(values, *, tilt=0.0):
    """What a converter makes of the DICOM files of `lying(values, tilt=tilt)`: RAS, sheared."""
    angle = np.radians(tilt)
    affine = np.diag([-SPACING[1], 0, 5.0, 1])
    affine[1:3, 1] = -SPACING[0] * np.cos(angle), -SPACING[0] * np.sin(angle)
    return nibabel.Nifti1Image(np.ascontiguousarray(values.T), affine)


def only_scan(path, **options):
    (scan,) = read_scans(path, **options)
    return scan
