import dataclasses

import matplotlib
import numpy as np

from bagwise.reports.training import TrainingSummary, methods_paragraph, write_training_report
from bagwise.stats.assessment import score

BARE = TrainingSummary(
    model="mi-svm",
    task=None,
    settings={"C": 10},
    versions={"bagwise": "1.2"},
    classes={"<b>bleed</b>": 3, "normal": 5},
    patients=None,
)


def full_summary():
    history = [
        {"member": member, "epoch": epoch, "loss": 1 / epoch, "validation_loss": 1.2 / epoch}
        | {"validation_auc": 1 - 0.4 / epoch}
        for member in range(2)
        for epoch in range(1, 6)
    ]
    return dataclasses.replace(
        BARE,
        model="att-gp",
        task="hemorrhage",
        settings={"epochs": 5, "task_settings": {"image_size": 64}, "encoder": None},
        patients=7,
        excluded={"without a label": 2},
        refused={"scan-9": "003.dcm is damaged"},
        history=history,
        held_out=score([0, 0, 1, 1], [0.1, 0.6, 0.4, 0.9], resamples=20),
        calibrated=True,
        threshold=0.4,
    )


def test_a_full_report_has_its_curves_and_figures(tmp_path):
    before = dict(matplotlib.rcParams)
    write_training_report(tmp_path / "report.html", full_summary())
    page = (tmp_path / "report.html").read_text()
    assert page.count("<svg") == 5
    assert "<dd>0.750" in page
    assert "003.dcm is damaged" in page
    assert "<b>bleed" not in page
    assert "http" not in page.replace("http-equiv", "")
    assert "research use only" in page
    assert dict(matplotlib.rcParams) == before


def test_a_model_without_history_or_validation_claims_neither(tmp_path):
    history = [{"epoch": 1, "loss": np.nan, "validation_auc": None}]
    write_training_report(tmp_path / "report.html", dataclasses.replace(BARE, history=history))
    page = (tmp_path / "report.html").read_text()
    assert "<svg" not in page
    assert "No validation figures" in page
    assert "split by scan" in page
    assert "not calibrated" in methods_paragraph(BARE)


def test_the_methods_paragraph_states_what_was_done():
    text = methods_paragraph(full_summary())
    facts = ["8 scans", "7 patients", "2 scans without a label", "epochs = 5, image_size = 64"]
    facts += ["4 held-out scans, split by patient", "threshold was 0.4", "bagwise 1.2"]
    assert [fact for fact in facts if fact not in text] == []
