"""Training and scoring one model on one split, many times over, keeping what has finished."""

import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
from sklearn.base import clone

from bagwise.bags import Bags
from bagwise.data.dataset import Dataset
from bagwise.experiments.folds import Split
from bagwise.experiments.kept_predictions import PredictionOnDisk, packed, unpacked
from bagwise.models.base import BagClassifier
from bagwise.models.prediction import Prediction, Predictions
from bagwise.utils.hashing import cache_key
from bagwise.utils.parallel import parallel_map
from bagwise.utils.progress import track
from bagwise.utils.state import read_cached, write_cached

# Workers take seconds to start and import PyTorch, so they must have more than this to share.
_SECONDS_WORTH_WORKERS = 10.0
_SCANS_WORTH_WORKERS = 40
_VALUES_WORTH_WORKERS = 5_000_000
_BAGS_ON_DISK_AT_ONCE = 16


@dataclass(frozen=True, eq=False)
class RunSpec:
    """One model on one split. With `max_pooling`, it is also scored with max pooling swapped in."""

    model: BagClassifier
    data: Dataset
    split: Split
    max_pooling: bool = False

    @cached_property
    def key(self) -> str:
        data, split = self.data, self.split
        tested = [data.scans[bag] for bag in split.test] if data.scans else []
        bags = [data.key, split.train, split.test, [(s.fingerprint, s.sources) for s in tested]]
        return cache_key(
            self.model.settings_key(), bags, split.validation, split.repeat, self.max_pooling
        )

    @property
    def has_bags_on_disk(self) -> bool:
        return not self.data.scans and not isinstance(self.data.bags, Bags)

    def bag_files(self, keep: Path, variant: int) -> list[Path]:
        return [keep / f"{self.key}-{variant}-{bag}.safetensors" for bag in self.split.test]


_Job = tuple[int, RunSpec, Path | None]


@dataclass(frozen=True, eq=False, repr=False)
class RunResult:
    """A finished run.

    Attributes:
        predictions: The model's for `split.test`, then those with max pooling if it was asked for.
        seconds: The time to train and to score.
        kept: Whether an earlier comparison left it.
    """

    predictions: list[Predictions]
    seconds: float
    thresholds: list[float]
    notes: list[str]
    versions: dict[str, str]
    kept: bool = False

    def __repr__(self) -> str:
        return f"RunResult({len(self.predictions[0]):,} bags, {self.seconds:.1f} s)"


def run_all(
    runs: Sequence[RunSpec], *, keep: Path | None = None, on_cluster: bool = False
) -> list[RunResult]:
    """Each run's result. Those intact in the folder `keep` are read, and others are put there."""
    keep = keep and keep.absolute()
    results = {n: kept for n, run in enumerate(runs) if keep and (kept := _read(run, keep))}
    # A cluster's workers may not see the folder.
    shared = None if on_cluster else keep
    waiting = [(number, run, shared) for number, run in enumerate(runs) if number not in results]
    for number, result in _perform_all(waiting, on_cluster):
        results[number] = _write(result, runs[number], keep) if keep else result
    return [results[number] for number in range(len(runs))]


def _read(run: RunSpec, keep: Path) -> RunResult | None:
    if not (state := read_cached(keep / f"{run.key}.safetensors")):
        return None
    encoder, parts = run.data.label_encoder, []
    for variant, together in enumerate(state.pop("predictions")):
        if together:
            parts.append(unpacked(together, encoder))
            continue
        each = [PredictionOnDisk.read(path, encoder) for path in run.bag_files(keep, variant)]
        if not all(each):
            return None
        parts.append(Predictions(filter(None, each)))
    return replace(RunResult(parts, **state), kept=True)


def _write(result: RunResult, run: RunSpec, keep: Path) -> RunResult:
    parts = [_put_away(part, run, keep, n) for n, part in enumerate(result.predictions)]
    stored = [None if run.has_bags_on_disk else packed(part) for part in parts]
    write_cached(keep / f"{run.key}.safetensors", vars(result) | {"predictions": stored})
    return replace(result, predictions=parts)


def _put_away(
    predictions: Iterable[Prediction], run: RunSpec, keep: Path | None, variant: int
) -> Predictions:
    """The scores of bags that stay on disk go there too, one bag at a time."""
    if not (keep and run.has_bags_on_disk):
        return Predictions(predictions)
    return Predictions(
        one if isinstance(one, PredictionOnDisk) else PredictionOnDisk.written(one, path)
        for one, path in zip(predictions, run.bag_files(keep, variant), strict=True)
    )


def _perform_all(jobs: list[_Job], on_cluster: bool) -> Iterator[tuple[int, RunResult]]:
    """Run here until workers would pay for themselves, then hand them the rest.

    Workers are processes, because neural models seed PyTorch's one global generator.
    """
    left, heavy = len(jobs), bool(jobs) and _is_large(jobs[0][1].data)
    for job in track(jobs, "Runs"):
        if on_cluster or (heavy and not _has_gpu()):
            break
        number, result = _perform(job)
        yield number, result
        left -= 1
        heavy = result.seconds * left > _SECONDS_WORTH_WORKERS
    if left:
        yield from parallel_map(_perform, jobs[-left:], "Runs", prefer="processes", ordered=False)


def _is_large(data: Dataset) -> bool:
    if data.scans:
        return len(data) >= _SCANS_WORTH_WORKERS
    return data.bags.nbytes // 4 >= _VALUES_WORTH_WORKERS


def _has_gpu() -> bool:
    """Runs take turns on a GPU: one process per core would exhaust its memory."""
    return "torch" in sys.modules and sys.modules["torch"].cuda.is_available()


def _perform(job: _Job) -> tuple[int, RunResult]:
    (number, run, keep), start = job, time.perf_counter()
    model = clone(run.model).set_params(random_state=run.model.random_state + run.split.repeat)
    training = run.data.take(run.split.train)
    if run.split.validation:
        training = replace(training, validation=np.isin(run.split.train, run.split.validation))
    model.fit(training)
    variants = [model, cast(Any, model).with_max_pooling()] if run.max_pooling else [model]
    predictions = [_put_away(_tested(one, run), run, keep, n) for n, one in enumerate(variants)]
    seconds, thresholds = time.perf_counter() - start, model.calibrator_.thresholds.tolist()
    return number, RunResult(predictions, seconds, thresholds, model.notes_, model.versions_)


def _tested(model: BagClassifier, run: RunSpec) -> Iterator[Prediction]:
    test = run.split.test
    at_once = _BAGS_ON_DISK_AT_ONCE if run.has_bags_on_disk else len(test)
    for first in range(0, len(test), at_once):
        for one in model.explain_all(run.data.preprocessed(test[first : first + at_once])):
            # Each fold's model has a space of its own, so embeddings would not compare.
            yield replace(one, embedding=None)
