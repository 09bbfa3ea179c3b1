"""The few header fields that results keep, so that they can be scored by subgroup."""

import re

TITLES = {
    "Manufacturer": "Maker",
    "ManufacturerModelName": "Scanner model",
    "ConvolutionKernel": "Kernel",
    "SliceThickness": "Slice thickness",
    "PatientAge": "Age",
    "PatientSex": "Sex",
}
"""By DICOM keyword. Only an age's group is kept, and never a date."""

# Ages of 90 and over are rare enough to identify a patient, so they are one group.
AGE_GROUPS = {0: "0 to 17", 18: "18 to 39", 40: "40 to 64", 65: "65 to 89", 90: "90 and over"}

_UNITS_PER_YEAR = {"": 1, "Y": 1, "M": 12, "W": 52, "D": 365}
_OLDEST = 125


def age_group(age: str, birth_date: str, study_date: str) -> str:
    """From PatientAge, or else from the two dates. Empty for what anonymisers leave there."""
    years = -1
    born, scanned = (re.sub(r"\D", "", date) for date in (birth_date, study_date))
    if (stated := re.fullmatch(r"(\d{1,3}) ?([YMWD]?)", age.upper())) and int(stated[1]):
        years = int(stated[1]) // _UNITS_PER_YEAR[stated[2]]
    elif len(born) == len(scanned) == 8 and "19000101" < born < scanned:
        years = (int(scanned) - int(born)) // 10_000
    return AGE_GROUPS[max(a for a in AGE_GROUPS if a <= years)] if 0 <= years <= _OLDEST else ""
