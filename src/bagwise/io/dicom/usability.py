"""Telling CT slices in Hounsfield units from the other images of a study."""

import re

from bagwise.io.dicom.elements import Raw, code, number, numbers
from bagwise.io.dicom.records import BAD_RESCALE

_SECONDARY_CAPTURE = "1.2.840.10008.5.1.4.1.1.7"
_SCOUT = "a scout"
_CAPTURE = "a screen save or dose report"
_MAP = "a perfusion or spectral map, not in Hounsfield units"
_PROJECTION = "a projection or rendering"

_IMAGE_TYPES = {
    _SCOUT: r"LOCALIZER|SCOUT|TOPOGRAM|SURVIEW",
    _CAPTURE: r"SCREEN ?SAVE|DOSE\w*|\w* PROT|PATIENT_INFO",
    _MAP: r"PERFUSION|R?CB[FV]|MTT|TTP|TMAX|Z_?EFF|EFF_ATOMIC_NUM|ELECTRON_DENSITY|IODINE\w*"
    r"|MAT_(SPECIFIC|FRACTIONAL|VALUE_BASED)|SUBTRACTION",
    _PROJECTION: r"(\w+[ _])?MIP([ _]\w+)?|MINIP|MAX_IP|MIN_IP|VRT|PJN",
}
_DESCRIPTIONS = {
    _CAPTURE: r"dose (report|record|info)|patient protocol|screen ?(save|capture|shot)",
    _MAP: r"r?cb[fv]|mtt|ttp|tmax|iodine (map|density|overlay|no water)|z ?eff(ective)?",
    _PROJECTION: r"mips?|minip|vrt",
}


def why_unusable(raw: Raw, description: str, samples: int, bits: int) -> str:
    """What the image is, if not a CT slice in Hounsfield units. A missing tag rules nothing out."""
    modality = code(raw, "Modality").upper()
    if modality not in ("CT", ""):
        return f"{'MRI' if modality == 'MR' else modality[:16]}, not CT"
    image_type = f"{code(raw, 'ImageType')}\\{code(raw, 'FrameType')}".upper().split("\\")
    for kind, words in _IMAGE_TYPES.items():
        if any(re.fullmatch(words, value.strip()) for value in image_type):
            return kind
    if code(raw, "SOPClassUID").startswith(_SECONDARY_CAPTURE) or samples != 1:
        return _CAPTURE
    if code(raw, "BurnedInAnnotation").upper() == "YES":
        return "an image with text burned in"
    for kind, words in _DESCRIPTIONS.items():
        if re.search(rf"\b({words})\b", description.replace("_", " "), re.I):
            return kind
    unit = code(raw, "RescaleType").upper()
    if unit and not unit.startswith(("HU", "HOUNSFIELD", "HOUNDSFIELD")):
        return f"in the unit {unit[:16]!r}, not in Hounsfield units"
    if bits not in (16, 32):
        return f"a {bits}-bit picture, not in Hounsfield units"
    if "ModalityLUTSequence" in raw:
        return "stored with a lookup table in place of a slope and intercept"
    stated = [keyword for keyword in ("RescaleSlope", "RescaleIntercept") if code(raw, keyword)]
    if number(raw, "RescaleSlope") == 0 or any(number(raw, k) is None for k in stated):
        return BAD_RESCALE
    if not numbers(raw, "ImageOrientationPatient", 6) and ("SECONDARY" in image_type or not stated):
        return _CAPTURE
    return ""
