"""`bagwise embed`: a model's features of each instance, written as feature bags."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from bagwise.data.cache import digest, scan_digest
from bagwise.errors import BagwiseError, RefusedScanError
from bagwise.io.features import check_destination, write_bags
from bagwise.io.features.bags import label_text
from bagwise.io.labels.sheet import JoinedLabels
from bagwise.io.labels.split import is_split_column
from bagwise.io.pseudonyms import pseudonyms
from bagwise.io.scan import Scan
from bagwise.models.base import BagClassifier
from bagwise.models.model_file import load_model
from bagwise.utils.files import PathLike
from bagwise.utils.parallel import parallel_map
from bagwise.workflows.destination import Destination
from bagwise.workflows.inputs.data import Data, reading_for
from bagwise.workflows.inputs.patients import patient_groups
from bagwise.workflows.inputs.sheets import read_labelled
from bagwise.workflows.options import Columns, Reading


@dataclass(frozen=True)
class Embedding:
    """What was written, and why each other scan was not."""

    bags: int
    instances: int
    features: int
    refused: Mapping[str, str]
    notes: Sequence[str]


def embed(
    model: BagClassifier | PathLike,
    data: PathLike,
    output: PathLike,
    *,
    labels: PathLike | None = None,
    reading: Reading | None = None,
    columns: Columns | None = None,
) -> Embedding:
    """Write a bag for each usable scan, with its patient and, given a sheet, its label.

    Args:
        model: A fitted model, a model file, or `"starter"`.
        output: A `.csv` or `.parquet` file, or a new folder.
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
    source, labelled = read_labelled(
        data,
        labels,
        task=task.name if task else None,
        reading=reading_for(reading, fitted),
        columns=columns or Columns(),
    )
    source = source.with_features(fitted.feature_names_, data)
    text = _text_columns(source, labelled)
    notes = [*source.notes, *(labelled.notes if labelled else [])]
    outcomes = list(parallel_map(partial(_features, fitted), source.bags, "Computing features"))
    refused = {name: o for name, o in zip(source.ids, outcomes, strict=True) if isinstance(o, str)}
    done = {bag: o for bag, o in enumerate(outcomes) if not isinstance(o, str)}
    if not done:
        name, reason = next(iter(refused.items()))
        raise BagwiseError(f"No scan can be used. {name}: {reason}")
    bags = [features for features, _ in done.values()]
    kept = {name: [values[bag] for bag in done] for name, values in text.items()}
    with destination.staged() if path.suffix else nullcontext(path.parent) as folder:
        write_bags(folder / path.name, [source.ids[bag] for bag in done], bags, columns=kept)
    if seen := sum(was_seen for _, was_seen in done.values()):
        notes.append(
            f"The model was trained on {seen:,} of these bags, so their features know their "
            "labels. Test only on the others, or the results will be too good."
        )
    return Embedding(len(bags), sum(map(len, bags)), bags[0].shape[1], refused, notes)


def _text_columns(source: Data, labelled: JoinedLabels | None) -> dict[str, list[str]]:
    """Each bag's labels, and a pseudonym of its patient that keeps later splits grouped."""
    count, columns = len(source.ids), {}
    listed = np.full(count, None)
    if labelled is not None:
        table = np.full((count, len(labelled.names)), "", dtype=object)
        table[labelled.bags] = np.asarray(labelled.y, dtype=object).reshape(-1, table.shape[1])
        names = labelled.names if len(labelled.names) > 1 else ["label"]
        columns = {
            name: list(map(label_text, own)) for name, own in zip(names, table.T, strict=True)
        }
        listed[labelled.bags] = labelled.groups
        for heading, cells in labelled.table.items():
            if is_split_column(cells):
                sides = dict(zip(labelled.bags, cells, strict=True))
                columns[str(heading)] = [sides.get(bag, "") for bag in range(count)]
    if (patients := patient_groups(source.identities, listed)) is not None:
        columns["patient"] = pseudonyms(patients)
    return columns


def _features(model: BagClassifier, bag: Scan | np.ndarray) -> tuple[np.ndarray, bool] | str:
    """A bag's features and whether the model was trained on it; or why it is refused."""
    if isinstance(bag, Scan) and bag.incomplete:
        return "Slices are missing, and a feature bag could not show that. Export it again."
    if not isinstance(bag, Scan):
        features = model.checked_features(bag)
        return model.embed_instances(features), digest(features) in model.training_digests_
    try:
        instances = model.preprocess(bag)
    except RefusedScanError as error:
        return str(error)
    return model.embed_instances(instances.bag), scan_digest(instances) in model.training_digests_
