"""Reading feature bags, fitting the feature models, and `embed` and `models`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Literal

from bagwise import make_model, read_bags
from bagwise.io.features import write_bags
from benchmarks.case import Case, command
from benchmarks.feature_sets import planted_bags

MODELS = {
    "vgpmil": {},
    "mi-svm": {},
    "witness-svm": {"zeta": "optimize"},
    "mil-forest": {},
    "dgpmil": {"epochs": 5},
    "2ss": {"epochs": 5},
    "auto": {},
}


def cases(size: Literal["small", "large"], folder: Path) -> Iterator[Case]:
    count = {"small": 60, "large": 400}[size]
    bags, labels = planted_bags(count, features=32)
    ids, columns = [f"bag-{number}" for number in range(count)], {"label": labels.astype(str)}
    table, network = folder / "bags.csv", folder / "2ss.bagwise"
    for kind, path in {"CSV": table, "Parquet": folder / "b.parquet", ".npy": folder / "b"}.items():
        write_bags(path, ids, bags, columns=columns)
        yield Case(f"read feature bags, {kind}", "python", partial(read_bags, path), count, "bag")
    for name, settings in MODELS.items():
        model = make_model(name, **settings)
        yield Case(f"fit {name}", "python", partial(model.fit, bags, labels), count, "bag")
        if name == "2ss":
            model.save(network)
    yield Case("predict with auto", "python", partial(model.predict_proba, bags), count, "bag")
    train = command("train", table, "--model", "vgpmil", "-o", folder / "vgpmil.bagwise")
    yield Case("fit vgpmil", "command line", train, count, "bag")
    embed = command("embed", network, table, "-o", folder / "embedded.csv")
    yield Case("embed feature bags", "command line", embed, count, "bag")
    yield Case("list the models", "command line", command("models"))
