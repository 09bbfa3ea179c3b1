"""Training and scoring one model on one split, many times over, keeping what has finished."""

import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
from sklearn.base import clone

from bagwise.bags import Bags
from bagwise.data.dataset import Dataset
from bagwise.data.labels import LabelEncoder
from bagwise.experiments.folds import Split
from bagwise.models.base import BagClassifier
from bagwise.models.prediction import Prediction, Predictions
from bagwise.utils.hashing import cache_key
from bagwise.utils.parallel import parallel_map
from bagwise.utils.progress import track
from bagwise.utils.state import State, read_cached, write_cached

# Workers take seconds to start and import PyTorch, so they must have more than this to share.
_SECONDS_WORTH_WORKERS = 10.0
_SCANS_WORTH_WORKERS = 40
_VALUES_WORTH_WORKERS = 5_000_000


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
    paths = [keep / f"{run.key}.safetensors" if keep else None for run in runs]
    results = {}
    for number, path in enumerate(paths):
        if path and (state := read_cached(path)):
            parts = [
                _unpacked(p, runs[number].data.label_encoder) for p in state.pop("predictions")
            ]
            results[number] = replace(RunResult(parts, **state), kept=True)
    waiting = [(number, run) for number, run in enumerate(runs) if number not in results]
    for number, result in _perform_all(waiting, on_cluster):
        results[number] = result
        if path := paths[number]:
            write_cached(path, vars(result) | {"predictions": [*map(_packed, result.predictions)]})
    return [results[number] for number in range(len(runs))]


def _perform_all(
    jobs: list[tuple[int, RunSpec]], on_cluster: bool
) -> Iterator[tuple[int, RunResult]]:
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


def _perform(job: tuple[int, RunSpec]) -> tuple[int, RunResult]:
    number, run = job
    start, tested = time.perf_counter(), run.data.preprocessed(run.split.test)
    model = clone(run.model).set_params(random_state=run.model.random_state + run.split.repeat)
    training = run.data.take(run.split.train)
    if run.split.validation:
        training = replace(training, validation=np.isin(run.split.train, run.split.validation))
    model.fit(training)
    variants = [model, cast(Any, model).with_max_pooling()] if run.max_pooling else [model]
    # Each fold's model has a space of its own, so embeddings would not compare.
    predictions = [
        Predictions(replace(one, embedding=None) for one in variant.explain_all(tested))
        for variant in variants
    ]
    seconds, thresholds = time.perf_counter() - start, model.calibrator_.thresholds.tolist()
    return number, RunResult(predictions, seconds, thresholds, model.notes_, model.versions_)


def _packed(predictions: Predictions) -> State:
    """By column, with arrays end to end: thousands of small arrays are slow to write and read."""
    states = [one.state() for one in predictions]
    columns = {name: [state[name] for state in states] for name in states[0]}
    return {
        name: vars(Bags.join(values)) if isinstance(values[0], np.ndarray) else values
        for name, values in columns.items()
    }


def _unpacked(packed: State, encoder: LabelEncoder) -> Predictions:
    columns = [Bags(**values) if isinstance(values, dict) else values for values in packed.values()]
    states = (dict(zip(packed, row, strict=True)) for row in zip(*columns, strict=True))
    return Predictions(Prediction.from_state(state, encoder) for state in states)
