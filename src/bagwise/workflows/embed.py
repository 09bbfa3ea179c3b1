"""`bagwise embed`: a model's features of each instance, written as feature bags."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bagwise.data.cache import digest, scan_digest
from bagwise.errors import BagwiseError, RefusedScanError
from bagwise.io.features import check_destination, write_bags
from bagwise.io.features.bags import SliceMap, label_text
from bagwise.io.identifiers import Identity
from bagwise.io.labels.sheet import JoinedLabels
from bagwise.io.labels.split import is_split_column
from bagwise.io.pseudonyms import pseudonyms
from bagwise.io.scan import Scan
from bagwise.models.base import BagClassifier
from bagwise.models.model_file import load_model
from bagwise.utils.files import PathLike
from bagwise.utils.parallel import parallel_map
from bagwise.utils.text import counted
from bagwise.workflows.destination import Destination
from bagwise.workflows.inputs.data import identities_of, reading_for, slice_maps_of, unread
from bagwise.workflows.inputs.patients import patients_of_all
from bagwise.workflows.inputs.sheets import read_labelled
from bagwise.workflows.options import Columns, Reading


@dataclass(frozen=True, repr=False)
class EmbedSummary:
    """What `embed` wrote.

    Attributes:
        bags, instances, features: How many there are.
        task: The task that made the instances; None if they were features already.
        refused: Why each other scan was not written, by its ID.
    """

    bags: int
    instances: int
    features: int
    task: str | None
    refused: Mapping[str, str]
    notes: Sequence[str]

    def __repr__(self) -> str:
        return f"EmbedSummary({counted(self.bags, 'bag')}, {len(self.refused):,} refused)"


class _Embedded(NamedTuple):
    features: np.ndarray
    slices: SliceMap | None
    seen_in_training: bool


def embed(
    model: BagClassifier | PathLike,
    data: PathLike,
    output: PathLike,
    *,
    labels: PathLike | None = None,
    reading: Reading | None = None,
    columns: Columns | None = None,
) -> EmbedSummary:
    """Write a bag for each usable scan, with its patient and, given a sheet, its label.

    Args:
        model: A fitted model, a model file, or `"starter"`.
        output: A `.csv` or `.parquet` file, or a new folder.

    Example:
        >>> embed("starter", "export", "features.csv", labels="labels.csv")
        EmbedSummary(82 bags, 0 refused)
    """
    inputs = [data, labels, None if isinstance(model, BagClassifier) else model]
    path = Path(output)
    check_destination(path)
    # A folder of arrays is always new, so only a table can replace anything.
    destination = Destination(path.parent, "embed", [path.name] * bool(path.suffix), inputs=inputs)
    fitted = model if isinstance(model, BagClassifier) else load_model(model)
    task = fitted.task_
    if not fitted.takes_images and task is None:
        raise BagwiseError(
            f"A {fitted.name} model makes no features of its own. "
            "Use a neural model, such as att-mil or `starter`."
        )
    bags, joined, notes = read_labelled(
        data,
        labels,
        task=task.name if task else None,
        reading=reading_for(reading, fitted),
        columns=columns or Columns(),
        features=fitted.feature_names_,
    )
    identities = identities_of(bags)
    text = _text_columns(identities, joined)
    notes += joined.notes if joined else []
    jobs = list(zip(unread(bags), slice_maps_of(bags), strict=True))
    refused, embedded = {}, {}
    for bag, one in enumerate(parallel_map(partial(_embed, fitted), jobs, "Computing features")):
        if isinstance(one, str):
            refused[identities[bag].id] = one
        else:
            embedded[bag] = one
    if not embedded:
        name, reason = next(iter(refused.items()))
        raise BagwiseError(f"No scan can be used. {name}: {reason}")
    features = [one.features for one in embedded.values()]
    with destination.staged() if path.suffix else nullcontext(path.parent) as folder:
        write_bags(
            folder / path.name,
            [identities[bag].id for bag in embedded],
            features,
            columns={name: [values[bag] for bag in embedded] for name, values in text.items()},
            slices=_slice_maps(list(embedded.values())),
        )
    if seen := sum(one.seen_in_training for one in embedded.values()):
        notes.append(
            f"The model was trained on {seen:,} of these bags, so their features know their "
            "labels. Test only on the others, or the results will be too good."
        )
    counts = len(features), sum(map(len, features)), features[0].shape[1]
    return EmbedSummary(*counts, task.name if task else None, refused, notes)


def _text_columns(
    identities: Sequence[Identity], labels: JoinedLabels | None
) -> dict[str, list[str]]:
    """Each bag's labels, and a pseudonym of its patient that keeps later splits grouped."""
    count, columns = len(identities), {}
    if labels is not None:
        table = np.full((count, len(labels.names)), "", dtype=object)
        table[labels.bags] = np.asarray(labels.y, dtype=object).reshape(-1, table.shape[1])
        names = labels.names if len(labels.names) > 1 else ["label"]
        columns = {
            name: list(map(label_text, values)) for name, values in zip(names, table.T, strict=True)
        }
        for heading, cells in labels.table.items():
            if is_split_column(cells):
                sides = dict(zip(labels.bags, cells, strict=True))
                columns[str(heading)] = [sides.get(bag, "") for bag in range(count)]
    if (patients := patients_of_all(identities, labels)) is not None:
        columns["patient"] = pseudonyms(patients)
    return columns


def _embed(model: BagClassifier, job: tuple[Scan | np.ndarray, SliceMap | None]) -> _Embedded | str:
    """One bag's features, or why it is refused."""
    bag, slices = job
    if not isinstance(bag, Scan):
        features = model.checked_features(bag)
        seen = digest(features) in model.training_digests_
        return _Embedded(model.embed_instances(features), slices, seen)
    if bag.incomplete:
        return "Slices are missing, and a feature bag could not show that. Export it again."
    try:
        instances = model.preprocess(bag)
    except RefusedScanError as error:
        return str(error)
    if instances.warning:
        return f"{instances.warning} A feature bag could not carry this warning."
    if len(bag.sources) > 1:
        slices = SliceMap(instances.spans[instances.relevant], len(bag.sources))
    seen = scan_digest(instances) in model.training_digests_
    return _Embedded(model.embed_instances(instances.bag), slices, seen)


def _slice_maps(bags: Sequence[_Embedded]) -> list[SliceMap] | None:
    """Where a scan is a single picture, its instances stand for slices."""
    if not any(bag.slices for bag in bags):
        return None
    return [
        slices or SliceMap(np.arange(len(features))[:, None] + np.array([0, 1]), len(features))
        for features, slices, _ in bags
    ]
