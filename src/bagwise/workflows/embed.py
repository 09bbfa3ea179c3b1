"""`bagwise embed`: a model's features of each instance, written as feature bags."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from bagwise.errors import BagwiseError, RefusedScanError
from bagwise.files import PathLike
from bagwise.imaging.cache import digest
from bagwise.io.features import check_destination, write_bags
from bagwise.io.scan import Scan
from bagwise.models.base import BagClassifier
from bagwise.models.catalogue import load_model
from bagwise.parallel import spread
from bagwise.workflows.cohort import Data, join_labels, read_data
from bagwise.workflows.options import Columns, Reading
from bagwise.workflows.predict import _completed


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
    for given in (data, labels, None if isinstance(model, BagClassifier) else model):
        if (
            given
            and Path(output).exists()
            and Path(given).exists()
            and Path(output).samefile(given)
        ):
            raise BagwiseError(f"The features would overwrite {given}. Choose another name.")
    check_destination(output)
    fitted = model if isinstance(model, BagClassifier) else load_model(model)
    task = fitted.task_
    if not hasattr(fitted, "embed_instances") and task is None:
        raise BagwiseError(
            f"A {fitted.name} model makes no features of its own. "
            "Use a neural model, such as att-mil or `starter`."
        )
    source = read_data(
        data, task=task and task.name, reading=_completed(reading or Reading(), fitted)
    )
    text, notes = _text_columns(source, labels, columns or Columns())
    outcomes = list(spread(partial(_features, fitted), source.bags, "Computing features"))
    refused = {name: o for name, o in zip(source.ids, outcomes, strict=True) if isinstance(o, str)}
    done = {bag: o for bag, o in enumerate(outcomes) if not isinstance(o, str)}
    if not done:
        name, reason = next(iter(refused.items()))
        raise BagwiseError(f"No scan can be used. {name}: {reason}")
    bags = [features for features, _ in done.values()]
    kept = {name: [values[bag] for bag in done] for name, values in text.items()}
    write_bags(output, [source.ids[bag] for bag in done], bags, columns=kept)
    if seen := sum(was_seen for _, was_seen in done.values()):
        notes.append(
            f"The model was trained on {seen:,} of these bags, so their features know their "
            "labels. Test only on the others, or the results will be too good."
        )
    return Embedding(len(bags), sum(map(len, bags)), bags[0].shape[1], refused, notes)


def _features(model: BagClassifier, bag: Scan | np.ndarray) -> tuple[np.ndarray, bool] | str:
    """A bag's features and whether the model was trained on it; or why it is refused."""
    if isinstance(bag, Scan) and bag.incomplete:
        return "Slices are missing, and a feature bag could not show that. Export it again."
    try:
        instances = (
            model.cut(bag).data if isinstance(bag, Scan) else model._checked_features([bag])[0]
        )
    except RefusedScanError as error:
        return str(error)
    # A task such as femur makes the features itself.
    encode = getattr(model, "embed_instances", np.asarray)
    return encode(instances), digest(instances) in model.training_digests_
