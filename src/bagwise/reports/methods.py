"""Sentences for a manuscript's methods, stating only what was done."""

from collections.abc import Iterable, Mapping
from typing import Any

from bagwise.stats.bootstrap import RESAMPLES
from bagwise.utils.text import counted

INDETERMINATE = (
    "Indeterminate results counted as wrong, against both sensitivity and specificity; the AUC "
    "used the probabilities of all scans."
)
_LIBRARY_NAMES = {"numpy": "NumPy", "torch": "PyTorch", "gpytorch": "GPyTorch"}


def listed(parts: Iterable[str]) -> str:
    """`a`, `a and b`, `a, b and c`."""
    *first, last = parts
    return f"{', '.join(first)} and {last}" if first else last


def cohort_phrase(classes: Mapping[str, int], patients: int | None, noun: str = "scan") -> str:
    """`82 scans (36 positive, 46 negative) of 80 patients`."""
    counts = ", ".join(f"{count:,} {name}" for name, count in classes.items())
    of_patients = f" of {counted(patients, 'patient')}" if patients else ""
    return f"{counted(sum(classes.values()), noun)} ({counts}){of_patients}"


def exclusions_sentence(excluded: Mapping[str, int], noun: str = "scan") -> str:
    """`excluded` counts scans by a reason that can follow "3 scans", such as "without a label"."""
    reasons = [f"{counted(count, noun)} {reason}" for reason, count in excluded.items() if count]
    return f"We excluded {listed(reasons)}." if reasons else f"No {noun} was excluded."


def flattened(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Without nesting, and without those that are unset."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        if isinstance(value, Mapping):
            flat |= flattened(value)
        elif value is not None:
            flat[name] = value
    return flat


def settings_phrase(settings: Mapping[str, Any]) -> str:
    """`epochs = 30, alpha = 0.5`."""
    return ", ".join(f"{name} = {value}" for name, value in flattened(settings).items())


def intervals_sentence(*, by_patient: bool, delong: bool = True) -> str:
    unit = "patients" if by_patient else "scans"
    bootstrap = f"a percentile bootstrap of {unit} ({RESAMPLES:,} resamples)"
    clustered = ", clustered by patient," if by_patient else ""
    exact = "rates of exactly 0 or 1 have exact binomial bounds"
    if not delong:
        return f"The 95% confidence intervals come from {bootstrap}; {exact}."
    return (
        f"The 95% confidence intervals come from DeLong's method{clustered} for the area under "
        f"the ROC curve (AUC) and from {bootstrap} for other metrics; {exact}."
    )


def software_sentence(versions: Mapping[str, str]) -> str:
    return f"We used {_software(versions)}."


def model_software_sentence(trained: Mapping[str, str], ran: Mapping[str, str]) -> str:
    if trained == ran:
        return f"The model was trained and run with {_software(trained)}."
    return f"The model was trained with {_software(trained)}; it was run with {_software(ran)}."


def _software(versions: Mapping[str, str]) -> str:
    if not versions:
        return "software whose versions were not recorded"
    return listed(f"{_LIBRARY_NAMES.get(name, name)} {number}" for name, number in versions.items())
