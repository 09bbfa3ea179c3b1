"""What a folder's name says about the scan in it."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from bagwise.io.identifiers import without_extension

VIEWER_FOLDER = re.compile(r"viewer|ihe_pdi|icons?|thumb|preview|resources|html|help", re.I)
_STUDY_COUNTER = re.compile(r"ST[UD]?[-_]?\d+|STUDY\d{5,}")
_SERIES_COUNTER = re.compile(r"S[ER]R?[-_]?\d+|(?i:series)[-_ ]?\d+")
_PATIENT_COUNTER = re.compile(r"PA\d+|PAT\d{5,}")
_NUMBERED_PATIENT = re.compile(r"(patient|pat|pt|p|subject|subj|sub|case)[-_ ]?\d+", re.I)
_UID_OR_DATE = re.compile(
    r"\d+(\.\d+){3,}|(19|20)\d\d([-_.]?\d\d){2}([-_ T]?\d{4,6})?|(\d\d[-_.]){2}(19|20)\d\d"
)
_GENERIC_WORDS = re.compile(
    r"ct|ncct|dicoms?|dcm|dicomdat|dicomobj|nifti|nii|images?|imaging|img|volume|raw|series|ses"
    r"|session|anat|unknown|unnamed|na|axial"
)
_COLLECTION = re.compile(
    r"(data(set)?|exports?|scans|studies|patients|cases|incoming|inbox|input|downloads|desktop"
    r"|documents|te?mp)?",
    re.I,
)


def is_generic(name: str, descriptions: Iterable[str] = ()) -> bool:
    """Whether the name could stand in any patient's folder, as those that programs give do.

    Args:
        descriptions: What the headers call the scan's series. Exports name folders after it.
    """
    stem = without_extension(name)
    if is_counter(stem) or is_patient_counter(stem) or re.match(r"(?i)ct \D|unknown ", stem):
        return True
    rest, dates = _UID_OR_DATE.subn(" ", stem)
    described = {word for text in descriptions for word in _words(text)}
    words = _words(rest)
    if not (words or dates) or any(
        len(number) > 2 and number not in described for number in words if number.isdigit()
    ):
        return False
    letters = [word for word in words if not word.isdigit()]
    is_dated_exam = bool(dates) and "ct" in letters
    is_known = all(word in described or _GENERIC_WORDS.fullmatch(word) for word in letters)
    return is_dated_exam or (is_known and bool(letters or dates))


def is_counter(name: str) -> bool:
    """Whether an export numbered a patient's studies or series so, starting anew for each."""
    return bool(_STUDY_COUNTER.fullmatch(name) or _SERIES_COUNTER.fullmatch(name))


def is_numbered_patient(name: str) -> bool:
    """Whether a person named a patient's folder so. An export's counter starts anew on each CD."""
    stem = without_extension(name)
    return bool(_NUMBERED_PATIENT.fullmatch(stem) and not is_patient_counter(stem))


def is_patient_counter(name: str) -> bool:
    return bool(_PATIENT_COUNTER.fullmatch(name))


def is_collection(name: str) -> bool:
    """Whether the name is that of a place for many patients, however few it holds now."""
    return bool(_COLLECTION.fullmatch(without_extension(name)))


def is_only_study_beside(path: Path) -> bool:
    """Whether the folder that holds `path` has no other study, judged by the names in it alone."""
    try:
        with os.scandir(path.parent) as entries:
            return not any(_may_be_other_study(entry, path.name) for entry in entries)
    except OSError:
        return False


def _may_be_other_study(entry: os.DirEntry[str], name: str) -> bool:
    stem = without_extension(entry.name)
    if stem == without_extension(name) or stem.startswith(".") or VIEWER_FOLDER.search(stem):
        return False
    if _SERIES_COUNTER.fullmatch(name) and _SERIES_COUNTER.fullmatch(stem):
        return False
    # Results that were written beside a study do not change its ID.
    return not Path(entry, "report.html").exists() if entry.is_dir() else stem != entry.name


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", text.casefold())
