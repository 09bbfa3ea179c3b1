"""Which bags belong to one patient."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from bagwise.io.identifiers import Named
from bagwise.utils.text import some_of

if TYPE_CHECKING:
    from bagwise.io.labels.sheet import JoinedLabels


def patient_groups(identities: Sequence[Named], listed: np.ndarray | None) -> np.ndarray | None:
    """One key for the bags that the headers or the sheet give to one patient."""
    from_headers = [identity.patient for identity in identities]
    from_sheet = [None] * len(identities) if listed is None else list(listed)
    if not any([*from_headers, *from_sheet]):
        return None
    if not (any(from_headers) and any(from_sheet)):
        return np.array(from_sheet if any(from_sheet) else from_headers, dtype=object)
    from bagwise.stats.splits import link_groups

    linked = link_groups(from_headers, from_sheet)
    keys: dict[int, str] = {}
    for patients in (from_sheet, from_headers):
        for group, patient in zip(linked, patients, strict=True):
            if patient:
                keys.setdefault(group, patient)
    return np.array([keys.get(group) for group in linked], dtype=object)


def patient_notes(identities: Sequence[Named], groups: np.ndarray | None) -> list[str]:
    """Name the scans whose patient cannot be told, although DICOM should tell."""
    unknown = [
        identity.id
        for bag, identity in enumerate(identities)
        if (groups[bag] is None if groups is not None else identity.identifiers.study_uid)
    ]
    if not unknown:
        return []
    return [
        "The PatientID is blank, a placeholder or the same in all studies, so each of these counts "
        f"as a patient of its own: {some_of(unknown)}. Name a column of patients with "
        "--group-column."
    ]


def patients_of_all(
    identities: Sequence[Named], labels: "JoinedLabels | None"
) -> np.ndarray | None:
    """`patient_groups` for all bags, of which the sheet may label only some."""
    listed = np.full(len(identities), None)
    if labels is not None:
        listed[labels.bags] = labels.groups
    return patient_groups(identities, listed)
