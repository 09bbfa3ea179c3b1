import json

import pytest

from bagwise.workflows import demo


@pytest.fixture
def _small(monkeypatch):
    monkeypatch.setattr(demo, "SETTINGS", {"members": 1, "epochs": 4, "steps_per_scan": 5})
    monkeypatch.setattr(demo, "TRAINING_STUDIES", 16)
    monkeypatch.setattr(demo, "TEST_STUDIES", 12)


@pytest.mark.usefixtures("_small")
def test_it_learns_and_says_that_its_data_are_synthetic(cli, tmp_path):
    status, printed, _ = cli("demo", "-o", tmp_path)
    assert status == 0
    assert "synthetic" in printed
    assert "--set epochs=4" in printed
    metrics = json.loads((tmp_path / "evaluation" / "metrics.json").read_text())
    assert metrics["auc"]["value"] > 0.85
    assert metrics["top_slice_hit"]["value"] > 0.8
    assert "study-016" in (tmp_path / "report.html").read_text()


def test_it_leaves_other_files_alone(cli, tmp_path):
    (tmp_path / "model.bagwise").write_text("mine")
    status, _, complaint = cli("demo", "-o", tmp_path)
    assert status == 2
    assert "already holds other files" in complaint
    assert (tmp_path / "model.bagwise").read_text() == "mine"
