"""Comparing several tables of predictions on the scans that they share."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from bagwise.errors import BagwiseError
from bagwise.reports.evaluation.result import Comparison, Evaluation
from bagwise.stats.paired import paired_tests
from bagwise.stats.significance import holm
from bagwise.utils.text import counted
from bagwise.workflows.evaluation.labelled import Arrays, LabelledPredictions


def with_others(
    evaluations: Sequence[Evaluation], labelled: Mapping[str, LabelledPredictions]
) -> Evaluation:
    """The first evaluation, with the others and with the tests between every two of them."""
    first, *others = evaluations
    comparisons, notes, aliases = list[Comparison](), [], {}
    for names in combinations(labelled, 2):
        one, other = (labelled[name] for name in names)
        places = _shared_places(one, other)
        if names[0] == first.name:
            aliases[names[1]] = {one.ids[a]: other.ids[b] for a, b in places.T.tolist()}
        seen = _is_seen(one, other, places)
        of_tests = f"The tests between {names[0]} and {names[1]}"
        if seen.all():
            notes.append(f"{of_tests} are biased, since a model was fitted to all their scans.")
        elif seen.any():
            places = places[:, ~seen]
            notes.append(
                f"{of_tests} leave out {counted(int(seen.sum()), 'scan')}, since a model was "
                "trained or calibrated on them or on their patients."
            )
        if max(len(one.rows), len(other.rows)) > len(seen):
            notes.append(
                f"{names[0]} and {names[1]} share only {counted(len(seen), 'scored scan')}."
            )
        comparisons += _comparisons(names, one, other, places)
    return replace(
        first,
        others={other.name: other for other in others},
        comparisons=_corrected(comparisons),
        aliases=aliases,
        notes=[*first.notes, *notes],
    )


def _shared_places(one: LabelledPredictions, other: LabelledPredictions) -> np.ndarray:
    """`(2, scans)`. Tables may name a scan differently, and it is then known by its sheet row."""

    def sole_rows(scans: LabelledPredictions) -> dict[int, object]:
        rows = scans.labels.table.index[scans.kept].tolist()
        counts = Counter(rows)
        return {place: row for place, row in enumerate(rows) if counts[row] == 1}

    by_id = {id_: place for place, id_ in enumerate(other.ids)}
    by_row, rows = {row: place for place, row in sole_rows(other).items()}, sole_rows(one)
    matches = (by_id.get(id_, by_row.get(rows.get(place))) for place, id_ in enumerate(one.ids))
    pairs = [(place, match) for place, match in enumerate(matches) if match is not None]
    if not pairs:
        raise BagwiseError(
            f"{one.table.path} and {other.table.path} share no labelled scan, so they cannot be "
            "compared. Predict the same scans with both models, or evaluate one table at a time."
        )
    return np.array(pairs).T


def _is_seen(
    one: LabelledPredictions, other: LabelledPredictions, places: np.ndarray
) -> np.ndarray:
    seen = np.zeros(places.shape[1], dtype=bool)
    for scans, chosen in zip((one, other), places, strict=True):
        used = scans.table.seen_in[scans.rows] != ""
        if scans.patients is not None:
            used = np.isin(scans.patients, scans.patients[used])
        seen |= used[chosen]
    return seen


def _comparisons(
    names: tuple[str, str], one: LabelledPredictions, other: LabelledPredictions, places: np.ndarray
) -> Iterator[Comparison]:
    """Of the main question, and of each label or class that both tables have."""
    known = [(s.patients, at) for s, at in zip((one, other), places, strict=True)]
    groups = next((patients[at] for patients, at in known if patients is not None), None)
    questions = {"": (one.overall, _renumbered(other, one.classes))}
    questions |= {k: (v, other.outputs[k]) for k, v in one.outputs.items() if k in other.outputs}
    for output, (ours, theirs) in questions.items():
        y_true = ours[0][places[0]]
        if not np.array_equal(y_true, theirs[0][places[1]], equal_nan=True):
            raise BagwiseError(
                f"{one.table.path} and {other.table.path} predict different labels of the sheet. "
                "Choose one with --label-column, and its positive class with --positive."
            )
        if (has_label := ~np.isnan(y_true)).any():
            a, b = places[:, has_label]
            pair = (ours[1][a], ours[2][a]), (theirs[1][b], theirs[2][b])
            patients = None if groups is None else groups[has_label]
            for test in paired_tests(y_true[has_label], *pair, patients):
                yield Comparison(*names, output, test, np.nan)


def _renumbered(scans: LabelledPredictions, classes: Sequence[str]) -> Arrays:
    """`overall` with the class numbers of another table, and -1 for a class that it lacks."""
    y_true, y_score, y_pred = scans.overall
    numbers = [classes.index(name) if name in classes else -1 for name in scans.classes]
    lookup = np.array([*numbers, np.nan])
    y_true, y_pred = (lookup[np.nan_to_num(y, nan=-1).astype(int)] for y in (y_true, y_pred))
    return y_true, y_score, y_pred


def _corrected(comparisons: list[Comparison]) -> list[Comparison]:
    """Holm's correction over the pairs of tables, for each metric on its own."""
    families = defaultdict(list)
    for number, comparison in enumerate(comparisons):
        families[comparison.output, comparison.test.metric].append(number)
    corrected: dict[int, float] = {}
    for family in families.values():
        corrected |= dict(zip(family, holm([comparisons[n].test.p for n in family]), strict=True))
    return [one._replace(p_holm=float(corrected[n])) for n, one in enumerate(comparisons)]
