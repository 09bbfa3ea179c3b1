"""A run's predictions in files: together, or one file per bag where the bags are slides."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from bagwise.bags import Bags
from bagwise.data.labels import LabelEncoder
from bagwise.errors import BagwiseError
from bagwise.models.prediction import Prediction, Predictions
from bagwise.utils.state import State, read_cached, write_cached


def packed(predictions: Predictions) -> State:
    """By column, with arrays end to end: thousands of small arrays are slow to write and read."""
    states = [one.state() for one in predictions]
    columns = {name: [state[name] for state in states] for name in states[0]}
    return {
        name: vars(Bags.join(values)) if isinstance(values[0], np.ndarray) else values
        for name, values in columns.items()
    }


def unpacked(state: State, encoder: LabelEncoder) -> Predictions:
    columns = [Bags(**values) if isinstance(values, dict) else values for values in state.values()]
    states = (dict(zip(state, row, strict=True)) for row in zip(*columns, strict=True))
    return Predictions(Prediction.from_state(one, encoder) for one in states)


class _FromFile:
    """A field that is read when it is asked for, unless the object holds a value of its own."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, prediction: "PredictionOnDisk | None", owner: type) -> Any:
        return self if prediction is None else getattr(prediction.whole(), self.name)


class PredictionOnDisk(Prediction):
    """A `Prediction` whose values per instance stay in a file, so that many fit in memory."""

    path: Path
    scores: Any = _FromFile()
    attention: Any = _FromFile()
    coordinates: Any = _FromFile()
    tiles: Any = _FromFile()

    @classmethod
    def written(cls, prediction: Prediction, path: Path) -> "PredictionOnDisk":
        write_cached(path, prediction.state())
        return cls._of(prediction, path)

    @classmethod
    def read(cls, path: Path, encoder: LabelEncoder) -> "PredictionOnDisk | None":
        """None if the file is missing or damaged."""
        state = read_cached(path)
        return cls._of(Prediction.from_state(state, encoder), path) if state else None

    @classmethod
    def _of(cls, whole: Prediction, path: Path) -> "PredictionOnDisk":
        prediction = object.__new__(cls)
        small = {name: value for name, value in vars(whole).items() if name not in vars(cls)}
        vars(prediction).update(small, path=path)
        return prediction

    def whole(self) -> Prediction:
        return Prediction.from_state(_last_read(self.path, self.probability), self.label_encoder)

    def state(self) -> State:
        return self.whole().state() if "path" in vars(self) else super().state()


@lru_cache(maxsize=1)
def _last_read(path: Path, *version: object) -> State:
    """A bag's fields are asked for one after another."""
    if state := read_cached(path):
        return state
    raise BagwiseError(f"{path} held a bag's scores, and is gone or damaged. Compare again.")
