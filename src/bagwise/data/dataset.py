"""Labelled bags, checked and preprocessed once, for training, cross-validation and comparison."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import zip_longest
from operator import attrgetter
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from bagwise.bags import Bags, DiskBags
from bagwise.data.cache import CachedBag, CachedBags, cache_scans, cached_bags, digest
from bagwise.data.inputs import Bag, feature_bags, listed_bags, scan_warning, scans_in
from bagwise.data.labels import Label, LabelEncoder, encode_labels
from bagwise.data.slice_labels import InstanceTargets, checked_slice_labels
from bagwise.errors import BagwiseError, RefusedScanError
from bagwise.io.features.bags import SliceMap
from bagwise.io.features.layout import TileLayout, layout_of, with_layout
from bagwise.io.memory import free_bytes
from bagwise.io.scan import Scan
from bagwise.io.status import all_refused
from bagwise.stats.splits import assign_folds, count_patients, link_groups
from bagwise.tasks.base import Task
from bagwise.tasks.registry import Nouns, task_nouns
from bagwise.utils.hashing import cache_key
from bagwise.utils.parallel import parallel_map
from bagwise.utils.text import readable_bytes

Splits = list[tuple[np.ndarray, np.ndarray]]

# The GPs, SVMs and trees scale the features and take folds of them, partly in float64.
_WORKING_COPIES = 5


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Dataset:
    """What a model learns from. `model.make_dataset(bags, y)` gives one, and `fit` takes it.

    Attributes:
        ids: Each bag's name: a scan's ID, and else its position unless names were given.
        bags: The instances. Images are read from the cache, and features from memory or from the
            files of a large folder.
        scans, task: The scans, and the fitted task that made instances of them. Both are empty
            for feature bags.
        targets: `(bags, outputs)` of 0, 1 and NaN, as `label_encoder` describes. Column 0 says
            whether the bag is positive.
        groups: `(bags,)`. Equal numbers mark bags that share a patient or their content, which no
            split may part.
        has_patients: Whether any patient was named. If not, `groups` joins only duplicates.
        digests: A one-way name for each bag's content.
        warnings: For each bag, why it must not be called negative, or None.
        out_of_scope: For each bag, whether it must not be called positive either.
        layouts: For each bag of features in memory, where its tiles lie, or None.
        validation: `(bags,)`, true for a fixed validation set. None lets each model draw its own.
        columns: Further values with one entry per bag, by name, which `take` keeps in step.
        refused: The reason for each scan that was left out, by its ID.
        cached: For each scan, its entry in the cache.
        spans: For each scan, the slices that its instances cover, as in `CachedBag`.
        slice_labels: For each bag, if `with_slice_labels` gave any. Otherwise it is empty.

    Example:
        >>> data = model.make_dataset(scans, labels, skip_refused=True)
        >>> model.fit(data.take(range(50)))
    """

    ids: list[str]
    bags: Bags | DiskBags[Any]
    scans: list[Scan]
    task: Task | None
    label_encoder: LabelEncoder
    targets: np.ndarray
    groups: np.ndarray
    has_patients: bool
    digests: list[str]
    warnings: list[str | None]
    out_of_scope: list[bool]
    feature_names: list[str] | None
    layouts: list[TileLayout | None] = field(default_factory=list)
    validation: np.ndarray | None = None
    columns: Mapping[str, list[Any]] = field(default_factory=dict)
    refused: Mapping[str, str] = field(default_factory=dict)
    cached: Sequence[CachedBag] = ()
    spans: Sequence[Sequence[Sequence[int]] | None] = ()
    slice_labels: Sequence[np.ndarray] = ()

    @classmethod
    def from_bags(
        cls,
        bags: Iterable[Bag] | CachedBags,
        y: Any,
        groups: Iterable[Any] | None = None,
        *,
        fit_task: Callable[[Sequence[Scan]], Task],
        pos_label: Label | None = None,
        ids: Iterable[str] | None = None,
        feature_names: list[str] | None = None,
        columns: Mapping[str, Iterable[Any]] | None = None,
        validation: Iterable[bool] | None = None,
        skip_refused: bool = False,
    ) -> "Dataset":
        """Check the bags and labels, preprocess scans into the cache, and link the patients.

        Args:
            bags: Scans or feature bags; or scans that `cache_scans` has preprocessed, which keep
                their task and are not read again.
            y: One label per bag, or a `(bags, labels)` table of 0, 1 and blanks.
            groups: Each bag's patient. Scans bring their own.
            fit_task: Gives the preprocessing for some scans, as `model.task_for` does.
            feature_names: For arrays, which have none of their own.
            validation: For each bag, whether it belongs to a fixed validation set. Models stop and
                calibrate on those bags, and never learn from them or their patients.
            skip_refused: Leave out scans that cannot be used, instead of raising an error.
        """
        cached = bags.entries if isinstance(bags, CachedBags) else []
        listed, names = listed_bags([entry.scan for entry in cached] or bags, None)
        scans = scans_in(listed)
        task = cached[0].task if cached else fit_task(scans) if scans else None
        encoder, targets = encode_labels(y, pos_label, (task or Task).names_any)
        for label, column in zip(encoder.classes, targets.T[1:], strict=False):
            if not {0, 1} <= set(column):
                raise BagwiseError(
                    f"The label {label!r} holds only one class. Leave it out, or add bags of the "
                    "other."
                )
        patients = [None] * len(listed) if groups is None else list(groups)
        if ids is None:
            ids = [scan.id for scan in scans] or map(str, range(len(listed)))
        ids, extras = list(ids), {name: list(values) for name, values in (columns or {}).items()}
        held = np.zeros(len(listed), bool) if validation is None else np.array([*validation], bool)
        per_bag: dict[str, Sized] = {"labels": targets, "groups": patients, "IDs": ids, **extras}
        per_bag["validation marks"] = held
        for what, given in per_bag.items():
            if len(given) != len(listed):
                raise BagwiseError(f"There are {len(listed)} bags but {len(given)} {what}.")

        if task is None:
            content = _feature_content(listed)
        elif cached or not skip_refused:
            content = _content(cached or cached_bags(scans, task).entries)
        else:
            entries = cache_scans(scans, task)
            kept = [bag for bag, entry in enumerate(entries) if isinstance(entry, CachedBag)]
            if len(kept) < len(scans):
                pairs = zip(ids, entries, strict=True)
                refused = {id_: str(why) for id_, why in pairs if isinstance(why, RefusedScanError)}
                if not kept:
                    raise all_refused(refused)
                # From the start, since a refused scan must have no say in the task or the classes.
                usable = cls.from_bags(
                    _rows(scans, kept),
                    y.iloc[kept] if hasattr(y, "iloc") else np.asarray(y)[kept],
                    _rows(patients, kept),
                    fit_task=fit_task,
                    pos_label=pos_label,
                    ids=_rows(ids, kept),
                    columns={name: _rows(values, kept) for name, values in extras.items()},
                    validation=held[kept],
                    skip_refused=True,
                )
                return replace(usable, refused={**refused, **usable.refused})
            content = _content(_rows(entries, kept))

        in_headers = [scan.patient for scan in scans]
        return cls(
            **content,
            ids=ids,
            scans=scans,
            task=task,
            label_encoder=encoder,
            targets=targets,
            groups=link_groups(patients, content["digests"], in_headers),
            has_patients=any(str(p) not in ("None", "nan", "") for p in [*patients, *in_headers]),
            feature_names=names or feature_names,
            validation=held if held.any() else None,
            columns=extras,
        )

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        kind = f"{self.task.name} scans" if self.task else "feature bags"
        kind = "slides" if self.nouns.scan == "slide" else kind
        counts = ", ".join(f"{count:,} {name}" for name, count in self.class_counts.items())
        return f"Dataset({len(self):,} {kind}: {counts})"

    def take(self, bags: Iterable[int]) -> "Dataset":
        """The bags at these indices. Features in memory are copied."""
        rows = list(bags)
        held = None if self.validation is None else self.validation[rows]
        return replace(
            self,
            ids=_rows(self.ids, rows),
            bags=self.bags.take(rows),
            scans=_rows(self.scans, rows) if self.scans else [],
            targets=self.targets[rows],
            groups=self.groups[rows],
            digests=_rows(self.digests, rows),
            warnings=_rows(self.warnings, rows),
            out_of_scope=_rows(self.out_of_scope, rows),
            layouts=_rows(self.layouts, rows) if self.layouts else [],
            validation=held if held is not None and held.any() else None,
            columns={name: _rows(values, rows) for name, values in self.columns.items()},
            cached=self.cached and _rows(self.cached, rows),
            spans=self.spans and _rows(self.spans, rows),
            slice_labels=self.slice_labels and _rows(self.slice_labels, rows),
        )

    def slice_counts(self, maps: Sequence[SliceMap | None] = ()) -> list[int]:
        """Each bag's number of slices. Where there is no stack, its instances stand for them."""
        stacks = [len(scan.sources) for scan in self.scans] or [
            m.n_slices if m else 0 for m in maps
        ]
        sizes = zip_longest(stacks, self.bags.sizes.tolist(), fillvalue=0)
        return [slices if slices > 1 else instances for slices, instances in sizes]

    def with_slice_labels(
        self, labels: Iterable[ArrayLike | None], maps: Sequence[SliceMap | None] = ()
    ) -> "Dataset":
        """With labels to train on: for each bag None, or per slice 1, 0 or NaN for unknown.

        Args:
            maps: For feature bags that were made of scans, where their instances lie.
        """
        counts = self.slice_counts(maps)
        checked = checked_slice_labels(labels, counts, self.ids, self.targets[:, 0])
        of_maps = [m.spans.tolist() if m and m.n_slices > 1 else None for m in maps]
        return replace(self, slice_labels=checked, spans=self.spans or of_maps)

    def instance_targets(self, bag: int) -> InstanceTargets:
        """What `slice_labels` say about the instances of one bag."""
        spans = self.spans[bag] if self.spans else None
        return InstanceTargets.of(self.slice_labels[bag], np.array(spans) if spans else None)

    def with_task(self, task: Task) -> "Dataset":
        """The same scans, labels and groups under another preprocessing."""
        if task == self.task:
            return self
        return replace(self, task=task, **_content(cached_bags(self.scans, task).entries))

    def preprocessed(self, bags: Iterable[int]) -> CachedBags | list[Bag]:
        """These bags for `explain_all`, which then reads no scan again."""
        return CachedBags(_rows(self.cached, bags)) if self.cached else self.inputs(bags)

    def inputs(self, bags: Iterable[int]) -> list[Bag]:
        """These bags as `predict` takes them: scans, arrays of features, or their files."""
        if self.scans or not isinstance(self.bags, Bags):
            return _rows(self.scans or cast(DiskBags[Any], self.bags).entries, bags)
        layouts = self.layouts or [None] * len(self)
        return [with_layout(self.bags[bag], layouts[bag]) for bag in bags]

    @cached_property
    def features(self) -> Bags:
        """`bags` in memory, for a model that needs all instances at once."""
        if isinstance(self.bags, Bags):
            return self.bags
        needed, free = _WORKING_COPIES * self.bags.nbytes, free_bytes()
        if needed > free:
            raise BagwiseError(
                f"This model needs all instances in memory: about {readable_bytes(needed)} for "
                f"{readable_bytes(self.bags.nbytes)} of features, and {readable_bytes(free)} are "
                "free. Choose a neural model, such as att-mil, which reads one bag at a time."
            )
        return self.bags.in_memory()

    @property
    def nouns(self) -> Nouns:
        """What to call a bag and an instance. Feature bags with coordinates are slides."""
        of_tiles = not self.task and len(self) > 0 and layout_of(self.inputs([0])[0]) is not None
        return task_nouns(self.task.name if self.task else None, of_tiles=of_tiles)

    @property
    def positive(self) -> np.ndarray:
        return self.targets[:, 0] == 1

    @property
    def y_true(self) -> np.ndarray:
        """Each bag's place in `label_encoder.class_names`, and NaN if it is unknown."""
        return self.label_encoder.y_true(self.targets)

    @property
    def strata(self) -> np.ndarray:
        """`y_true` as integers, with -1 for unknown."""
        return np.nan_to_num(self.y_true, nan=-1).astype(int)

    @property
    def class_counts(self) -> dict[str, int]:
        unknown, *counts = np.bincount(self.strata + 1).tolist()
        names = self.label_encoder.class_names
        named = dict.fromkeys(names, 0) | dict(zip(names, counts, strict=False))
        return named | ({"partly labelled": unknown} if unknown else {})

    @property
    def n_patients(self) -> int | None:
        return count_patients(self.groups if self.has_patients else None)

    def splits(self, folds: int, *, seed: int) -> Splits:
        """Training and held-out indices of up to `folds` folds, for validation inside a fit.

        Folds keep patients whole, and share out the positives evenly. A fold whose removal would
        leave one class is passed over, so a tiny set can give none. A fixed `validation` set is
        the only fold.
        """
        finding = self.targets[:, 0]
        strata = self.strata if np.isnan(finding).all() else np.nan_to_num(finding, nan=-1)
        if self.validation is not None:
            kept = np.flatnonzero(~np.isin(self.groups, self.groups[self.validation]))
            if len({*strata[kept]} - {-1}) < 2:
                raise BagwiseError(
                    "Without the validation set and its patients, fewer than two classes are left "
                    "to train on. Move some of its bags to the training set."
                )
            return [(kept, np.flatnonzero(self.validation))]
        fold = assign_folds(strata, self.groups, min(folds, len(set(self.groups))), seed=seed)
        pairs = [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in np.unique(fold)]
        return [(kept, held) for kept, held in pairs if len({*strata[kept]} - {-1}) > 1]

    @cached_property
    def key(self) -> str:
        """Changes with any bag, label or patient, and with the preprocessing."""
        labels = [self.label_encoder, self.targets, *self.slice_labels]
        return cache_key(self.digests, *labels, self.groups, self.validation, self.task)


def _feature_content(listed: Sequence[Any]) -> dict[str, Any]:
    """The fields of a `Dataset` that follow from feature bags. Files are read once, and checked."""
    bags = feature_bags(listed)
    content = {"bags": bags, "warnings": [None] * len(bags), "out_of_scope": [False] * len(bags)}
    if isinstance(bags, Bags):
        return content | {"digests": [*map(digest, bags)], "layouts": [*map(layout_of, listed)]}
    digests = parallel_map(attrgetter("digest"), bags.entries, "Checking bags")
    return content | {"digests": list(digests)}


def _content(entries: Sequence[CachedBag]) -> dict[str, Any]:
    """The fields of a `Dataset` that follow from the preprocessing."""
    cached = CachedBags(entries)
    of_features = entries[0].task.instance_kind == "features"
    return {
        "bags": Bags.of_features(cached) if of_features else cached,
        "digests": [entry.digest for entry in entries],
        "warnings": [scan_warning(entry.scan, entry.layout.warning) for entry in entries],
        "out_of_scope": [entry.layout.out_of_scope for entry in entries],
        "cached": entries,
        "spans": [entry.spans for entry in entries],
    }


def _rows(values: Any, rows: Iterable[int]) -> list[Any]:
    return [values[row] for row in rows]
