"""`bagwise embed`: a model's features of each instance, written as feature bags."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bagwise.data.cache import digest, scan_digest
from bagwise.data.inputs import Bag
from bagwise.errors import BagwiseError, RefusedScanError
from bagwise.io.features import FeatureBags, check_destination, write_bags
from bagwise.io.features.bags import SliceMap, label_text
from bagwise.io.features.layout import layout_of, with_layout
from bagwise.io.features.writing import check_file_names, write_bag, write_columns, write_thumbnail
from bagwise.io.identifiers import Identity
from bagwise.io.labels.sheet import JoinedLabels
from bagwise.io.labels.split import is_split_column
from bagwise.io.pseudonyms import pseudonyms
from bagwise.io.scan import Scan
from bagwise.models.base import BagClassifier
from bagwise.models.model_file import load_model
from bagwise.models.registry import ModelName
from bagwise.utils.files import PathLike, write_atomically, writing_to
from bagwise.utils.hashing import cache_key
from bagwise.utils.parallel import parallel_map
from bagwise.utils.text import counted, some_of
from bagwise.workflows.destination import Destination
from bagwise.workflows.inputs.data import (
    ScansOrBags,
    assumed_window_notes,
    identities_of,
    reading_for,
    slice_maps_of,
    unread,
)
from bagwise.workflows.inputs.patients import patients_of_all
from bagwise.workflows.inputs.sheets import read_labelled
from bagwise.workflows.inputs.wording import with_worded_errors
from bagwise.workflows.options import Columns, Reading

if TYPE_CHECKING:
    from bagwise.models.neural.slide_encoder import SlideEncoder

_RECEIPTS = "finished"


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
    """`features` is None once they are in their file."""

    shape: tuple[int, ...]
    features: np.ndarray | None = None
    slices: SliceMap | None = None
    seen_in_training: bool = False


class _Job(NamedTuple):
    id: str
    bag: Bag
    slices: SliceMap | None


@with_worded_errors
def embed(
    model: BagClassifier | PathLike,
    data: PathLike,
    output: PathLike,
    *,
    labels: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    reading: Reading | None = None,
    columns: Columns | None = None,
    model_class: ModelName | None = None,
) -> EmbedSummary:
    """Write a bag for each usable scan, with its patient and, given a sheet, its label.

    Args:
        model: A fitted model, a model file, or `"starter"`. For slides, also an encoder alone:
            `"timm/NAME"` or `"texture"`.
        output: A `.csv` or `.parquet` file, or a new folder. If an encoder alone is interrupted
            on its way to a folder, the same call goes on from the finished slides.
        settings: Those of `SlideEncoder`, for an encoder alone.

    Example:
        >>> embed("starter", "export", "features.csv", labels="labels.csv")
        EmbedSummary(82 bags, 0 refused)
    """
    inputs = [data, labels, None if isinstance(model, BagClassifier) else model]
    path = Path(output)
    check_destination(path)
    # A folder of arrays is always new, so only a table can replace anything.
    destination = Destination(path.parent, "embed", [path.name] * bool(path.suffix), inputs=inputs)
    embedder = _embedder(model, settings, model_class)
    fitted = embedder if isinstance(embedder, BagClassifier) else None
    task = embedder.task_ if isinstance(embedder, BagClassifier) else embedder.tiling
    bags, joined, notes = read_labelled(
        data,
        labels,
        task=task.name if task else None,
        reading=reading_for(reading, fitted) if fitted else reading,
        columns=columns or Columns(),
        features=fitted.feature_names_ if fitted else None,
    )
    notes += assumed_window_notes(bags, reading) if fitted else _notes_on_slides(bags, data)
    identities = identities_of(bags)
    ids, text = [identity.id for identity in identities], _text_columns(identities, joined)
    notes += joined.notes if joined else []
    stage = None if path.suffix else _stage(path, ids)
    jobs = list(map(_Job, ids, unread(bags), slice_maps_of(bags)))
    work = partial(_embed, embedder, stage)
    refused, embedded = {}, {}
    for bag, one in enumerate(parallel_map(work, jobs, "Computing features")):
        if isinstance(one, str):
            refused[ids[bag]] = one
        else:
            embedded[bag] = one
    if not embedded:
        name, reason = next(iter(refused.items()))
        raise BagwiseError(f"No scan can be used. {name}: {reason}")
    written, slices = [ids[bag] for bag in embedded], _slice_maps(list(embedded.values()))
    text = {name: [values[bag] for bag in embedded] for name, values in text.items()}
    if stage:
        with writing_to(path):
            _keep_only(stage, written)
            write_columns(stage, written, text, slices or ())
            stage.replace(path)
    else:
        features = [one.features for one in embedded.values() if one.features is not None]
        with destination.staged() as folder:
            write_bags(folder / path.name, written, features, columns=text, slices=slices)
    if seen := sum(one.seen_in_training for one in embedded.values()):
        notes.append(
            f"The model was trained on {seen:,} of these bags, so their features know their "
            "labels. Test only on the others, or the results will be too good."
        )
    sizes, widths = zip(*(one.shape for one in embedded.values()), strict=True)
    return EmbedSummary(
        len(sizes), sum(sizes), widths[0], task.name if task else None, refused, notes
    )


def _embedder(
    model: BagClassifier | PathLike,
    settings: Mapping[str, Any] | None,
    model_class: ModelName | None,
) -> "BagClassifier | SlideEncoder":
    is_encoder = isinstance(model, str) and (model == "texture" or model.startswith("timm/"))
    if is_encoder and not Path(str(model)).is_file():
        from bagwise.models.neural.slide_encoder import SlideEncoder

        return SlideEncoder(str(model), settings)
    if settings:
        raise BagwiseError(
            "A trained model keeps the settings of its training. Leave out --set, or name an "
            "encoder alone, such as timm/resnet18."
        )
    fitted = model if isinstance(model, BagClassifier) else load_model(model, model_class)
    if not fitted.takes_images and fitted.task_ is None:
        raise BagwiseError(
            f"A {fitted.name} model makes no features of its own. "
            "Use a neural model, such as att-mil or `starter`."
        )
    return fitted


def _notes_on_slides(bags: ScansOrBags, data: PathLike) -> list[str]:
    if isinstance(bags, FeatureBags):
        raise BagwiseError(f"An encoder needs slides, and {data} holds feature bags.")
    if not (unscaled := [slide.id for slide in bags if not (slide.spacing or slide.refusal)]):
        return []
    return [f"These state no pixel size, so are tiled at their own scale: {some_of(unscaled)}."]


def _stage(path: Path, ids: Sequence[str]) -> Path:
    """Where the bags gather until all are there. It outlasts a run that is interrupted."""
    check_file_names(ids)
    return path.absolute().with_name(f".{path.absolute().name}.unfinished")


def _keep_only(stage: Path, ids: Sequence[str]) -> None:
    """An interrupted run may have had other data, and so other bags."""
    kept = set(ids)
    for file in list(stage.glob("*/*")):
        if file.parent.name not in ("features", "thumbnails") or file.stem not in kept:
            file.unlink()
    for folder in stage.glob("*/"):
        with suppress(OSError):
            folder.rmdir()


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


def _embed(model: "BagClassifier | SlideEncoder", stage: Path | None, job: _Job) -> _Embedded | str:
    """One bag's features, or why it is refused. With a `stage`, they are written there."""
    key, bag = "", job.bag
    if stage:
        receipt = stage / _RECEIPTS / f"{job.id}.json"
        if isinstance(bag, Scan) and not isinstance(model, BagClassifier):
            key = cache_key(model.key, bag.fingerprint)
            with suppress(OSError, ValueError, KeyError):
                return _Embedded(tuple(json.loads(receipt.read_bytes())[key]))
        for earlier in (receipt, *(stage / f"features/{job.id}.{end}" for end in ("npy", "h5"))):
            earlier.unlink(missing_ok=True)
    try:
        one, overview = _features(model, job)
    except RefusedScanError as error:
        return str(error)
    if stage is None:
        return one
    assert one.features is not None
    write_bag(stage, job.id, one.features)
    if overview is not None:
        write_thumbnail(stage, job.id, overview)
    if key:
        write_atomically(receipt, json.dumps({key: one.shape}))
    return one._replace(features=None)


def _features(model: "BagClassifier | SlideEncoder", job: _Job) -> tuple[_Embedded, Any]:
    """The features, and if they are a slide's, a picture of it."""
    bag, slices, seen = job.bag, job.slices, False
    if not isinstance(bag, Scan):
        assert isinstance(model, BagClassifier)
        given = model.checked_features(bag)
        features = with_layout(model.embed_instances(given), layout_of(bag))
        seen = digest(given) in model.training_digests_
        return _Embedded(features.shape, features, slices, seen), None
    if bag.incomplete:
        raise RefusedScanError(
            "Slices are missing, and a feature bag could not show that. Export it again."
        )
    instances = model.preprocess(bag) if isinstance(model, BagClassifier) else model(bag)
    if instances.warning:
        raise RefusedScanError(f"{instances.warning} A feature bag could not carry this warning.")
    if len(bag.sources) > 1:
        slices = SliceMap(instances.spans[instances.relevant], len(bag.sources))
    features = instances.bag
    if isinstance(model, BagClassifier):
        features = model.embed_instances(features)
        seen = scan_digest(instances) in model.training_digests_
    one = _Embedded(features.shape, with_layout(features, instances.tiles), slices, seen)
    return one, instances.pictures[0] if instances.tiles else None


def _slice_maps(bags: Sequence[_Embedded]) -> list[SliceMap] | None:
    """Where a scan is a single picture, its instances stand for slices."""
    if not any(bag.slices for bag in bags):
        return None
    return [
        slices or SliceMap(np.arange(size)[:, None] + np.array([0, 1]), size)
        for (size, _), _, slices, _ in bags
    ]
