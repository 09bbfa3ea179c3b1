"""One bag's instance scores, as the rows of `slices.csv` and `instances.csv`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from bagwise.tasks.slice_scores import best_instances, scores_by_slice

if TYPE_CHECKING:
    from bagwise.models.prediction import Prediction

Columns = dict[str, Sequence[object]]


@dataclass(frozen=True, kw_only=True, eq=False)
class Scores:
    """A score an instance, and where each instance lies.

    Attributes:
        sources: The scan's source slices; none for a feature bag.
        spans: As in `Instances`; None for a feature bag.
    """

    values: np.ndarray
    attention: np.ndarray | None = None
    sources: Sequence[str] = ()
    spans: np.ndarray | None = None
    coordinates: Mapping[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, prediction: "Prediction") -> "Scores":
        return cls(
            values=prediction.scores,
            attention=prediction.attention,
            sources=prediction.sources,
            spans=prediction.spans,
            coordinates=prediction.coordinates,
        )

    def slice_scores(self) -> np.ndarray:
        return scores_by_slice(self.values, self.spans, len(self.sources))

    def by_slice(self) -> Columns:
        owners = best_instances(self.values, self.spans, len(self.sources))
        sources = self.sources if len(self.sources) > 1 else [*self.sources, ""][:1] * len(owners)
        columns: Columns = {
            "slice": range(len(owners)),
            "source": sources,
            "score": _cells(self.slice_scores()),
        }
        for name, values in self._extras().items():
            cells = [*_cells(values), 0.0 if name == "attention" else ""]
            columns[name] = [cells[owner] for owner in owners.tolist()]
        return columns

    def by_instance(self) -> Columns:
        assert self.spans is not None
        places = {"first_slice": self.spans[:, 0], "last_slice": self.spans[:, 1] - 1}
        arrays = places | {"score": self.values} | self._extras()
        return {"instance": range(len(self.values))} | {
            name: _cells(values) for name, values in arrays.items()
        }

    def _extras(self) -> dict[str, np.ndarray]:
        attention = {} if self.attention is None else {"attention": self.attention}
        return attention | dict(self.coordinates)


def _cells(values: np.ndarray) -> list[object]:
    """Python values. A float32 keeps its own shortest digits, not those of its float64 twin."""
    return (values.astype(str).astype(float) if values.dtype == np.float32 else values).tolist()
