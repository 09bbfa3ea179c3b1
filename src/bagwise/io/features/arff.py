"""Weka's relational ARFF as a long table."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from bagwise.errors import BagwiseError
from bagwise.io.tables.cells import read_text

_WORD = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^,\s'"][^,]*?)"""
_ARFF_BAG = re.compile(rf"({_WORD})\s*,\s*(['\"])(.*)\2\s*,\s*({_WORD})\s*(?:,\s*\{{.*\}})?")
_ARFF_ATTRIBUTE = re.compile(r"""@attribute\s+('.*?'|".*?"|\S+)\s*(.*)""", re.IGNORECASE)


def read_arff(path: Path) -> pd.DataFrame:
    """Weka's multi-instance form: a line holds a bag's name, its instances in quotes, its class.

    SciPy's reader does not know string attributes, which often hold the bags' names.
    """
    lines = [line.strip() for line in re.split(r"\r\n?|\n", read_text(path))]
    start = next((n for n, line in enumerate(lines) if line.lower().startswith("@data")), 0)
    attributes = [match for line in lines[:start] if (match := _ARFF_ATTRIBUTE.match(line))]
    if len(attributes) < 4 or not attributes[1][2].lower().startswith("relational"):
        raise BagwiseError(
            f"{path} is not a multi-instance ARFF file. It needs three attributes (the bag's name, "
            "a relational attribute with the features, and the class) and then @data."
        )
    width = len(attributes) - 3
    blocks, rows, seen = [], [], set()
    for number, line in enumerate(lines[start + 1 :], start + 2):
        if line and not line.startswith("%"):
            name, block, label = _arff_bag(line, width, f"{path}, line {number}")
            if name in seen:
                raise BagwiseError(f"{path}, line {number}: a second bag is named {name!r}.")
            seen.add(name)
            blocks.append(block)
            rows += [(number, name, label)] * len(block)
    if not rows:
        raise BagwiseError(f"{path} has no bags after @data.")
    text = pd.DataFrame(rows, columns=["line", "bag", "label"])
    features = pd.DataFrame(np.concatenate(blocks)).add_prefix("feature_")
    return text.join(features).set_index("line")


def _arff_bag(line: str, width: int, place: str) -> tuple[str, np.ndarray, str]:
    parts = _ARFF_BAG.fullmatch(line)
    try:
        rows = parts[3].removesuffix("\\n").split("\\n") if parts else []
        block = np.loadtxt(rows, delimiter=",", ndmin=2, comments=None) if any(rows) else None
    except ValueError:
        block = None
    if parts is None or block is None or block.shape[1] != width:
        raise BagwiseError(
            f"{place}: this is not a bag's name, its instances of {width} numbers each in "
            "quotation marks, and its class. Correct the line, and fill in any missing value (?)."
        )
    name, label = (re.sub(r"\\(.)", r"\1", parts[n].strip("'\"")) for n in (1, 4))
    return name, block, "" if label == "?" else label
