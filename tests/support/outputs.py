"""Reading what `predict` wrote, with nothing from bagwise."""

import csv


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def tables_of(folder):
    return {name: (folder / name).read_bytes() for name in ("predictions.csv", "slices.csv")}
