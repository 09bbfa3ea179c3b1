"""A hospital's study from end to end, by the command line and a real browser."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from bagwise.reports.prediction import scan_link
from bagwise.synthetic import heads
from bagwise.workflows.evaluate import evaluate
from tests.support.browser import open_scan, record, review_command

SMALL = {"seed": 0, "size": 128, "slices": 3}
QUICK = ("--set", "epochs=1", "--set", "steps_per_scan=1", "--set", "members=1")
PAPER_WIDTHS_MM = {"A4": 210, "Letter": 215.9}


def save_labels(path, labels):
    pd.DataFrame({"scan": list(labels), "hemorrhage": list(labels.values())}).to_excel(
        path, index=False
    )


def test_predict_review_correct_calibrate_tune_and_compare(cli, page, tmp_path, monkeypatch):
    def run(*arguments):
        status, printed, warned = cli(*arguments)
        assert status == 0, warned
        return printed + warned

    monkeypatch.chdir(tmp_path)
    local, test = (
        heads.write_studies("local", 10, **SMALL),
        heads.write_studies("test", 4, first=10, **SMALL),
    )
    bleed, healthy = (next(truth for truth in local if truth.label == label) for label in (1, 0))
    right = {truth.id: truth.label for truth in local}
    save_labels("labels.xlsx", right | {bleed.id: 0, healthy.id: 1})
    run("predict", "starter", "local", "-o", "results")

    with review_command("results", "--labels", "labels.xlsx", "--order", "label-errors") as url:
        number = int(bleed.slice_labels.argmax())
        page.goto(url + scan_link(bleed.id, number))
        page.wait_for_selector(f"#pixels[data-slice='{number}']")
        record(page, "m")
        page.goto("about:blank")
        page.goto(url)
        open_scan(page, healthy.id)
        record(page, "0")
        page.goto("about:blank")
    corrected = "results/readings-corrected-labels.csv"
    assert pd.read_csv(corrected).set_index("scan").hemorrhage.to_dict() == right

    usual = ("local", "--labels", corrected, "--target-sensitivity", 0.8)
    printed = run("calibrate", "starter", *usual, "-o", "calibrated.bagwise")
    assert "sensitivity was 1.000 (0.478 to 1.000), among 5 positive patients" in printed
    marks = ("--train-slice-labels", "results/readings-slices.csv")
    printed = run("train", *usual, "--init", "starter", *marks, *QUICK, "-o", "tuned.bagwise")
    assert "labels of 4 slices (1 positive) in 2 scans" in printed

    # One scan that both models know has strayed among the test scans.
    Path("local", bleed.id).rename(Path("test", bleed.id))
    labels = {truth.id: truth.label for truth in [*test, bleed]}
    for model in ("tuned", "calibrated"):
        run("predict", f"{model}.bagwise", "test", "-o", model)
    tables = ["tuned/predictions.csv", "calibrated/predictions.csv"]
    scores = [pd.read_csv(table).set_index("scan") for table in tables]
    missed = test[0].id
    labels[missed] = int(str(scores[0].prediction[missed]) != "1")
    save_labels("test.xlsx", labels)
    printed = run("evaluate", *tables, "--labels", "test.xlsx", "--by", "maker", "-o", "study")
    assert "tuned: The model was trained on 1 of the 5" in printed
    assert "calibrated: The model was calibrated on 1 of the 5" in printed
    unseen = [truth.id for truth in test]
    aucs = [roc_auc_score([labels[id_] for id_ in unseen], s.probability[unseen]) for s in scores]
    delong = pd.read_csv("study/tests.csv").iloc[0]
    assert [delong.scans, delong.first_value, delong.second_value] == pytest.approx([4, *aucs])

    page.goto(Path("study/report.html").resolve().as_uri())
    page.locator("#misses").get_by_role("link", name=missed).click()
    page.locator("#viewer").get_by_text(missed).first.wait_for()


def test_the_widest_report_fits_both_sizes_of_paper(page, tmp_path):
    ids, y = [f"1.2.840.113619.2.55.3.604688119.969.{n:030}" for n in range(40)], np.arange(40) % 2
    chance = np.random.default_rng(0).random(40)
    said = np.where(chance < 0.1, "indeterminate", np.where(chance < 0.5, "0", "1"))
    tables = [tmp_path / f"a_model_that_has_a_rather_long_name_{n}.csv" for n in range(3)]
    for table in tables:
        pd.DataFrame({"scan": ids, "probability": chance, "prediction": said}).to_csv(
            table, index=False
        )
    sheets = {
        "labels.csv": {"label": y, "scanner": ["X" * 60] * 20 + ["SOMATOM Definition AS+"] * 20},
        "slices.csv": {"slice": 0, "score": chance},
        "by_slice.csv": {"slice": 0, "label": y},
    }
    for name, columns in sheets.items():
        pd.DataFrame({"scan": ids} | columns).to_csv(tmp_path / name, index=False)
    options = {"labels": tmp_path / "labels.csv", "slice_labels": tmp_path / "by_slice.csv"}
    evaluate(tables, output=tmp_path / "out", by=["scanner"], prevalence=0.1, **options)
    page.goto((tmp_path / "out/report.html").as_uri())
    cut_off = """[...document.querySelectorAll('main table, main svg')]
        .filter(part => part.getBoundingClientRect().right > innerWidth + 0.5)
        .map(part => part.textContent.trim().slice(0, 40))"""
    page.emulate_media(media="print")
    for millimetres in PAPER_WIDTHS_MM.values():
        page.set_viewport_size({"width": int((millimetres - 28) / 25.4 * 96), "height": 900})
        assert page.evaluate(cut_off) == []
        assert page.evaluate("misses.scrollHeight <= misses.clientHeight + 1")
