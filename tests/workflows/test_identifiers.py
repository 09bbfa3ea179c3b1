"""Patients' IDs and accession numbers are in the link table, and in no other output."""

import csv
import hashlib
import json
import os
import re
import shutil
import stat
from pathlib import Path

import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bagwise import BagwiseError, make_model, read_bags, read_scans
from bagwise.io.identifiers import Identifiers, Identity, match_keys
from bagwise.io.link_table import LINK_TABLE, is_link_table, read_link_table, write_link_table
from bagwise.synthetic import heads
from bagwise.workflows.embed import embed
from bagwise.workflows.evaluate import evaluate
from bagwise.workflows.predict import predict
from tests.support.brightness import brightness_model

STUDIES = 12
# Ten patients, of whom two have two studies. The last row of a sheet has no scan.
MRNS = [f"0{7351946 + 1009 * (number % 10)}" for number in range(STUDIES)] + ["08462057"]
ACCESSIONS = [f"RAD{582917364 + 7919 * number}" for number in range(STUDIES + 1)]
NETWORK = {"encoder": "small", "image_size": 32, "epochs": 1}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hospital")
    truths = heads.write_studies(folder / "export", STUDIES, seed=0, size=64, slices=9)
    for truth, mrn, accession in zip(truths, MRNS, ACCESSIONS, strict=False):
        for path in (folder / "export" / truth.id).iterdir():
            image = pydicom.dcmread(path)
            image.PatientID, image.AccessionNumber = mrn, accession
            image.save_as(path)
    labels = [truth.label for truth in truths]
    rows = "".join(f"{a},{m},{y}\n" for a, m, y in zip(ACCESSIONS, MRNS, [*labels, 1], strict=True))
    (folder / "sheet.csv").write_text("accession,mrn,label\n" + rows)
    heads.write_sheets(folder, truths)
    model = make_model("max", task="ct", **NETWORK)
    model.fit(read_scans(folder / "export")[:4], labels[:4]).save(folder / "network")
    return folder


def guessable_forms(name):
    """The name, and the beginnings of its plain digests."""
    spellings = {name, name.lstrip("0"), name.lower()}
    digests = [
        hashlib.new(kind, spelling.encode()).hexdigest()
        for spelling in spellings
        for kind in ("md5", "sha1", "sha256")
    ]
    digests += [*match_keys(name), *match_keys(match_keys(name)[1])]
    return {*spellings, *(digest[:12] for digest in digests)}


def test_no_other_output_of_any_command_holds_an_identifier(folder, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("BAGWISE_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    data, sheet = folder / "export", ("--labels", folder / "sheet.csv")
    network = ["--model", "max", "--task", "ct", *(f"--set={k}={v}" for k, v in NETWORK.items())]
    outputs = {}
    for arguments in [
        ("check", data, *sheet, "-o", "check"),
        ("check", data, *sheet, "--id-column", "mrn", "-o", "by-patient"),
        ("train", data, *sheet, *network, "-o", "model"),
        ("predict", "model", data, "--dicom", "-o", "results"),
        ("evaluate", "results/predictions.csv", *sheet, "-o", "results"),
        ("compare", data, *sheet, *network, "--folds", 2, "-o", "comparison"),
        ("evaluate", "comparison/predictions/max/repeat-1/predictions.csv", *sheet, "-o", "scores"),
        ("embed", "model", data, *sheet, "-o", "features.csv"),
        ("embed", "model", data, *sheet, "-o", "arrays"),
    ]:
        status, printed, errors = cli(*arguments)
        assert status == 0, errors
        outputs[str(arguments)] = (printed + errors).encode()
    assert f"row {STUDIES + 2}".encode() in next(iter(outputs.values()))
    assert list(Path("cache/headers").iterdir())
    tables = list(tmp_path.rglob(LINK_TABLE))
    assert {table.relative_to(tmp_path).parts[0] for table in tables} == {
        *("check", "by-patient", "results", "comparison")
    }
    assert len(tables) == 4
    for path in tmp_path.rglob("*"):
        is_public = path.is_file() and path.name != LINK_TABLE and path.suffix != ".dcm"
        outputs[str(path)] = path.name.encode() + (path.read_bytes() if is_public else b"")
    secrets = {form for name in (*MRNS, *ACCESSIONS) for form in guessable_forms(name)}
    secrets |= {hashlib.sha256(table.read_bytes()).hexdigest()[:12] for table in tables}
    leaks = [
        (place, secret)
        for place, content in outputs.items()
        for secret in secrets
        # Digits in the middle of a long decimal fraction are chance.
        if secret.encode() in content and not is_chance(secret, content)
    ]
    assert not leaks


def is_chance(secret, content):
    return secret.isdigit() and not re.search(rb"(?<![\d.])0?%s(?!\d)" % secret.encode(), content)


def test_the_link_table_names_the_patients_to_its_owner(folder, tmp_path):
    predict(brightness_model(), folder / "export", tmp_path)
    with (tmp_path / LINK_TABLE).open(encoding="utf-8-sig", newline="") as file:
        row = list(csv.DictReader(file))[3]
    source = pydicom.dcmread(folder / "export/study-003/000.dcm")
    assert (row["scan"], row["AccessionNumber"]) == ("study-003", ACCESSIONS[3])
    assert (row["PatientID"], row["StudyInstanceUID"]) == (f"'{MRNS[3]}", source.StudyInstanceUID)
    assert "Phantom" not in (tmp_path / LINK_TABLE).read_text()
    if os.name == "posix":
        assert stat.S_IMODE((tmp_path / LINK_TABLE).stat().st_mode) == 0o600


@pytest.mark.parametrize(
    "name", ["007", "12E3", "1.10", "4100000000000123", "=1+1", "-5", "1-2", "MAR-1", "TRUE", "'a"]
)
def test_what_a_spreadsheet_would_change_is_marked_as_text(name, tmp_path):
    write_link_table(tmp_path / "table", [Identity("a", Identifiers(accession=name))])
    assert f"a,'{name}," in (tmp_path / "table").read_text()


@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\0")), st.text("0'=,\n a", min_size=1)
)
def test_the_link_table_reads_back(tmp_path_factory, scan, patient):
    path, identifiers = tmp_path_factory.getbasetemp() / "table", Identifiers(patient_id=patient)
    write_link_table(path, [Identity(scan, identifiers)])
    assert (read_link_table(path), is_link_table(path)) == ({scan: identifiers}, True)


def test_evaluate_joins_through_the_link_table_and_groups_without_it(folder, tmp_path):
    predict(brightness_model(), folder / "export", tmp_path)
    table, scores = tmp_path / "predictions.csv", tmp_path / "scores"
    evaluate(table, labels=folder / "sheet.csv", output=scores)
    joined = json.loads((scores / "metrics.json").read_text())
    (tmp_path / LINK_TABLE).unlink()
    with pytest.raises(BagwiseError, match=f"{LINK_TABLE} is missing"):
        evaluate(table, labels=folder / "sheet.csv", output=scores)
    assert evaluate(table, labels=folder / "labels.csv", output=scores).patients == 10
    assert json.loads((scores / "metrics.json").read_text())["brier"] == joined["brier"]


def test_embed_gives_a_patient_one_pseudonym_under_one_key(folder, cli, tmp_path, monkeypatch):
    monkeypatch.delenv("BAGWISE_KEY")
    monkeypatch.setattr("platformdirs.user_data_path", lambda _: tmp_path / "user")
    for study in ("study-010", "study-011"):
        shutil.copytree(folder / "export" / study, tmp_path / "later" / study)

    def patients(data, name):
        embed(folder / "network", data, tmp_path / name, labels=folder / "sheet.csv")
        return read_bags(tmp_path / name).groups

    first = patients(folder / "export", "first.csv")
    assert (len(set(first)), first[10:]) == (10, first[:2])
    assert patients(tmp_path / "later", "later.csv") == first[:2]
    monkeypatch.setenv("BAGWISE_KEY", "the key of another site")
    assert set(patients(tmp_path / "later", "other.csv")).isdisjoint(first)
    tables = (tmp_path / "first.csv", "--test", tmp_path / "other.csv")
    status, _, error = cli("compare", *tables, "--model", "top-logistic", "-o", tmp_path / "out")
    assert (status, "different keys" in error) == (2, True)
