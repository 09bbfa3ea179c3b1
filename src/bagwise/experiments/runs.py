"""Training and scoring one model on one split, many times over, keeping what has finished."""

import hashlib
import json
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast

from sklearn.base import clone

from bagwise.bags import Bags
from bagwise.errors import BagwiseError
from bagwise.experiments.answers import Answers
from bagwise.experiments.dataset import Dataset
from bagwise.experiments.folds import Split
from bagwise.models.base import BagClassifier
from bagwise.utils.parallel import parallel_map
from bagwise.utils.progress import track
from bagwise.utils.state import read_state, write_state
from bagwise.version import __version__

# Workers take seconds to start and import PyTorch, so they must have more than this to share.
_SECONDS_WORTH_WORKERS = 10.0
_SCANS_WORTH_WORKERS = 40
_VALUES_WORTH_WORKERS = 5_000_000
_RAGGED = ("scores", "slice_scores", "spans", "attention")


@dataclass(frozen=True, eq=False)
class Run:
    """With `max_pooling`, the trained model is also scored with max pooling swapped in."""

    model: BagClassifier
    split: Split
    max_pooling: bool = False

    def key(self, data: Dataset) -> str:
        split, settings = self.split, self.model.get_params(deep=False)
        # A setting may name a file of weights, which can change under the same name.
        files = [
            Path(value)
            for value in settings.values()
            if isinstance(value, str) and Path(value).is_file()
        ]
        parts = [
            __version__,
            data.key,
            self.model.name,
            settings,
            [file.stat().st_mtime for file in files],
        ]
        parts += [split.train.tolist(), split.test.tolist(), split.repeat, self.max_pooling]
        text = json.dumps(parts, sort_keys=True, default=str)
        return hashlib.sha256(text.encode()).hexdigest()[:32]


@dataclass(frozen=True, eq=False)
class Outcome:
    """A finished run.

    Attributes:
        answers: The model's for `split.test`, then those with max pooling if it was asked for.
        seconds: The time to train and to score.
        kept: Whether an earlier comparison left it.
    """

    answers: list[Answers]
    seconds: float
    thresholds: list[float]
    notes: list[str]
    versions: dict[str, str]
    kept: bool = False


def run_all(
    runs: Sequence[Run], data: Dataset, *, keep: Path | None = None, on_cluster: bool = False
) -> list[Outcome]:
    """Each run's outcome. Those that the folder `keep` holds are read, and others are put there."""
    paths = [keep / f"{run.key(data)}.safetensors" if keep else None for run in runs]
    outcomes = {}
    for number, path in enumerate(paths):
        with suppress(BagwiseError):
            if path:
                outcomes[number] = _read(path)
    waiting = [(number, run) for number, run in enumerate(runs) if number not in outcomes]
    for number, outcome in _perform_all(waiting, data, on_cluster):
        outcomes[number] = outcome
        if path := paths[number]:
            _write(path, outcome)
    return [outcomes[number] for number in range(len(runs))]


def _perform_all(
    jobs: list[tuple[int, Run]], data: Dataset, on_cluster: bool
) -> Iterator[tuple[int, Outcome]]:
    """Run here until workers would pay for themselves, then hand them the rest.

    Workers are processes, because neural models seed PyTorch's one global generator.
    """
    if isinstance(data.bags, Bags):
        heavy = data.bags.instances.size >= _VALUES_WORTH_WORKERS
    else:
        heavy = len(data) >= _SCANS_WORTH_WORKERS
    left = len(jobs)
    for job in track(jobs, "Runs"):
        if on_cluster or (heavy and not _has_gpu()):
            break
        number, outcome = _perform(data, job)
        yield number, outcome
        left -= 1
        heavy = outcome.seconds * left > _SECONDS_WORTH_WORKERS
    if left:
        work = partial(_perform, data)
        yield from parallel_map(work, jobs[-left:], "Runs", prefer="processes", ordered=False)


def _has_gpu() -> bool:
    """Runs take turns on a GPU: a process a core would exhaust its memory."""
    return "torch" in sys.modules and sys.modules["torch"].cuda.is_available()


def _perform(data: Dataset, job: tuple[int, Run]) -> tuple[int, Outcome]:
    number, run = job
    start, train = time.perf_counter(), run.split.train
    model = clone(run.model).set_params(random_state=run.model.random_state + run.split.repeat)
    model.fit(data.take(train), data.y.take(train, axis=0), groups=data.groups[train])
    fitted = [model, cast(Any, model).with_max_pooling()] if run.max_pooling else [model]
    answers = [Answers.of(variant, data.take(run.split.test)) for variant in fitted]
    seconds, thresholds = time.perf_counter() - start, model.calibrator_.thresholds.tolist()
    return number, Outcome(answers, seconds, thresholds, model.notes_, model.versions_)


def _write(path: Path, outcome: Outcome) -> None:
    def packed(answers: Answers) -> dict[str, Any]:
        return vars(answers) | {name: vars(Bags.join(getattr(answers, name))) for name in _RAGGED}

    write_state(path, vars(outcome) | {"answers": [packed(part) for part in outcome.answers]})


def _read(path: Path) -> Outcome:
    def unpacked(state: dict[str, Any]) -> Answers:
        state.update({name: list(Bags(**state[name])) for name in _RAGGED})
        return Answers(**state)

    state = read_state(path)
    state.update(answers=list(map(unpacked, state["answers"])), kept=True)
    return Outcome(**state)
