"""Store a release's files and answers: `python -m tests.released.write`, at its commit."""

import json
import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import bagwise
from bagwise.models import MODELS
from bagwise.workflows.evaluate import evaluate
from bagwise.workflows.predict import predict
from tests.released.inputs import feature_bags, write_heads, write_images

SMALL = {"epochs": 4, "learning_rate": 0.02, "inducing_points": 6, "trees": 4, "width": 6}
SLICES = {"task": "hemorrhage", "image_size": 64, "epochs": 2}
OF_IMAGES = {
    "bleed-net": ("heads", "bleed-net", {"members": 1, "epochs": 3, "image_size": 128}),
    "att-gp": ("heads", "att-gp", SLICES | {"inducing_points": 6}),
    "2ss": ("heads", "2ss", SLICES | {"inducing_points": 6}),
    "ct": ("heads", "auto", SLICES | {"task": "ct", "encoder": "small", "pool_pixels": True}),
    "patches": ("heads", "auto", {"task": "patches", "epochs": 1, "patch_size": 80}),
    "tiles": ("slides", "auto", {"task": "tiles", "epochs": 3, "members": 2, "width": 6}),
    "femur": ("thighs", "auto", {"task": "femur", "trees": 4, "rounds": 2}),
}


def read_images(folder):
    scans = {name: bagwise.read_scans(folder / name) for name in ("heads", "thighs")}
    return scans | {"slides": bagwise.read_slides(folder / "slides")}


def answers(model, bags):
    explained = [model.explain(bag) for bag in bags]
    return {
        "classes": model.classes_.tolist(),
        "probabilities": model.predict_proba(bags).round(7).tolist(),
        "predictions": model.predict(bags).tolist(),
        "uncertainties": [round(one.uncertainty, 7) for one in explained],
        "scores": [one.scores[:30].astype(float).round(6).tolist() for one in explained],
    }


def _feature_models():
    bags, classes = feature_bags(36, seed=0)
    two = np.where(classes == 1, "yes", "no")
    jobs = {name: (name, two, {}) for name in MODELS if name != "bleed-net"}
    jobs["classes"] = ("att-mil", np.array(["none", "left", "right"])[classes], {"members": 2})
    jobs["labels"] = ("att-gp", pd.DataFrame({"a": classes == 1, "b": classes == 2}) * 1, {})
    jobs["counted"] = ("mi-svm", two, {"zeta": "optimize", "kernel": "linear"})
    jobs["triage"] = ("vgpmil", two, {"target_sensitivity": 0.9})
    jobs["deep-2ss"] = ("2ss", two, {"second_stage": "dgpmil", "weighted": True})
    jobs["weighted-wildcat"] = ("wildcat", two, {"alpha": 0.3})
    for file, (name, y, settings) in jobs.items():
        known = bagwise.make_model(name).get_params()
        small = {key: value for key, value in SMALL.items() if key in known}
        if file == "auto":
            yield file, bagwise.make_model(name).fit(bags[:18], y[:18])
        else:
            yield file, bagwise.make_model(name, **small, **settings).fit(bags, y)


def main():
    home = Path(__file__).parent.resolve() / bagwise.__version__
    os.chdir(tempfile.mkdtemp())
    write_images(Path("old"), 12, seed=0)
    write_images(Path("new"), 2, seed=1)
    old, new, stored = read_images(Path("old")), read_images(Path("new")), {}
    for name, model in _feature_models():
        model.save(home / f"features-{name}.bagwise")
        stored[f"features-{name}"] = answers(model, feature_bags(3, seed=1)[0])
    for file, (kind, name, settings) in OF_IMAGES.items():
        model = bagwise.make_model(name, **settings).fit(list(old[kind]), np.arange(12) % 2)
        model.save(home / f"{kind}-{file}.bagwise")
        stored[f"{kind}-{file}"] = answers(model, list(new[kind]))
    lines = [f"{json.dumps(name)}: {json.dumps(one)}" for name, one in stored.items()]
    (home / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")

    write_heads(Path("export"), 4, seed=0)
    predict(home / "heads-bleed-net.bagwise", "export", home / "results")
    found = evaluate(home / "results" / "predictions.csv", labels="export.csv", output="scores")
    metrics = {name: found.metrics[name].value for name in ("auc", "brier", "accuracy")}
    (home / "metrics.json").write_text(json.dumps(metrics) + "\n")


if __name__ == "__main__":
    main()
