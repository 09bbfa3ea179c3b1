import csv
import shutil
import stat

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from pydicom.uid import JPEG2000Lossless

from bagwise import make_model, read_scans
from bagwise.synthetic import heads
from bagwise.tasks.ct import Slices
from tests.support.clusters import loopback_cluster
from tests.support.dicom import lying, make_uid, only_scan, phantom, write_series

QUICK = ("--model", "att-mil", "--set=encoder=paper", "--set", "epochs=1", "--set", "image_size=64")
HOSTILE = "=1+1<img src=x onerror=alert(1)>"


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return {row["scan"]: row for row in csv.DictReader(file)}


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """Twelve good studies, and one of each kind of trouble."""
    folder = tmp_path_factory.mktemp("check")
    data = folder / "export"
    truths = heads.write_studies(data, 12, seed=0, size=64, slices=4)
    write_series(data / "holed", phantom(8, seed=1), key="holed")[3].unlink()
    write_series(data / "contrast", key="contrast", ContrastBolusAgent="Iohexol")
    last = write_series(data / "damaged", key="damaged")[-1]
    last.write_bytes(last.read_bytes()[:-50])
    write_series(data / "passes", key="passes")
    write_series(data / "passes", phantom(seed=1), key="passes", name="b{n}")
    write_series(data / "first", phantom(seed=2), key="first")
    write_series(data / "copy", phantom(seed=2), key="copy")
    write_series(data / HOSTILE, key="x", PatientID="patient-first", SeriesDescription=HOSTILE)
    write_series(
        data / "Fakeman_Testina",
        phantom(seed=3),
        name="Fakeman_{n}.dcm",
        key="named",
        PatientName="Fakeman^Testina",
        PatientBirthDate="19610203",
        PatientID="Fakeman19610203",
        SeriesDescription="Head Fakeman",
    )
    write_series(data / "1961-02-03", phantom(60), key="dated", PatientBirthDate="19610203")
    others = [path.name for path in sorted(data.iterdir()) if not path.name.startswith("study")]
    rows = [f"{truth.id},{int(truth.label)}" for truth in truths]
    rows += [f"{name},{n % 2}" for n, name in enumerate([*others, "Fakeman_Other"])]
    (folder / "labels.csv").write_text("\n".join(["scan,hemorrhage", *rows]))
    return data


def test_check_describes_each_scan_and_the_cohort(export, cli, tmp_path):
    status, out, err = cli(
        "check", export, "--labels", export.parent / "labels.csv", "-o", tmp_path
    )
    rows = rows_of(tmp_path / "scans.csv")
    assert status == 3
    assert list(rows["copy"])[:6] == ["scan", "status", "slices", "series", "label", "note"]
    # The phantoms do not taper as a head does, so they show only part of one.
    assert "21 scans: 12 ok, 5 doubtful, 3 refused, 1 incomplete." in out
    assert (rows["copy"]["status"], "Unfamiliar" in rows["copy"]["note"]) == ("ok", False)
    assert "Patients with several scans: 1." in out
    assert "Rows without a scan: row 23." in out
    assert [line.split(":")[0] for line in err.splitlines()] == [
        f"Refused {name}" for name in ("contrast", "damaged", "passes")
    ]
    assert (rows["holed"]["status"], rows["holed"]["slices"]) == ("repaired", "7")
    assert "same as that of first" in rows["copy"]["note"]
    assert all(row["label"] in ("0", "1") for row in rows.values())
    assert f"'{HOSTILE}" in rows
    page = (tmp_path / "report.html").read_text()
    assert page.count('src="data:image/jpeg') == 18
    assert "<img src=x" not in page


def test_commands_agree_and_show_no_name_or_birth_date(export, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("BAGWISE_CACHE", str(tmp_path / "cache"))
    before = {path: path.stat().st_mtime_ns for path in export.rglob("*")}
    sheet, model = ("--labels", export.parent / "labels.csv"), tmp_path / "m.bagwise"
    runs = [
        cli("check", export, *sheet, "-o", tmp_path / "check"),
        cli("train", export, *sheet, *QUICK, "-o", model),
        cli("predict", model, export, "-o", tmp_path / "out"),
    ]
    refused = [
        {line for line in err.splitlines() if line.startswith("Refused")} for *_, err in runs
    ]
    assert [status for status, *_ in runs] == [3, 3, 3], runs
    assert refused[0] == refused[1] == refused[2]
    checked, predicted = (
        rows_of(tmp_path / "check/scans.csv"),
        rows_of(tmp_path / "out/predictions.csv"),
    )
    assert {k: r["status"] for k, r in checked.items()} == {
        k: r["status"] for k, r in predicted.items()
    }
    assert predicted["holed"]["prediction"] != "0"
    assert {make_uid("named"), make_uid("dated")} < checked.keys()

    runs.append(cli("evaluate", tmp_path / "out/predictions.csv", *sheet, "-o", tmp_path / "score"))
    assert runs[-1][0] in (0, 3)
    assert "Unlabelled" not in runs[-1][1] + (tmp_path / "score/report.html").read_text()
    assert list((tmp_path / "cache/headers").iterdir())
    written = [f"{p}".encode() + p.read_bytes() for p in tmp_path.rglob("*") if p.is_file()]
    for content in [*written, repr(runs).encode()]:
        for secret in (b"fakeman", b"testina", b"19610203", b"1961-02-03"):
            assert secret not in content.lower(), content[:200]
    assert stat.S_IMODE((tmp_path / "cache/headers").stat().st_mode) == 0o700
    assert before == {path: path.stat().st_mtime_ns for path in export.rglob("*")}


def test_duplicates_and_patients_stay_on_one_side_of_a_split(export, monkeypatch):
    from bagwise.data import dataset

    scans = [scan for scan in read_scans(export) if scan.id in ("first", "copy", HOSTILE, "holed")]
    linked, link = [], dataset.link_groups

    def spy(*keys):
        linked.extend(link(*keys))
        raise InterruptedError

    monkeypatch.setattr(dataset, "link_groups", spy)
    with pytest.raises(InterruptedError):
        make_model("att-mil", task="ct", image_size=64).fit(scans, [0, 1, 0, 1])
    group = dict(zip((scan.id for scan in scans), linked, strict=True))
    assert group["first"] == group["copy"] == group[HOSTILE] != group["holed"]


def test_thin_finer_prone_slices_give_the_instances_of_the_usual_scan(tmp_path):
    hu, task = phantom(), Slices(image_size=40, field_of_view=200, windows="40/400")
    write_series(tmp_path / "usual", hu, PixelSpacing=[5, 5])
    noise = np.array([-30, 10, 0, -10, 30] * 6, np.int16)[:, None, None]
    thin, tags = lying(
        hu.repeat(5, 0).repeat(2, 1).repeat(2, 2)
        + noise * (hu.repeat(5, 0) > -1000).repeat(2, 1).repeat(2, 2),
        flip_rows=True,
        flip_columns=True,
    )
    tags |= {"PixelSpacing": [2.5, 2.5], "ImagePositionPatient": lambda n: [0, 0, n]}
    write_series(tmp_path / "thin", thin, SliceThickness=1, **tags)
    usual, averaged = (task.transform(only_scan(tmp_path / name)) for name in ("usual", "thin"))
    assert_allclose(averaged.data, usual.data.astype(int), atol=1)
    assert_array_equal(averaged.spans, [[5 * n, 5 * n + 5] for n in range(6)])


def test_check_takes_feature_bags(cli, tmp_path):
    (tmp_path / "bags.csv").write_text("bag,label,f\nx,1,1\nx,1,2\ny,0,3\nz,1,3")
    assert cli("check", tmp_path / "bags.csv", "-o", tmp_path)[0] == 0
    rows = rows_of(tmp_path / "scans.csv")
    assert [(row["slices"], row["label"]) for row in rows.values()] == [
        ("2", "1"),
        ("1", "0"),
        ("1", "1"),
    ]
    assert "same as that of y" in rows["z"]["note"]


def test_check_never_overwrites_its_sheet(export, cli, tmp_path):
    sheet = shutil.copy(export.parent / "labels.csv", tmp_path / "scans.csv")
    status, _, err = cli("check", export, "--labels", sheet, "-o", tmp_path)
    assert (status, "overwrite" in err) == (2, True)
    assert sheet.read_bytes() == (export.parent / "labels.csv").read_bytes()


def test_a_cluster_gives_the_same_table_also_for_compressed_scans(cli, tmp_path):
    for n in range(3):
        write_series(tmp_path / f"data/{n}", phantom(seed=n), key=n, syntax=JPEG2000Lossless)
    assert cli("check", tmp_path / "data", "-o", tmp_path / "here")[0] == 0
    with loopback_cluster(workers=1) as (address, _):
        cli("check", tmp_path / "data", "-o", tmp_path / "there", "--scheduler", address)
    assert rows_of(tmp_path / "there/scans.csv") == rows_of(tmp_path / "here/scans.csv")


def test_check_takes_the_pictures_that_predict_takes(cli, tmp_path):
    write_series(tmp_path / "data/dicom", phantom())
    (folder := tmp_path / "data/pictures").mkdir()
    for number, hu in enumerate(phantom(seed=1)):
        Image.fromarray(np.clip((hu + 20) * 2.125, 0, 255).astype("u1")).save(
            folder / f"{number}.png"
        )
    status, out, _ = cli(
        "check", tmp_path / "data", "--task", "hemorrhage", "-o", tmp_path / "check"
    )
    assert (status, "--image-window" in out) == (0, True)
    assert cli("predict", "starter", tmp_path / "data", "-o", tmp_path / "out")[0] == 0
