"""Telling CT slices in Hounsfield units from the other images of a study."""

import re

from bagwise.io.dicom.headers.elements import Raw, code, number, numbers
from bagwise.io.dicom.headers.records import BAD_RESCALE
from bagwise.io.dicom.headers.wording import says

_SECONDARY_CAPTURE = "1.2.840.10008.5.1.4.1.1.7"
_SCOUT = "a scout"
SCREEN_SAVE = "a screen save or dose report"
_MAP = "a perfusion or spectral map, not in Hounsfield units"
_PROJECTION = "a projection or rendering"

_IMAGE_TYPES = {
    _SCOUT: r"LOCALIZER|SCOUT|TOPOGRAM|SURVIEW",
    SCREEN_SAVE: r"SCREEN ?SAVE|DOSE\w*|\w* PROT|PATIENT_INFO",
    _MAP: r"PERFUSION|R?CB[FV]|MTT|TTP|TMAX|Z_?EFF|EFF_ATOMIC_NUM|ELECTRON_DENSITY|IODINE\w*"
    r"|MAT_(SPECIFIC|FRACTIONAL|VALUE_BASED)|MAT_(REMOVED|MODIFIED)|SUBTRACTION",
    _PROJECTION: r"(\w+[ _])?MIP([ _]\w+)?|MINIP|MAX_IP|MIN_IP|VRT|PJN|MAXIMUM|MINIMUM"
    r"|(VOLUME|SURFACE)_RENDER",
}
_DESCRIPTIONS = {
    SCREEN_SAVE: r"dose (report|record|info)|patient protocol|screen ?(save|capture|shot)",
    _MAP: r"r?cb[fv]|mtt|ttp|tmax|iodine (map|density|overlay|no water)|z ?eff(ective)?",
    _PROJECTION: r"mips?|minip|vrt",
}
_SPECTRAL = r"vmi|vnc|vue|mono ?e\w*|mono\+|\d+ ?kev|kev"
_TYPE_TAGS = ("ImageType", "FrameType", "VolumeBasedCalculationTechnique")
# Toolkits that rewrite a file call its unit "unspecified", whatever it is.
_UNSPECIFIED = ("US", "UNSPECIFIED", "NONE", "NORMALIZED", "UNKNOWN")


def why_unsuitable(raw: Raw, description: str, samples: int, bits: int) -> str:
    """What the image is, if not a CT slice in Hounsfield units. A missing tag rules nothing out."""
    modality = code(raw, "Modality").upper()
    is_placed = bool(numbers(raw, "ImageOrientationPatient", 6))
    has_rescale = bool(code(raw, "RescaleSlope") or code(raw, "RescaleIntercept"))
    if modality not in ("CT", "") and not (modality in ("OT", "SC") and is_placed and has_rescale):
        return f"{'MRI' if modality == 'MR' else modality[:16]}, not CT"
    image_type = _image_type(raw)
    for kind, words in _IMAGE_TYPES.items():
        if any(re.fullmatch(words, value) for value in image_type):
            return kind
    if samples != 1 or (is_secondary_capture(raw) and not (is_placed and bits > 8)):
        return SCREEN_SAVE
    if code(raw, "BurnedInAnnotation").upper() == "YES":
        return "an image with text burned in"
    for kind, words in _DESCRIPTIONS.items():
        if re.search(rf"\b({words})\b", description.replace("_", " "), re.I):
            return kind
    unit = code(raw, "RescaleType").upper()
    if unit not in _UNSPECIFIED and not _is_hu(unit):
        return f"in the unit {unit[:16]!r}, not in Hounsfield units"
    if reason := why_unreadable(raw, bits):
        return reason
    return SCREEN_SAVE if not is_placed and ("SECONDARY" in image_type or not has_rescale) else ""


def why_unreadable(raw: Raw, bits: int) -> str:
    """What stands between a grey image's stored values and real ones, even with `--series`."""
    if bits not in (16, 32):
        return f"a {bits}-bit picture, not in Hounsfield units"
    if "ModalityLUTSequence" in raw:
        return "stored with a lookup table in place of a slope and intercept"
    stated = [keyword for keyword in ("RescaleSlope", "RescaleIntercept") if code(raw, keyword)]
    if number(raw, "RescaleSlope") == 0 or any(number(raw, k) is None for k in stated):
        return BAD_RESCALE
    return ""


def states_hu(raw: Raw) -> bool:
    is_ct = code(raw, "Modality").upper() in ("CT", "") and not is_secondary_capture(raw)
    return is_ct and _is_hu(code(raw, "RescaleType").upper())


def is_secondary_capture(raw: Raw) -> bool:
    return code(raw, "SOPClassUID").startswith(_SECONDARY_CAPTURE)


def is_spectral(raw: Raw, description: str) -> bool:
    return "VMI" in _image_type(raw) or says(description, _SPECTRAL)


def _is_hu(unit: str) -> bool:
    """`HU_MOD` is a spectral image in which a material was removed or made brighter."""
    return not unit or (unit.startswith(("HU", "HOUNSFIELD", "HOUNDSFIELD")) and "MOD" not in unit)


def _image_type(raw: Raw) -> list[str]:
    return [value.strip() for tag in _TYPE_TAGS for value in code(raw, tag).upper().split("\\")]
