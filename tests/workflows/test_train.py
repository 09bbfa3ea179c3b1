import os
import random
import signal
import sys
import time

import numpy as np
import pandas as pd
import pydicom
import pytest

from bagwise import BagwiseError, load_model
from bagwise.io.features import read_bags, write_bags
from bagwise.models.base import BagClassifier
from bagwise.synthetic import heads
from bagwise.utils.state import read_state
from bagwise.workflows.inputs.config import parse_settings
from bagwise.workflows.train import train
from tests.support.centroid import planted_bags
from tests.support.kills import killable
from tests.support.training import assert_same_model, ctrl_c_after, watched_epochs

BAGS, Y, _ = planted_bags(40)
IDS = [f"bag-{number}" for number in range(40)]
ON_BAGS = ("train", "bags.csv", "-o", "model")
ON_SCANS = ("train", "export", "--labels", "labels.csv", "-o", "model")
SMALL = ("--model", "max", "--set", "epochs=3", "--set", "width=4")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BAGWISE_CACHE", str(tmp_path / "cache"))
    write_bags("bags.csv", IDS, BAGS, columns={"label": list(map(str, Y))})
    return tmp_path


@pytest.fixture
def export(here):
    heads.write_sheets(here, heads.write_studies("export", 8, seed=0, size=64, slices=3))
    return here / "export"


def test_trains_the_default_model_of_the_label_column_and_names_nobody(cli, export, here):
    tiny = ["epochs=1", "members=1", "steps_per_scan=1", "image_size=64", "slice_thickness=4"]
    status, out, _ = cli(*ON_SCANS, *(f"--set={setting}" for setting in tiny))
    assert status == 0
    assert "Trained bleed-net on 8 scans" in out
    assert "Too few scans to calibrate" in out
    assert load_model("model").task_.slice_thickness == 4
    assert "bleed-net" in (here / "model.html").read_text()
    header, content = pydicom.dcmread(export / "study-000/000.dcm"), (here / "model").read_bytes()
    private = [header.PatientName.family_name, header.PatientID, header.StudyInstanceUID]
    assert not [text for text in (*private, "study-0", here.name) if text.encode() in content]


def test_a_damaged_scan_is_left_out_with_status_3(cli, export):
    for path in (export / "study-003").iterdir():
        path.write_bytes(path.read_bytes()[:-2000])
    status, out, err = cli(*ON_SCANS, *SMALL, "--set", "image_size=16")
    assert (status, len(load_model("model").training_digests_)) == (3, 7)
    assert "on 7 scans" in out
    assert "Refused study-003" in err


def test_init_brings_the_model_its_settings_and_its_windows(cli, export, here):
    own = ["--set=windows=50/90", "--set=image_size=16", "--set=encoder=small", "--set=epochs=1"]
    assert cli(*ON_SCANS, "--model", "top-k", "--set", "k=2", *own)[0] == 0
    source = (here / "model").read_bytes()
    status, _, err = cli(*ON_SCANS, "--init", "model")
    assert (status, (here / "model").read_bytes()) == (2, source)
    assert "would overwrite model" in err
    assert cli(*ON_SCANS[:-1], "tuned", "--init", "model", "--set", "epochs=1")[0] == 0
    tuned = load_model("tuned")
    assert (tuned.name, tuned.k, tuned.task_) == ("top-k", 2, load_model("model").task_)


def test_flags_outrank_set_which_outranks_the_config(cli, here):
    text = 'model = "top-k"\nseed = 4\nk = 5\n[settings]\nepochs = 2\nwidth = 3\ndropout = 0.1\n'
    (here / "run.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    flags = ["--config", "run.toml", "--set", "width = 6", "--set", "seed=5", "--seed", 0]
    status, out, _ = cli(*ON_BAGS, *flags, "--target-sensitivity", 0.8)
    model = load_model("model")
    assert (status, model.name, model.k, model.dropout) == (0, "top-k", 5, 0.1)
    assert (model.width, model.random_state, model.history_[-1]["epoch"]) == (6, 0, 2)
    assert f"Threshold: {model.threshold_:.3g}" in out


def test_values_are_read_as_typed():
    typed = ["a-b=1e-3", "c=true", "d=None", "e=40/80", "f=[1, 2]", "g=x=y"]
    expected = {"a_b": 0.001, "c": True, "d": None, "e": "40/80", "f": [1, 2], "g": "x=y"}
    assert parse_settings(typed) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--model", "atgp"], "There is no model 'atgp'"),
        (["--model", "max", "--set", "epoch=3"], "Did you mean epochs?"),
        (["--model", "max", "--set", "epochs=0"], "epochs=0 is not valid"),
        (["--model", "max", "--set", "windows=40"], "LEVEL/WIDTH"),
        (["--model", "bleed-net"], "needs head CT scans"),
        (["--set", "epochs"], "--set takes KEY=VALUE"),
        (["--set", "model=[1]"], "model=[1] is not valid"),
        (["--set", "init=5"], "init=5 is not valid"),
        (["--task", "knee"], "knee"),
        (["--init", "absent"], "There is no model file absent"),
        (["--init", "bags.csv"], "is not a bagwise model"),
        (["--target-sensitivity", 95], "target_sensitivity=95.0 is not valid"),
        (["--config", "absent.toml"], "Cannot read the config file absent.toml"),
        (["--config", "bags.csv"], "bags.csv is not valid TOML"),
        (["-o", "."], "is a folder"),
        (["-o", "bags.csv"], "would overwrite bags.csv"),
        (["-o", "bags.csv/model"], "bags.csv is a file"),
    ],
    ids=lambda value: " ".join(map(str, value)) if isinstance(value, list) else "",
)
def test_a_mistake_is_named_before_any_training(cli, here, arguments, message):
    before = (here / "bags.csv").read_bytes()
    with watched_epochs() as begun:
        status, _, err = cli(*ON_BAGS, *arguments)
    assert (status, begun) == (2, [])
    assert message in err
    assert {path.name for path in here.iterdir()} <= {"bags.csv", "cache"}
    assert (here / "bags.csv").read_bytes() == before


def test_ctrl_c_ends_quietly_and_the_same_command_goes_on(cli, here):
    with ctrl_c_after(2):
        assert cli(*ON_BAGS, *SMALL)[0] == 130
    assert not (here / "model").exists()
    assert "went on from epoch 2" in cli(*ON_BAGS, *SMALL)[1]


def test_training_is_not_lost_when_the_model_cannot_be_written(cli, here, monkeypatch):
    def full_disk(model, path):
        raise BagwiseError("No space left")

    with monkeypatch.context() as patch:
        patch.setattr(BagClassifier, "save", full_disk)
        assert cli(*ON_BAGS, *SMALL)[0] == 2
    with watched_epochs() as begun:
        assert (cli(*ON_BAGS, *SMALL)[0], begun) == (0, [])
    assert len(load_model("model").history_) == 4 * 3
    assert not list((here / "cache/checkpoints").iterdir())


@pytest.fixture
def run():
    if sys.platform != "linux":
        pytest.skip("needs fork")
    with killable(*ON_BAGS, "--model=att-mil", "--set=epochs=8", "--set=members=2") as run:
        yield run


def test_twenty_kills_lose_no_finished_epoch_and_corrupt_nothing(run, here):
    log, model, chance = here / "log", here / "model", random.Random(0)
    assert run(120) == 0
    epochs, undisturbed, began = log.read_text().split(), load_model(model), time.monotonic()
    run(120)
    whole_run, kills, resumed = time.monotonic() - began, 0, 0
    while kills < 20:
        model.unlink()
        reached = 0
        while not model.exists():
            # Most of a run goes to the report, which would otherwise use up all the kills.
            is_training = kills < 20 and reached < len(epochs) - 1
            status = run(chance.uniform(0, whole_run / 4) if is_training else 120)
            assert status in (0, -signal.SIGKILL)
            kills += status != 0
            if begun := log.read_text().split():
                assert epochs.index(begun[0]) >= reached
                resumed += reached > 0
                reached = epochs.index(begun[-1])
            for path in here.glob("cache/checkpoints/*.safetensors"):
                read_state(path)
        assert_same_model(load_model(model), undisturbed)
        assert (here / "model.html").read_text().endswith("</html>")
        for path in here.glob("cache/checkpoints/*.safetensors"):
            path.unlink()
    assert resumed
    (here / ".model.0123abcd.partial").touch()
    for path in here.rglob("*.partial"):
        os.utime(path, (0, 0))
    assert run(120) == 0
    assert not list(here.rglob("*.partial"))


@pytest.fixture
def named(here):
    """A table with names of its own, and a model of it."""
    table = pd.read_csv("bags.csv").set_axis(["bag", "label", "Mean", "area", "skew"], axis=1)
    table.to_csv("named.csv", index=False)
    train("named.csv", "model", model="max", settings={"epochs": 2, "width": 4})
    return table


def results(cli, data):
    status, out, _ = cli("predict", "model", data, "-o", "out")
    assert (status, cli("embed", "model", data, "-o", "features.csv")[0]) == (0, 0)
    features = read_bags("features.csv")
    probabilities = pd.read_csv("out/predictions.csv", index_col=0)["probability"]
    return [probabilities[IDS].to_numpy(), features[[features.ids.index(i) for i in IDS]]], out


def test_features_are_matched_by_name(cli, named):
    clean, _ = results(cli, "named.csv")
    for table in (named.iloc[:, ::-1], named.rename(columns=str.upper), named.assign(extra=0.5)):
        table.to_csv("other.csv", index=False)
        found, out = results(cli, "other.csv")
        np.testing.assert_equal(found, clean)
    assert "does not use these columns: extra" in out
    write_bags("arrays", IDS, list(read_bags("named.csv")))
    found, out = results(cli, "arrays")
    np.testing.assert_equal(found, clean)
    assert "so they are taken as area, Mean, skew" in out


@pytest.mark.parametrize("command", [("predict", "-o", "out"), ("embed", "-o", "features.csv")])
def test_other_features_are_refused(cli, named, command):
    named.rename(columns={"area": "volume"}).to_csv("other.csv", index=False)
    for data, lacking in [("other.csv", "area."), ("bags.csv", "area, Mean, skew.")]:
        status, _, err = cli(command[0], "model", data, *command[1:])
        assert status == 2
        assert f"{data} lacks features that the model is trained on: {lacking}" in err
