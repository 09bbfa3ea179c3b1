"""The `run.json` of earlier releases, brought up to today's format."""

from collections.abc import Mapping
from typing import Any

from bagwise.io.identifiers import Identifiers

FORMAT, FORMAT_OF_0_2 = "bagwise predict 2", "bagwise predict 1"


def migrate(stored: dict[str, Any]) -> dict[str, Any]:
    """Format 1 spelt out the label encoder, and had digests of identifiers but no link table."""
    if stored.get("format") != FORMAT_OF_0_2:
        return stored
    model = dict(stored["model"])
    del model["negative"]
    model["label_encoder"] = {name: model.pop(name) for name in ("kind", "classes", "positive")}
    scans = [dict(scan) for scan in stored["scans"]]
    for scan in scans:
        scan["identifiers"] = _identifiers(scan.pop("aliases", {}))
    return stored | {"format": FORMAT, "model": model, "scans": scans}


def _identifiers(aliases: Mapping[str, str]) -> Identifiers:
    """The keys of `aliases` read `folder#0 personal`."""
    return Identifiers(
        accession=aliases.get("AccessionNumber", ""),
        patient_id=aliases.get("PatientID", ""),
        study_uid=aliases.get("StudyInstanceUID", ""),
        folders=tuple(name for kind, name in aliases.items() if kind.startswith("folder")),
        parents=tuple(name for kind, name in aliases.items() if kind.startswith("parent")),
        personal=tuple(name for kind, name in aliases.items() if kind.endswith(" personal")),
        slices=tuple(aliases.get("slices", "").split()),
    )
