"""`evaluate` for a diagnostic accuracy study: flow, subgroups, every scan, paired tests."""

import json
import re
import shutil
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests

from bagwise import BagwiseError, make_model
from bagwise.io.features import write_bags
from bagwise.io.header_fields import age_group
from bagwise.io.link_table import LINK_TABLE
from bagwise.workflows.evaluate import evaluate
from bagwise.workflows.predict import predict
from tests.support.brightness import brightness_model
from tests.support.centroid import planted_bags
from tests.support.dicom import phantom, write_series

RELEASED = Path(__file__).parents[2] / "released/0.2.0"
IDS, Y = [f"s{n}" for n in range(60)], np.arange(60) % 2
CHANCES = [0.5 * s * Y + (1 - 0.5 * s) * np.random.default_rng(s).random(60) for s in (0, 1)]
AGES = [{"PatientAge": "097Y"}, {"PatientBirthDate": "19290304"}, {"PatientAge": "018M"}, {}]


@pytest.fixture(autouse=True)
def _in_a_folder_and_without_charts(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if "cli" not in request.fixturenames:
        monkeypatch.setattr("bagwise.reports.evaluation.page.draw_charts", lambda it: {})


def saved(path, **columns):
    pd.DataFrame(columns).to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """Eight scans, of which the sheet names seven by accession number, and one that is refused."""
    folder = tmp_path_factory.mktemp("study")
    for n in range(9):
        tags = {
            "PatientName": "Okonkwo^Adaeze",
            "Manufacturer": ["GE", "=Siemens"][n % 2],
            "ManufacturerModelName": "Scanner of Okonkwo" if n == 0 else "Force",
            "ConvolutionKernel": ["Hr38s", "3"],
            "PatientSex": "FM"[n // 4 % 2],
            "StudyDate": "20240303",
        } | ({"Modality": "MR"} if n == 8 else AGES[n % 4])
        write_series(folder / f"export/scan #{n}", phantom(seed=n), key=f"9{n}77", **tags)
    predict(brightness_model(), folder / "export", folder / "my results")
    accessions = [f"acc-9{n}77" for n in (6, 5, 4, 3, 2, 1, 0, 9)]
    saved(folder / "labels.csv", accession=accessions, label=[1, 1, 1, 0, 0, 0, 0, 1])
    return folder


def evaluated(export, *others, **options):
    tables = [export / "my results/predictions.csv", *others]
    return evaluate(tables, **{"labels": export / "labels.csv", "output": "out"} | options)


def test_headers_give_subgroups_and_nothing_that_identifies(export):
    result = evaluated(export, by=["maker", "Model", "kernel", "SliceThickness", "age", "sex"])
    sizes = [{v: g.count for v, g in groups.items()} for groups in result.subgroups.values()]
    assert sizes == [
        {"=Siemens": 3, "GE": 4},
        {"(hidden)": 1, "Force": 6},
        {"Hr38s": 7},
        {"5 mm": 7},
        {"0 to 17": 2, "90 and over": 4, "(blank)": 1},
        {"F": 4, "M": 3},
    ]
    assert result.characteristics["Sex"] == {"F": [4, 0], "M": [0, 3]}
    for path in [*Path("out").glob("*.*"), export / "my results/run.json"]:
        assert not re.search(r"Okonkwo|19290304|20240303|097Y|acc-9|patient-9", path.read_text())
    assert "'=Siemens" in Path("out/per_scan.csv").read_text()


@pytest.mark.parametrize(
    ("fields", "group"),
    [
        (("089Y", "", ""), "65 to 89"),
        (("90", "", ""), "90 and over"),
        (("000Y", "19840304", "20240303"), "18 to 39"),
        (("", "19840303", "20240303"), "40 to 64"),
        (("", "19000101", "20240303"), ""),
        (("999Y", "", ""), ""),
    ],
)
def test_an_age_becomes_its_group(fields, group):
    assert age_group(*fields) == group


def test_tables_without_header_fields_say_why(export):
    copy = shutil.copy(export / "my results/predictions.csv", "copy.csv")
    sheet = saved("by_id.csv", scan=pd.read_csv(copy).scan, label=np.arange(9) % 2)
    with pytest.raises(BagwiseError, match=r"PatientSex comes from the run.json"):
        evaluate(copy, labels=sheet, output="out", by=["sex"])
    with pytest.raises(BagwiseError, match=r"no column 'site'.*header fields: maker, model"):
        evaluated(export, by=["site"])
    old = next(RELEASED.rglob("run.json")).with_name("predictions.csv")
    scans = pd.read_csv(old).scan
    sheet = saved("old.csv", scan=scans, label=np.arange(len(scans)) % 2)
    with pytest.raises(BagwiseError, match=r"0\.2\.0 wrote .* Run `bagwise predict` again"):
        evaluate(old, labels=sheet, output="out", by=["kernel"])


def test_every_scan_is_accounted_for_and_joins_the_link_table(export):
    result = evaluated(export)
    assert result.flow == {
        "scans": 9, "removed_from_table": 0, "refused": 1, "unlabelled": 1, "analysed": 7,
        "sheet_rows_without_scan": 1,
    }  # fmt: skip
    scans, sheet = pd.read_csv("out/per_scan.csv"), pd.read_csv(export / "labels.csv")
    joined = scans.merge(pd.read_csv(export / "my results" / LINK_TABLE), on="scan")[:7]
    rows = sheet.iloc[joined.sheet_row.astype(int) - 2]
    assert joined.AccessionNumber.tolist() == rows.accession.tolist()
    assert (joined.label == "positive").tolist() == (rows.label == 1).tolist()
    assert scans.outcome[7:].tolist() == ["unlabelled", "refused"]
    (tn, fp, _), (fn, tp, _) = result.confusion
    names = ["true negative", "false positive", "false negative", "true positive"]
    assert [np.sum(scans.outcome == name) for name in names] == [tn, fp, fn, tp]


@pytest.mark.parametrize("output", ["a/b", "my results"])
def test_every_miss_leads_to_the_viewer(export, output):
    shutil.copytree(export / "my results", "my results")
    for _ in range(2):
        result = evaluate("my results/predictions.csv", labels=export / "labels.csv", output=output)
        wrong = [row.scan for row in result.scans[:7] if row.label != row.prediction]
        links = re.findall(
            r'<a href="([^"#]*)#scan=([^"]*)"', Path(output, "report.html").read_text()
        )
        assert {unquote(scan) for _, scan in links} == set(wrong) != set()
        viewer = Path(output, unquote(links[0][0])).read_bytes()
        assert viewer == (export / "my results/report.html").read_bytes()


def test_the_command_compares_tables_and_saves_its_figures(cli):
    sheet = saved("labels.csv", scan=IDS, label=Y)
    weak = saved("weak.csv", scan=IDS, probability=CHANCES[0])
    strong = saved("strong.csv", scan=IDS[:5:-1], probability=CHANCES[1][:5:-1])
    status, printed, _ = cli(
        "evaluate", strong, weak, "--labels", sheet, "--prevalence", 0.1, "-o", "out"
    )
    assert status == 0
    assert re.search(r"Sensitivity .*Specificity .*\(PPV\).*PPV at 10% prev.*DeLong", printed, re.S)
    tests = pd.read_csv("out/tests.csv").set_index("metric")
    y, chances = Y[6:], np.array(CHANCES[::-1])[:, 6:]
    assert tests.difference.auc == pytest.approx(
        np.subtract(*(roc_auc_score(y, c) for c in chances))
    )
    assert tests.scans.tolist() == [54, 27, 27, 54]
    table = pd.crosstab(*((chances >= 0.5) == y)).reindex([False, True], fill_value=0)
    assert tests.p.accuracy == pytest.approx(mcnemar(table).pvalue)
    stored = json.loads(Path("out/metrics.json").read_text())["others"]["weak"]
    sensitivity, specificity = (stored[name]["value"] for name in ("sensitivity", "specificity"))
    expected = 0.1 * sensitivity / (0.1 * sensitivity + 0.9 * (1 - specificity))
    assert stored["ppv_at_prevalence"]["value"] == pytest.approx(expected)
    assert (stored["sensitivity"], stored["ppv"]) == (stored["recall"], stored["precision"])
    assert pd.read_csv("out/per_scan.csv")["probability (weak)"].tolist() == pytest.approx(
        CHANCES[0][:5:-1]
    )
    for name in ("flow", "roc", "precision_recall", "calibration", "decision_curve"):
        assert ElementTree.parse(f"out/figures/{name}.svg").getroot().tag.endswith("2000/svg}svg")
        with Image.open(f"out/figures/{name}.png") as picture:
            assert picture.width > 1200
    cli("evaluate", weak, "--labels", saved("one_class.csv", scan=IDS, label=0 * Y), "-o", "out")
    assert not [*Path("out").glob("tests.csv"), *Path("out").glob("figures/roc.*")]


def test_three_tables_are_corrected_for_their_three_pairs():
    chances = [*CHANCES, np.mean(CHANCES, axis=0)]
    tables = [saved(f"{n}.csv", scan=IDS, probability=c) for n, c in enumerate(chances)]
    evaluate(tables, labels=saved("labels.csv", scan=IDS, label=Y), output="out")
    for _, tests in pd.read_csv("out/tests.csv").groupby("metric"):
        assert len(tests) == 3
        np.testing.assert_allclose(tests.p_holm, multipletests(tests.p, method="holm")[1])


def test_the_tests_leave_out_what_either_model_was_fitted_to():
    bags, y, _ = planted_bags(60, shift=2)
    write_bags("bags.csv", IDS, bags)
    first = make_model("top-logistic").fit(bags[:20], y[:20])
    predict(first, "bags.csv", "first")
    predict(first.recalibrated(bags[20:36], y[20:36]), "bags.csv", "second")
    tables = ["first/predictions.csv", "second/predictions.csv"]
    result = evaluate(tables, labels=saved("labels.csv", scan=IDS, label=y), output="out")
    assert result.comparisons[0][:2] == ("first", "second")
    assert (result.comparisons[0].test.scans, result.comparisons[0].test.p) == (24, 1)
    assert "leave out 36 scans" in result.notes[-1]


def test_another_tools_table_pairs_by_id_or_by_the_sheets_row(export):
    by_id = saved("a.csv", scan=[f"scan #{n}" for n in range(7)], probability=np.arange(7) / 7)
    by_number = saved("b.csv", scan=[f"acc-9{n}77" for n in range(7)], probability=np.arange(7) / 7)
    aucs = [
        c.test for c in evaluated(export, by_id, by_number).comparisons if c.test.metric == "auc"
    ]
    assert [(test.scans, test.second) for test in aucs] == [(7, 1)] * 3


def test_classes_are_compared_whatever_the_order_of_their_columns():
    names, chances = np.array(["a", "b", "c"]), np.random.default_rng(0).dirichlet([1] * 3, 60)
    columns = [(f"probability_{name}", c) for name, c in zip(names, chances.T, strict=True)]
    tables = [saved(f"{step}.csv", scan=IDS, **dict(columns[::step])) for step in (1, -1)]
    sheet = saved("labels.csv", scan=IDS, label=names[np.arange(60) % 3])
    comparisons = evaluate(tables, labels=sheet, output="out").comparisons
    assert [c.output for c in comparisons] == ["", *np.repeat(names, 4)]
    assert {(c.test.difference.value, c.test.p) for c in comparisons} == {(0, 1)}
    with pytest.raises(BagwiseError, match="Leave out --prevalence"):
        evaluate(tables[0], labels=sheet, output="out", prevalence=0.1)


def test_what_cannot_be_compared_is_refused():
    sheet = saved("labels.csv", scan=IDS, label=Y)
    halves = [saved(f"{n}.csv", scan=IDS[n : n + 30], probability=0.5) for n in (0, 30)]
    cases = [
        (halves, {}, "share no labelled scan"),
        (halves[:1] * 2, {}, "each only once"),
        (halves[0], {"prevalence": 10}, "such as 0.1"),
    ]
    for tables, options, message in cases:
        with pytest.raises(BagwiseError, match=message):
            evaluate(tables, labels=sheet, output="out", **options)
    assert not Path("out").exists()
