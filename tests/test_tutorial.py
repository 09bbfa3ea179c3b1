"""The tutorial notebook runs with its full training, and shows what its text says."""

import json
from pathlib import Path

import matplotlib.pyplot as plt

NOTEBOOK = Path(__file__).parents[1] / "docs/tutorial-python.ipynb"


def test_the_notebook_shows_what_it_says(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    names = {}
    for cell in json.loads(NOTEBOOK.read_text("utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            assert cell["outputs"] == []
            exec("".join(cell["source"]), names)
    names["figure"].savefig("bags.png")
    plt.close(names["figure"])

    assert names["bag_auc"] > 0.9
    assert names["instance_auc"] > 0.9
    assert names["svm"].zeta_ == 4
    assert names["accuracy"]["optimize"] > names["accuracy"][1] + 0.1
    assert list(names["loaded"].predict(names["bags"])) == list(
        names["model"].predict(names["bags"])
    )
