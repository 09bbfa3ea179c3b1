"""Reading feature bags, every model's fit and prediction on them, and `embed` and `models`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Literal

from bagwise import make_model, read_bags
from bagwise.io.features import write_bags
from bagwise.models import MODELS
from benchmarks.case import Case, command
from benchmarks.feature_sets import planted_bags

FOR_SCANS_ONLY, EPOCHS = {"bleed-net"}, 5


def cases(size: Literal["small", "large"], folder: Path) -> Iterator[Case]:
    count = {"small": 60, "large": 400}[size]
    bags, labels = planted_bags(count, features=32)
    ids, columns = [f"bag-{number}" for number in range(count)], {"label": labels.astype(str)}
    table, network = folder / "bags.csv", folder / "2ss.bagwise"
    for kind, path in {"CSV": table, "Parquet": folder / "b.parquet", ".npy": folder / "b"}.items():
        write_bags(path, ids, bags, columns=columns)
        yield Case(f"read feature bags, {kind}", "python", partial(read_bags, path), count, "bag")
    for name in (name for name in MODELS if name not in FOR_SCANS_ONLY):
        settings = {"epochs": EPOCHS} if "epochs" in make_model(name).get_params() else {}
        model, path = make_model(name, **settings), folder / f"{name}.bagwise"
        flags = [f"--set={key}={value}" for key, value in settings.items()]
        runs = {
            (f"fit {name}", "python"): partial(model.fit, bags, labels),
            (f"fit {name}", "command line"): command(
                "train", table, "--model", name, *flags, "-o", path
            ),
            (f"predict with {name}", "python"): partial(model.predict_proba, bags),
            (f"predict with {name}", "command line"): command(
                "predict", path, table, "-o", folder / name
            ),
        }
        yield from (Case(*key, run, count, "bag") for key, run in runs.items())
    embed = command("embed", network, table, "-o", folder / "embedded.csv")
    yield Case("embed feature bags", "command line", embed, count, "bag")
    yield Case("list the models", "command line", command("models"))
