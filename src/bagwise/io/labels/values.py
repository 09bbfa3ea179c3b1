"""The cells of a label column as classes."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from bagwise.errors import BagwiseError
from bagwise.io.labels.yes_no import plain_label, truth_of
from bagwise.utils.files import PathLike
from bagwise.utils.text import some_of

_TICKS = {"x", "×", "+", "✓", "✔", "✔️", "☑", "☒", "✅", "√"}
_DOUBT = {"na", "n/a", "#n/a", "nan", "null", "unknown", "unclear", "uncertain", "maybe", "tbd"}


def is_tick_column(column: pd.Series) -> bool:
    """Whether the column only marks what is there, with 1, yes or a tick, and is otherwise blank.

    Beside any other word, `x` could as well mean no or unknown.
    """
    words = {plain_label(word) for word in column.unique() if word}
    marks = {word for word in words if not truth_of(word)}
    return bool(words) and marks <= _TICKS and (not marks or len(words) == 1)


def truths_of(column: pd.Series, path: PathLike) -> np.ndarray:
    """1, 0, or NaN for a blank. Any other word is an error."""
    codes, words = pd.factorize(column)
    if is_tick_column(pd.Series(words)):
        return np.where(words == "", np.nan, 1.0)[codes]
    for word in words:
        if word and truth_of(word) is None:
            raise _unknown(column, word, path, "Write 1 or 0, or leave the cell empty.")
    if {"-1", "0"} <= {plain_label(word) for word in words}:
        word = next(word for word in words if plain_label(word) == "-1")
        raise _unknown(column, word, path, "Beside 0 it could mean uncertain. Write 0, or nothing.")
    return np.array([truth_of(word) if word else np.nan for word in words], dtype=float)[codes]


def classes_of(
    column: pd.Series, path: PathLike, *, positive: str | None, classes: Sequence[str]
) -> tuple[list[int | str | None], int | str | None]:
    """Each cell's class, None if it is blank, and the positive class if that can be told.

    Words for yes and no become 1 and 0. Other words keep the spelling that the user gave in
    `positive` or `classes`, or else their most common one.
    """
    cells = column.tolist()
    counts = Counter(cell for cell in cells if cell)
    declared = [*classes, *([] if positive is None else [positive])]
    spelling: dict[str, str] = {}
    for word in [*declared, *(word for word, _ in counts.most_common())]:
        spelling.setdefault(plain_label(word), word)
    truthful = [word for word in spelling if truth_of(word) is not None]
    is_ticked = not declared and is_tick_column(column)
    if is_ticked or (len(classes) <= 2 and len(truthful) == len(spelling)):
        truths = [None if np.isnan(truth) else int(truth) for truth in truths_of(column, path)]
        return [*truths], 1 if positive is None else int(bool(truth_of(positive)))

    present = {plain_label(word) for word in counts}
    if positive is not None and len(present) > 1 and plain_label(positive) not in present:
        raise BagwiseError(
            f"{path}: the positive class {positive!r} is not in the column {column.name!r}, which "
            f"holds {some_of([repr(word[:40]) for word in counts])}. Name one with --positive."
        )
    allowed = {plain_label(word) for word in classes} or _two_classes(counts, positive, truthful)
    for word in counts:
        if plain_label(word) not in allowed:
            raise _unknown(
                column,
                word,
                path,
                "Correct it, or leave the cell empty if it is not known. If it is a class, name "
                "the positive one of two with --positive, or all of them with --classes.",
            )
    numbered = all(word.isascii() and word.isdigit() for word in spelling)
    label: dict[str, int | str] = {key: int(key) if numbered else spelling[key] for key in spelling}
    chosen = None if positive is None else label[plain_label(positive)]
    return [label[plain_label(cell)] if cell else None for cell in cells], chosen


def _two_classes(counts: Counter[str], positive: str | None, truthful: Sequence[str]) -> set[str]:
    """The words that are the column's classes, if it does not declare more than two."""
    if positive is None and truthful:
        return set(truthful)
    words: Counter[str] = Counter()
    for word, count in counts.items():
        plain = plain_label(word)
        if plain not in _DOUBT and any(map(str.isalnum, plain)) and "?" not in plain:
            words[plain] += count
    first = [] if positive is None else [plain_label(positive)]
    return set(list(dict.fromkeys([*first, *(word for word, _ in words.most_common())]))[:2])


def _unknown(column: pd.Series, word: str, path: PathLike, remedy: str) -> BagwiseError:
    row = (column == word).idxmax()
    return BagwiseError(
        f"{path}, row {row}: {word[:40]!r} in the column {column.name!r} is not a known label. "
        f"{remedy}"
    )
