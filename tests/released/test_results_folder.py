"""The migration of a results folder that 0.2.0 wrote."""

import json
from pathlib import Path

from bagwise.io.identifiers import conceal
from bagwise.workflows.results.folder import read_results
from tests.support.outputs import rows_of

FOLDER = Path(__file__).parent / "0.2.0/results"


def test_every_stored_value_is_read():
    results, stored = read_results(FOLDER), json.loads((FOLDER / "run.json").read_text())
    model, encoder = results.model, results.model.label_encoder
    assert stored["model"] == {
        **{name: getattr(model, name) for name in ("name", "task", "settings", "versions")},
        **{name: getattr(encoder, name) for name in ("kind", "positive", "negative")},
        "classes": list(encoder.classes),
        "thresholds": model.thresholds,
        "notes": model.notes,
    }
    assert list(results.scans) == [row["scan"] for row in rows_of(FOLDER / "predictions.csv")]
    for number, (scan, row) in enumerate(zip(results.scans.values(), stored["scans"], strict=True)):
        aliases = row.pop("aliases")
        assert {name: getattr(scan, name) for name in row} == row
        assert {name for _, name in scan.identifiers.by_kind()} == set(aliases.values())
        assert scan.identifiers.patient_id == conceal(f"SYNTHETIC-released-0-{number}")
        assert results.top_picture(scan.id).slice == scan.top_slices[0]
    assert list(results.embeddings()) == list(results.scans)
