"""Fits for comparing one process with several. Run as a module, it is what torchrun starts."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest

from bagwise import make_model
from bagwise.training import checkpoint
from bagwise.workflows.train import train
from tests.support.centroid import planted_bags
from tests.support.memory import head, head_scans, scan_of
from tests.support.training import ctrl_c_after, watched_epochs

FEATURES = {"dropout": 0, "width": 8, "epochs": 3, "members": 2}


def fits():
    """Models and their data, by name. Some steps have fewer bags than there are processes."""
    bags, y, _ = planted_bags(23)
    scans = [scan_of(head(number, size=32, slices=2 + number % 3)[0]) for number in range(9)]
    paper = {"image_size": 32, "epochs": 2, "batch_size": 3, "inducing_points": 4}
    return {
        "features": (make_model("att-gp", inducing_points=4, batch_size=5, **FEATURES), bags, y),
        "one bag a step": (make_model("att-mil", batch_size=1, **FEATURES), bags[:7], y[:7]),
        "images": (make_model("gp-att", **paper), scans, np.arange(9) % 2),
    }


def bleed_net():
    tiny = {"members": 1, "epochs": 1, "steps_per_scan": 1, "image_size": 64, "device": "cpu"}
    return make_model("bleed-net", **tiny).fit(*head_scans(range(6), slices=3))


def main(folder):
    """Save each process's own view of every model into its own folder."""
    own = folder / os.environ["RANK"]
    for name, (model, bags, y) in fits().items():
        model.fit(bags, y).save(own / name)
    bleed_net().save(own / "bleed-net")

    def command():
        train(folder / "bags.csv", own / "trained", model="att-mil", settings=FEATURES)

    write = checkpoint.write_cached
    checkpoint.write_cached = lambda *given: ((own / "checkpointed").touch(), write(*given))
    with ctrl_c_after(4), pytest.raises(KeyboardInterrupt):
        command()
    with watched_epochs() as begun:
        command()
    (own / "resumed").write_text(repr(begun))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
