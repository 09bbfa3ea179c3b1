"""What the reader is asked about each scan, and how an answer is written in a label sheet."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from bagwise.errors import BagwiseError
from bagwise.io.labels.yes_no import label_meaning, truth_of
from bagwise.reports.results import ModelInfo
from bagwise.tasks.base import Task
from bagwise.tasks.registry import task_class, task_names

Answer = tuple[str, ...]
"""The names of the reader's choices. It is empty if the reader is unsure."""

_KEYS = "123456789"
_NOTHING = "nothing"


class Choice(NamedTuple):
    """`cell` is how a sheet says it. With several labels, each choice has a column instead."""

    name: str
    key: str
    verdict: str
    cell: str = ""


@dataclass(frozen=True)
class Question:
    """The question that the model answers.

    Attributes:
        heading: Of the label column. `train` picks its task by it.
        several: Whether an answer may have several choices.
        overall: Those of them that say only that there is a finding, which any other implies.
    """

    heading: str
    choices: Sequence[Choice]
    several: bool = False
    overall: Sequence[str] = ()

    @classmethod
    def of(cls, model: ModelInfo) -> Self:
        task = task_class(model.task) if model.task and model.task in task_names() else Task
        heading = next(iter(task.sheet_conventions.headings), "label")
        encoder = model.label_encoder
        if encoder.kind == "binary":
            pair = [("positive", "1"), ("negative", "0")]
            return cls(heading, [Choice(name, digit, name, digit) for name, digit in pair])
        several = encoder.kind == "multilabel"
        names = [str(name) for name in encoder.classes if name != encoder.negative]
        verdict = "class" if encoder.negative is None and not several else "positive"
        choices = [Choice(name, _KEYS[n : n + 1], verdict, name) for n, name in enumerate(names)]
        if verdict == "positive":
            negative = _NOTHING if several else str(encoder.negative)
            choices.append(Choice(negative, "0", "negative", negative))
        return cls(heading, choices, several, list(filter(task.names_any, names)))

    @property
    def columns(self) -> list[str]:
        return [choice.name for choice in self.choices[:-1]] if self.several else [self.heading]

    @property
    def is_binary(self) -> bool:
        return not self.several and len(self.choices) == 2

    def is_negative(self, answer: Answer | None) -> bool:
        return any(c.verdict == "negative" and answer == (c.name,) for c in self.choices)

    def cells(self, answer: Answer | None) -> dict[str, str]:
        """The label cells of a scan's row. They are blank for no answer."""
        if not answer:
            return dict.fromkeys(self.columns, "")
        cells = {choice.name: choice.cell for choice in self.choices}
        is_alone = not self.several or _NOTHING in answer
        if not set(answer) <= cells.keys() or (is_alone and len(answer) > 1):
            raise BagwiseError(f"{' + '.join(answer)} is not one of the answers.")
        if not self.several:
            return {self.heading: cells[answer[0]]}
        present = () if self.is_negative(answer) else (*answer, *self.overall)
        return {column: str(int(column in present)) for column in self.columns}

    def answer_in(self, row: Mapping[str, str]) -> Answer:
        """The inverse of `cells`, for any spelling that a label sheet may have."""
        cells = {column: cell for column in self.columns if (cell := row.get(column))}
        for column, cell in cells.items():
            if (truth_of(cell) is None) if self.several else not self._meaning(cell):
                raise BagwiseError(f"{cell[:40]!r} in the column {column!r} is not a known label.")
        if not cells or not self.several:
            return self._meaning(cells[self.heading]) if cells else ()
        return tuple(column for column, cell in cells.items() if truth_of(cell)) or (_NOTHING,)

    def _meaning(self, cell: str) -> Answer:
        return tuple(c.name for c in self.choices if label_meaning(c.cell) == label_meaning(cell))
