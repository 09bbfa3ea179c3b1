"""`--model package.module:Class` in each command, for a module in the current folder."""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest

from bagwise import load_model, make_model, read_bags, read_scans
from bagwise.experiments import runs
from tests.support.feature_folders import slide_bags, write_clam
from tests.support.listener import listening, write_heads

MODULE = """
import os

import torch
from torch import nn

from bagwise.models import CustomNetwork


class SoftMaximum(nn.Module):
    def forward(self, x, mask):
        return (x.masked_fill(~mask[..., None], -torch.inf).softmax(dim=1) * x).sum(dim=1)


class Pools(CustomNetwork):
    epochs: int = 2
    members: int = 1

    def build_pooling(self, width):
        with open(__file__ + ".processes", "a") as log:
            print(os.getpid(), file=log)
        return SoftMaximum()


class Encodes(Pools):
    def build_encoder(self, shape):
        layers = [nn.Conv2d(shape[0], 4, 5, stride=4), nn.ReLU(), nn.AdaptiveAvgPool2d(1)]
        return nn.Sequential(*layers, nn.Flatten())
"""
SLIDES = slide_bags(24)


@pytest.fixture
def module(tmp_path, monkeypatch):
    name = f"own_{tmp_path.name}"
    (tmp_path / f"{name}.py").write_text(MODULE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    write_clam(tmp_path / "bags", SLIDES)
    labels = {"slide_id": list(SLIDES), "label": [label for *_, label in SLIDES.values()]}
    pd.DataFrame(labels).to_csv("labels.csv", index=False)
    return name


def test_calibrate_and_export_take_the_class_and_ask_for_it(module, cli):
    named, bags = ("--model", f"{module}:Pools"), read_bags("bags")
    assert cli("train", "bags", "--labels", "labels.csv", *named, "-o", "first")[0] == 0
    write_clam(Path("local"), {name: (bag + 0.1, *rest) for name, (bag, *rest) in SLIDES.items()})
    commands = [
        "calibrate first local --labels labels.csv --threshold 0.3 -o second",
        "export second -o second.onnx",
    ]
    for command in map(str.split, commands):
        status, _, complaint = cli(*command)
        assert (status, f"{module}:Pools" in complaint.replace("\n", "")) == (2, True)
        assert cli(*command, *named)[::2] == (0, "")
    model = load_model("second", f"{module}:Pools")
    assert model.threshold_ == 0.3
    session = onnxruntime.InferenceSession("second.onnx")
    (probability,) = session.run(["probability"], {session.get_inputs()[0].name: bags[3]})
    assert probability.item() == pytest.approx(model.explain(bags[3]).probability, abs=1e-4)
    status, _, complaint = cli("listen", "second", *named, "--port", "0", "-o", "inbox")
    assert (status, "takes feature bags" in complaint) == (2, True)


def test_a_users_encoder_listens_and_exports(module, tmp_path, cli):
    studies, name = write_heads(tmp_path / "export", 2), f"{module}:Encodes"
    scans = read_scans("export")
    model = make_model(name, task="ct", image_size=32).fit(scans, [0, 1])
    model.save("model")
    assert cli("export", "model", "--model", name, "-o", "model.onnx")[0] == 0
    with listening(tmp_path / "inbox", "model", model_class=name) as listener:
        listener.send(studies[0])
        (row,) = listener.settled(1)
    expected = model.predict_proba(scans)[:, 1]
    assert np.abs(expected - float(row["probability"])).min() < 1e-6


def test_compare_gives_the_same_in_worker_processes(module, tmp_path, cli, monkeypatch):
    command = ("compare", "bags", "--labels", "labels.csv", "--model", f"{module}:Pools")
    assert cli(*command, "--folds", "2", "-o", "here")[0] == 0
    log = tmp_path / f"{module}.py.processes"
    here = set(log.read_text().split())
    monkeypatch.setattr(runs, "_VALUES_WORTH_WORKERS", 0)
    monkeypatch.setattr("joblib.cpu_count", lambda: 2)
    assert cli(*command, "--folds", "2", "-o", "there")[0] == 0
    assert set(log.read_text().split()) > here
    tables = (pd.read_csv(f"{place}/out_of_fold.csv") for place in ("here", "there"))
    pd.testing.assert_frame_equal(*tables, atol=1e-5)
