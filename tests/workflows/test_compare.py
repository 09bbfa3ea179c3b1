import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import wilcoxon
from sklearn.metrics import roc_auc_score

from bagwise import BagwiseError
from bagwise.experiments import runs
from bagwise.io.features import write_bags
from bagwise.models.base import BagClassifier
from bagwise.reports.comparison import report
from bagwise.synthetic import heads
from bagwise.workflows.compare import compare
from bagwise.workflows.evaluate import evaluate
from bagwise.workflows.inputs.config import ComparisonConfig, parse_settings
from bagwise.workflows.options import Columns
from tests.support.centroid import planted_bags
from tests.support.clusters import loopback_cluster

QUICK = ["top-logistic"]


@pytest.fixture(autouse=True)
def _in_one_process_and_charts_only_through_the_command_line(request, monkeypatch):
    monkeypatch.setattr(runs, "_SECONDS_WORTH_WORKERS", np.inf)
    if "cli" not in request.fixturenames:
        monkeypatch.setattr(report, "_charts", lambda test_set, metric: {})


@pytest.fixture
def table(tmp_path):
    def write(bags, y, name="bags", **columns):
        ids = [f"{name}{number}" for number in range(len(bags))]
        extras = {key: list(map(str, values)) for key, values in {"label": y, **columns}.items()}
        write_bags(tmp_path / f"{name}.csv", ids, bags, columns=extras)
        return tmp_path / f"{name}.csv"

    return write


def test_tables_tests_and_predictions_agree_with_each_other(cli, tmp_path, table):
    bags, y, marks = planted_bags(40, shift=2.5)
    data, out, by_slice = table(bags, y), tmp_path / "out", tmp_path / "by_slice.csv"
    rows = [(f"bags{b}", n, int(m)) for b, mark in enumerate(marks) for n, m in enumerate(mark)]
    pd.DataFrame(rows, columns=["scan", "slice", "label"]).to_csv(by_slice, index=False)
    status, printed, _ = cli(
        *("compare", data, "--model", "top-logistic", "--model", "mi-svm", "--set", "zeta=1,2"),
        *("--folds", 2, "--repeats", 2, "--slice-labels", by_slice, "-o", out),
    )
    assert status == 0
    assert "split by scan" in printed
    assert "Too few runs" in printed
    summary = pd.read_csv(out / "comparison.csv", index_col="model")
    assert list(summary.index) == ["top-logistic", "mi-svm zeta=1", "mi-svm zeta=2"]
    answers = pd.read_csv(out / "out_of_fold.csv")

    def areas(*by):
        groups = answers.groupby(["model", *by])[["label", "probability"]]
        return groups.apply(lambda part: roc_auc_score(part.label, part.probability))

    by_run, by_repeat = areas("repeat", "fold"), areas("repeat")
    for model, row in summary.iterrows():
        expected = by_run[model].mean(), by_run[model].std(), by_repeat[model].mean()
        assert (row.auc, row.auc_sd, row.pooled_auc) == pytest.approx(expected)
    folds = answers[answers.model == "top-logistic"].pivot(
        index="scan", columns="repeat", values="fold"
    )
    assert 0 < (folds[1] == folds[2]).mean() < 1
    tests = pd.read_csv(out / "tests.csv").query("method == 'wilcoxon'")
    first = tests.iloc[1]
    assert first.p == pytest.approx(wilcoxon(by_run[first["first"]], by_run[first.second]).pvalue)
    assert tests.p_holm.min() == pytest.approx(min(1, 3 * tests.p.min()))

    sheet = tmp_path / "labels.csv"
    answers[["scan", "label"]].drop_duplicates().to_csv(sheet, index=False)
    predictions = out / "predictions/mi-svm-zeta-1/repeat-2/predictions.csv"
    cli("evaluate", predictions, "--labels", sheet, "--slice-labels", by_slice, "-o", tmp_path)
    found = json.loads((tmp_path / "metrics.json").read_text())
    assert found["auc"]["value"] == pytest.approx(by_repeat["mi-svm zeta=1", 2])
    assert found["slice_auc"]["value"] == pytest.approx(summary.slice_auc.iloc[1], abs=0.05)


def test_shuffled_labels_give_chance_although_a_patients_bags_are_alike(tmp_path, table):
    random = np.random.default_rng(0)
    patients = np.arange(150).repeat(2)
    originals, y, _ = planted_bags(150, features=8)
    bags = [originals[n] + random.normal(0, 0.01, originals[n].shape) for n in patients]

    def area(labels, **columns):
        found = compare(
            table(bags, labels[patients], **columns),
            models=["summary-trees"],
            folds=3,
            output=tmp_path / "out",
        )
        return found.test_sets[0].results[0].mean("auc")

    shuffled = random.permutation(y)
    assert area(shuffled, patient=patients) == pytest.approx(0.5, abs=0.1)
    assert area(shuffled) > 0.8, "without the patients, this data must leak"
    assert area(y, patient=patients) > 0.9


def test_a_fold_column_is_no_feature_and_repeats_vary_the_seed(tmp_path, table, monkeypatch):
    bags, y, _ = planted_bags(24)
    bags[23], split = bags[1], np.arange(24) // 8
    fit, seen = BagClassifier.fit, []

    def noting(self, data):
        seen.append((self.random_state, data.bags[0].shape[1]))
        return fit(self, data)

    monkeypatch.setattr(BagClassifier, "fit", noting)
    data = table(bags, y, part=split)
    found = compare(data, models=QUICK, folds="part", repeats=2, seed=5, output=tmp_path / "out")
    assert seen == [(5, 3)] * 3 + [(6, 3)] * 3
    for repeat in found.test_sets[0].results[0].repeats:
        assert repeat.folds.astype(int).tolist() == [*split[:23], 0]
    assert "bags23" in found.overlaps[0]


def test_an_external_test_set_shares_nothing_with_training(tmp_path, table):
    bags, y, _ = planted_bags(50)
    patients = [f"p{number}" for number in range(50)]
    training = table(bags[:30], y[:30], patient=patients[:30])
    words = np.where([*y[30:], y[1]], "yes", "no")
    test = table([*bags[30:], bags[1]], words, "test", patient=["p4", *patients[31:], "other"])
    found = compare(training, models=QUICK, tests=[test], output=tmp_path / "out")
    (split,) = found.test_sets[0].splits
    assert set(range(30)) - set(split.train) == {1, 4}
    assert "bags1, bags4" in found.overlaps[0]
    assert found.test_sets[0].results[0].pooled_auc.value > 0.9
    with pytest.raises(BagwiseError, match="30 of the 30 training scans"):
        compare(training, models=QUICK, tests=[training], output=tmp_path / "out")


def test_ids_that_the_test_set_shares_are_noted(tmp_path, table):
    bags, y, _ = planted_bags(30)
    training, other = table(bags, y), tmp_path / "other.csv"
    pd.read_csv(table([bag + 1 for bag in bags[:8]], y[:8], "test")).replace(
        "^test", "bags", regex=True
    ).to_csv(other, index=False)
    found = compare(training, models=QUICK, tests=[other], output=tmp_path / "out")
    assert any("8 of its IDs are also in the training data" in note for note in found.notes)


def test_an_interrupted_comparison_goes_on(tmp_path, table, monkeypatch):
    data, perform = table(*planted_bags(30)[:2]), runs._perform

    def interrupted(job):
        if job[0] == 3:
            raise KeyboardInterrupt
        return perform(job)

    with monkeypatch.context() as patch:
        patch.setattr(runs, "_perform", interrupted)
        with pytest.raises(KeyboardInterrupt):
            compare(data, models=QUICK, output=tmp_path / "a")
    assert compare(data, models=QUICK, output=tmp_path / "a").kept == 3
    assert compare(data, models=QUICK, output=tmp_path / "b").kept == 0
    resumed, whole = ((tmp_path / name / "out_of_fold.csv").read_text() for name in "ab")
    assert resumed == whole


def test_a_cluster_gives_the_same_answers(tmp_path, table):
    pytest.importorskip("distributed")
    data = table(*planted_bags(30)[:2])
    compare(data, models=QUICK, folds=2, output=tmp_path / "a")
    with loopback_cluster(workers=1) as (address, _):
        compare(data, models=QUICK, folds=2, output=tmp_path / "b", scheduler=address)
    here, there = (pd.read_csv(tmp_path / name / "out_of_fold.csv") for name in "ab")
    pd.testing.assert_frame_equal(here, there)


def test_several_classes(tmp_path, table):
    bags, y, _ = planted_bags(36)
    labels = np.where(y, "a", np.where(np.arange(36) % 4, "b", "c"))
    found = compare(
        table(bags, labels),
        models=["att-mil", "mean"],
        settings={"epochs": 1},
        folds=2,
        columns=Columns(classes=("a", "b", "c")),
        output=tmp_path / "out",
    )
    answers = pd.read_csv(tmp_path / "out/predictions/mean/repeat-1/predictions.csv")
    expected = roc_auc_score(labels, answers.filter(like="probability_"), multi_class="ovr")
    assert found.test_sets[0].results[1].pooled_auc.value == pytest.approx(expected)


def test_several_labels_keep_each_folds_own_decision(tmp_path, table):
    bags, y, _ = planted_bags(80)
    data = table(bags, y, other=[*(np.arange(79) % 4 == 0) * 1, ""])
    found = compare(
        data,
        models=["mean"],
        settings={"epochs": 2, "target_sensitivity": 0.8},
        folds=2,
        columns=Columns(labels=("label", "other")),
        output=tmp_path / "out",
    )
    (repeat,) = found.test_sets[0].results[0].repeats
    sheet = tmp_path / "labels.csv"
    pd.read_csv(data, dtype=str)[["bag", "label", "other"]].drop_duplicates().to_csv(
        sheet, index=False
    )
    again = evaluate(
        tmp_path / "out/predictions/mean/repeat-1/predictions.csv",
        labels=sheet,
        output=tmp_path / "e",
    )
    assert again.metrics["auc"] == found.test_sets[0].results[0].pooled_auc
    assert (
        again.outputs["label"].metrics["recall"].value == repeat.answers.indicator[y == 1, 0].mean()
    )


def test_test_features_are_matched_by_name(tmp_path, table):
    bags, y, _ = planted_bags(50)
    training, test = table(bags[:30], y[:30]), table(bags[30:], y[30:], "test")
    pd.read_csv(test).iloc[:, ::-1].to_csv(test, index=False)
    found = compare(training, models=QUICK, tests=[test], output=tmp_path / "out")
    assert found.test_sets[0].results[0].pooled_auc.value > 0.9


def test_the_papers_protocol_runs_at_small_size(cli, tmp_path):
    for name, count, first in [("train", 8, 0), ("rsna", 2, 8), ("cq500", 2, 10)]:
        truths = heads.write_studies(
            tmp_path / name / "scans", count, seed=0, size=64, slices=3, first=first
        )
        heads.write_sheets(tmp_path / name, truths)
    for damaged in (tmp_path / "train/scans/study-000").iterdir():
        damaged.write_bytes(damaged.read_bytes()[:-2000])
    tests = [
        part
        for name in ("rsna", "cq500")
        for part in (
            "--test",
            tmp_path / name / "scans",
            "--test-labels",
            tmp_path / name / "labels.csv",
        )
    ]
    status, _, warned = cli(
        *("compare", tmp_path / "train/scans", "--labels", tmp_path / "train/labels.csv", *tests),
        *("--config", "perez-cano", "--repeats", 1, "--set", "epochs=1", "--set", "image_size=64"),
        *("-o", tmp_path / "out"),
    )
    assert status == 3, warned
    assert "Refused study-000" in warned
    summary = pd.read_csv(tmp_path / "out/comparison.csv")
    assert summary.auc.between(0, 1).all()
    assert summary.test.value_counts().to_dict() == {"test 1": 24, "test 2": 24}
    assert set(summary.model[summary.model.str.contains("max pooling")]) == {
        f"{name} alpha=0.5 inducing_points=100 + max pooling" for name in ("att-gp", "gp-att")
    }
    assert len(list((tmp_path / "out/runs").iterdir())) == 22


def test_options_override_the_config_file(tmp_path):
    config = tmp_path / "plan.toml"
    config.write_text('repeats = 3\nfolds = 4\nepochs = 2\n[[models]]\nname = "lse"\nwidth = 8')
    design = ComparisonConfig.read(config, {"folds": "site", "repeats": None})
    assert (design.folds, design.repeats, design.settings) == ("site", 3, {"epochs": 2})
    assert [spec.settings for spec in design.model_specs(["lse", "max"])] == [{"width": 8}, {}]


@pytest.mark.parametrize("grid", [False, True])
def test_a_repeated_setting_takes_its_last_value_in_train_and_compare(grid):
    typed = ["learning-rate=1", "seed=3", "learning_rate=2"]
    assert parse_settings(typed, grid=grid) == {"learning_rate": 2, "random_state": 3}


def test_the_predictions_of_models_and_repeats_that_were_dropped_go(tmp_path, table):
    data, out = table(*planted_bags(20)[:2]), tmp_path / "out"
    compare(data, models=[*QUICK, "mi-svm"], folds=2, repeats=2, output=out)
    (out / "predictions/mi-svm/repeat-1/mine.txt").write_text("kept")
    compare(data, models=QUICK, folds=2, output=out)
    left = [path.relative_to(out).as_posix() for path in sorted(out.glob("predictions/*/*"))]
    assert left == ["predictions/mi-svm/repeat-1", "predictions/top-logistic/repeat-1"]
    assert [path.name for path in out.glob("predictions/mi-svm/*/[!.]*")] == ["mine.txt"]


def test_commas_make_a_grid_except_in_brackets():
    grid = parse_settings(
        ["alpha=0.1, 0.5", "zeta=2,estimate", 'windows=["40/80","80/200"],["40/80"]'], grid=True
    )
    assert grid == {
        "alpha": [0.1, 0.5],
        "zeta": [2, "estimate"],
        "windows": [["40/80", "80/200"], ["40/80"]],
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--set", "epochs=1"], "no setting 'epochs'"),
        (["--set", "epochs"], "KEY=VALUE"),
        (["--folds", "1"], "at least 2"),
        (["--folds", "site"], "site"),
        (["--repeats", "0"], "--repeats is not valid"),
        (["--metric", "area"], "no test of 'area'"),
        (["--folds", "3", "--test", "more.csv"], "takes the place of folds"),
        (["--config", "absent.toml"], "absent.toml"),
    ],
)
def test_mistakes_stop_before_any_training(cli, tmp_path, table, options, message):
    data = table(*planted_bags(12)[:2])
    status, _, error = cli("compare", data, "--model", *QUICK, *options, "-o", tmp_path / "out")
    assert status == 2
    assert message in error
    assert not (tmp_path / "out").exists()
