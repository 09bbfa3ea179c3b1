import numpy as np
import pytest

from bagwise import load_model, make_model, read_bags, read_scans
from bagwise.synthetic import heads
from benchmarks.feature_sets import planted_bags


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("embed")
    truths = heads.write_studies(folder / "export", 6, seed=0, size=64, slices=4)
    heads.write_sheets(folder, truths[:5])
    model = make_model("att-mil", task="ct", encoder="small", image_size=64, epochs=1)
    model.fit(read_scans(folder / "export")[:4], [truth.label for truth in truths[:4]])
    model.save(folder / "model.bagwise")
    return folder


@pytest.mark.parametrize("name", ["features.csv", "features.parquet", "bags"])
def test_features_are_the_models_own_and_can_be_trained_on(folder, tmp_path, cli, name):
    model, output = folder / "model.bagwise", tmp_path / name
    sheet = ("--labels", folder / "labels.csv")
    status, printed, _ = cli("embed", model, folder / "export", *sheet, "-o", output)
    assert status == 0
    assert "trained on 4 of these bags" in printed
    bags, scans = read_bags(output), read_scans(folder / "export")
    rows = (folder / "labels.csv").read_text().split()[1:]
    assert bags.ids == [scan.id for scan in scans]
    assert bags.labels == [*(row.split(",")[1] for row in rows), ""]
    assert len(set(bags.groups)) == 6
    np.testing.assert_allclose(bags[5], load_model(model).embed(scans[5]), rtol=1e-5, atol=1e-6)
    assert cli("train", output, "--model", "vgpmil", "-o", tmp_path / "gp.bagwise")[0] == 0


def test_a_damaged_scan_is_named_and_the_rest_written(folder, tmp_path, cli):
    heads.write_studies(tmp_path / "export", 2, seed=0, size=64, slices=4)
    for file in (tmp_path / "export/study-001").rglob("*.dcm"):
        file.write_bytes(file.read_bytes()[:-2000])
    output = tmp_path / "features.csv"
    status, _, errors = cli("embed", folder / "model.bagwise", tmp_path / "export", "-o", output)
    assert (status, read_bags(output).ids) == (3, ["study-000"])
    assert "Refused study-001" in errors


def test_misuse_is_named(folder, tmp_path, cli):
    data, sheet = folder / "export", folder / "labels.csv"
    make_model("vgpmil").fit(*planted_bags(4)).save(tmp_path / "gp.bagwise")
    for arguments, message in [
        ((folder / "model.bagwise", data, "--labels", sheet, "-o", sheet), "would overwrite"),
        ((folder / "model.bagwise", data, "-o", tmp_path / "a.xlsx"), "Name a .csv"),
        ((tmp_path / "gp.bagwise", data, "-o", tmp_path / "a.csv"), "Use a neural model"),
    ]:
        status, _, errors = cli("embed", *arguments)
        assert status == 2
        assert message in errors
