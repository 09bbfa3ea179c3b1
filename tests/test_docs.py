"""Every `sh` and `python` block of the manual runs, a page at a time, on small synthetic data."""

import dataclasses
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bagwise
from bagwise.io.features import write_bags
from bagwise.io.tables.writing import write_csv
from bagwise.synthetic import femurs, heads, slides
from bagwise.training import loop, trainer
from tests.support.browser import review_command, save_reading

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def _short_training():
    start = loop.EpochLoop.__init__

    def shortened(self, network, recipe, *others):
        limits = {"epochs": 1} | (
            {"steps_per_scan": 1} if hasattr(recipe, "steps_per_scan") else {}
        )
        start(self, network, dataclasses.replace(recipe, **limits), *others)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loop.EpochLoop, "__init__", shortened)
        # Workers would import the loop anew, at its full length.
        patch.setattr(trainer, "has_cores_for_workers", lambda _: False)
        yield


@pytest.fixture(scope="module")
def examples(tmp_path_factory, _short_training):
    folder = tmp_path_factory.mktemp("examples")
    truths = heads.write_studies(folder / "export", 12, seed=0, size=128, slices=5)
    heads.write_sheets(folder, truths)
    rows = [[t.id, t.label, "FM"[n // 6], n // 2 % 3] for n, t in enumerate(truths)]
    write_csv(folder / "labels.csv", ["scan", "hemorrhage", "sex", "fold"], rows)
    kinds = {
        t.id: ["none", ("epidural", "subdural")[n // 6]][t.label] for n, t in enumerate(truths)
    }
    rows = [[id_, k, k != "none", k == "epidural", k == "subdural"] for id_, k in kinds.items()]
    write_csv(folder / "subtypes.csv", ["scan", "kind", "hemorrhage", "epidural", "subdural"], rows)
    others = heads.write_studies(folder / "test-export", 4, seed=0, size=128, slices=5, first=12)
    write_csv(folder / "test-labels.csv", ["scan", "hemorrhage"], [[t.id, t.label] for t in others])
    model = bagwise.make_model("auto", task="hemorrhage", members=1)
    model.fit(bagwise.read_scans(folder / "export"), [truth.label for truth in truths])
    model.save(folder / "model.bagwise")

    bags = np.random.default_rng(0).normal(size=(40, 6, 4)).astype(np.float32)
    bags[1::2, 0] += 3
    names = [f"bag-{number}" for number in range(40)]
    write_bags(folder / "bags.csv", names, list(bags), columns={"label": ["0", "1"] * 20})
    slides.write_sheet(folder / "slides.csv", slides.write_slides(folder / "slides", 12, seed=0))
    femurs.write_sheet(folder / "thighs.csv", femurs.write_femurs(folder / "thighs", 12, seed=0))
    return folder


def mark_a_slice(*arguments):
    """`review` runs until it is stopped, and waits for a reader."""
    bleeds = pd.read_csv("slice_labels.csv").query("hemorrhage == 1").iloc[0]
    with review_command(*arguments) as url:
        save_reading(url, bleeds.scan, marks={int(bleeds.slice): 1})


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_the_examples_run(page, examples, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(shutil.copytree(examples, tmp_path / "work"))
    names = {}
    for language, code in BLOCK.findall(page.read_text()):
        if module := re.match(r"# (\w+\.py)\n", code):
            Path(module[1]).write_text(code)
            monkeypatch.syspath_prepend(Path.cwd())
            continue
        if language == "python":
            exec(code, names)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            if words := shlex.split(line, comments=True):
                assert words[0] == "bagwise"
                if words[1] == "review":
                    mark_a_slice(*words[2:])
                    continue
                status, _, complaint = cli(*words[1:])
                assert status == 0, f"{line}\n{complaint}"


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
