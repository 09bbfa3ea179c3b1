"""A task that is defined in this one file works in every command."""

from typing import ClassVar

import numpy as np
import pytest

from bagwise import load_model, read_bags
from bagwise.synthetic import heads
from bagwise.tasks.base import DEFINED_TASKS, Instances, Task
from tests.support.outputs import rows_of

SCANS, SLICES = 12, 4


@pytest.fixture
def toy():
    class Histograms(Task):
        """Each slice but the first, as the share of its pixels in some ranges of HU."""

        name = "histograms"
        instance_kind = "features"
        scan_noun, instance_noun = "head", "layer"
        default_model = "top-logistic"
        calls: ClassVar[list[str]] = []

        bins: int = 4

        def transform(self, scan):
            self.calls.append(scan.id)
            pixels = scan.pixels()
            counts = [np.histogram(image, self.bins, (20, 100))[0] for image in pixels]
            return Instances(
                data=np.float32(counts) / pixels[0].size,
                spans=np.arange(len(pixels))[:, None] + np.array([0, 1]),
                pictures=pixels.clip(0, 255).astype(np.uint8),
                relevant=slice(1, None),
                warning="It is too short. Scan more." if len(pixels) < SLICES else None,
            )

    yield Histograms
    del DEFINED_TASKS["histograms"]


@pytest.fixture
def run(cli, toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("bagwise.reports.comparison.report._charts", lambda *_: {})
    truths = heads.write_studies("export", SCANS, seed=0, size=64, slices=SLICES)
    heads.write_sheets(tmp_path, truths)
    heads.write_studies("short", 1, seed=1, size=64, slices=SLICES - 1)

    def run(command, status=0):
        given, printed, error = cli(*command.split())
        assert given == status, error
        return printed + error

    return run


LABELLED = "export --labels labels.csv --task histograms"


def test_every_command_takes_it(run, tmp_path):
    assert "12 heads: 12 ok" in run(f"check {LABELLED} -o checked")
    assert "top-logistic on 12 heads" in run(f"train {LABELLED} --set bins=5 -o model")
    assert load_model("model").task_.bins == 5
    assert "12 heads:" in run("predict model export -o results")
    assert "Top layers" in (tmp_path / "results/report.html").read_text()
    assert "Scored 12" in run("evaluate results/predictions.csv --labels labels.csv -o scores")
    run(f"compare {LABELLED} --model auto --set bins=2,3 --folds 2 -o compared")
    models = [row["model"] for row in rows_of(tmp_path / "compared/comparison.csv")]
    assert models == ["auto bins=2", "auto bins=3"]
    assert "36 layers of 5 features" in run("embed model export -o features.csv")


@pytest.mark.parametrize("command", ["train", "compare --model auto --model mi-svm --folds 3"])
def test_each_scan_is_preprocessed_once(run, toy, command, monkeypatch):
    monkeypatch.setenv("BAGWISE_CACHE", "cache")
    run(f"{command} {LABELLED} -o out")
    assert sorted(toy.calls) == [f"study-{number:03}" for number in range(SCANS)]


def test_its_warning_reaches_check_predict_and_embed(run, tmp_path):
    printed = run("check short --task histograms -o checked")
    assert "1 head: 1 doubtful" in printed
    assert "never predicted negative: study-000" in printed
    assert ">doubtful<" in (tmp_path / "checked/report.html").read_text()
    run(f"train {LABELLED} -o model")
    run("predict model short -o results")
    for table in ("checked/scans.csv", "results/predictions.csv"):
        (row,) = rows_of(tmp_path / table)
        assert (row["status"], row["note"]) == ("ok", "It is too short. Scan more.")
    assert "It is too short" in run("embed model short -o features.csv", status=2)


@pytest.mark.parametrize("features", ["features.csv", "features.parquet", "bags"])
def test_embedded_bags_keep_the_slice_numbers_of_their_scans(run, tmp_path, features):
    run(f"train {LABELLED} -o model")
    run("predict model export -o of-scans")
    assert "not used" not in run(f"embed model export --labels labels.csv -o {features}")
    bags = read_bags(features)
    assert (bags[0].shape, bags.slices[0].spans[:, 0].tolist(), bags.notes) == (
        (3, 4),
        [1, 2, 3],
        [],
    )
    run(f"train {features} --model top-logistic -o of-features")
    run(f"predict of-features {features} -o of-bags")
    for table, columns in {"slices": ["slice", "score"], "predictions": ["top_slices"]}.items():
        of_scans, of_bags = (
            [[row[c] for c in columns] for row in rows_of(tmp_path / folder / f"{table}.csv")]
            for folder in ("of-scans", "of-bags")
        )
        assert of_bags == of_scans


def test_compare_scores_embedded_bags_against_the_scans_slice_labels(run, tmp_path):
    run(f"train {LABELLED} -o model")
    run("embed model export --labels labels.csv -o features.csv")
    options = "--model top-logistic --folds 2 --slice-labels slice_labels.csv"
    run(f"compare {LABELLED} {options} -o of-scans")
    run(f"compare features.csv {options} -o of-bags")
    of_scans, of_bags = (
        rows_of(tmp_path / name / "comparison.csv")[0]["slice_auc"]
        for name in ("of-scans", "of-bags")
    )
    assert float(of_bags) == pytest.approx(float(of_scans))
