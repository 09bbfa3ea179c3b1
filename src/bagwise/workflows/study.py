"""The cohorts of a comparison as one data set, and its splits."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bagwise.data.dataset import Dataset
from bagwise.errors import BagwiseError
from bagwise.experiments.folds import Split, external_splits, given_splits, random_splits
from bagwise.io.identifiers import Identity
from bagwise.io.labels.slices import read_slice_labels
from bagwise.io.scan import Scan
from bagwise.io.tables.table import named_column
from bagwise.models.base import BagClassifier
from bagwise.tasks.registry import sheet_conventions
from bagwise.utils.files import PathLike
from bagwise.utils.text import counted, some_of
from bagwise.workflows.cohort import Cohort
from bagwise.workflows.plan import Plan

_DEFAULT_FOLDS = 5


@dataclass(frozen=True, eq=False)
class Study:
    """The training cohort first, then any external test sets, in `cohorts` and in `data` alike."""

    cohorts: Sequence[Cohort]
    data: Dataset

    @classmethod
    def of(cls, cohorts: Sequence[Cohort], models: Sequence[BagClassifier]) -> "Study":
        """Leaves out each scan that any of the models refuses, so that all meet the same scans."""
        for test in cohorts[1:]:
            _check_alike(cohorts[0], test)
        if cohorts[0].task:
            tasks = {
                task.model_dump_json(): task
                for task in (m.task_for(cohorts[0].bags) for m in models)
            }
            for task in tasks.values():
                cohorts = [cohort.screened(task) for cohort in cohorts]
        else:
            cohorts = [cohort.screened(None) for cohort in cohorts]
        cohorts[0].check_labels()
        bags = [bag for cohort in cohorts for bag in cohort.bags]
        patients = [
            patient
            for cohort in cohorts
            for patient in ([None] * len(cohort.ids) if cohort.groups is None else cohort.groups)
        ]
        data = Dataset.from_bags(
            bags,
            _joined_labels(cohorts),
            patients,
            fit_task=lambda _: models[0].task_for(cohorts[0].bags),
            pos_label=models[0].pos_label,
        )
        return cls(cohorts, data)

    def data_for(self, model: BagClassifier) -> Dataset:
        """`data` as this model preprocesses it. The task is fitted to the training cohort."""
        if self.data.task is None:
            return self.data
        return self.data.with_task(model.task_for(self.cohorts[0].bags))

    @cached_property
    def identities(self) -> list[Identity]:
        return [identity for cohort in self.cohorts for identity in cohort.identities]

    @property
    def by_patient(self) -> bool:
        return any(cohort.groups is not None for cohort in self.cohorts)

    @cached_property
    def scored(self) -> dict[str, tuple[Cohort, np.ndarray]]:
        """Each cohort on which models are scored, with its bags. A lone one needs no name."""
        ends = np.cumsum([len(cohort.ids) for cohort in self.cohorts])
        parts = list(zip(self.cohorts, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
        if len(parts) <= 2:
            return {"": parts[-1]}
        return {f"test {number}": part for number, part in enumerate(parts[1:], start=1)}

    def splits(self, plan: Plan, sheet: PathLike) -> tuple[list[Split], list[str]]:
        """The splits, and notes on what was done to keep each patient on one side."""
        cohort, notes = self.cohorts[0], []
        if len(self.cohorts) > 1:
            splits, shared = external_splits(self.data, len(cohort.ids), repeats=plan.repeats)
            fate = "left out of training, since the test data hold the same patient or content"
        elif isinstance(plan.folds, str):
            column = cohort.table[named_column(cohort.table, plan.folds, sheet)]
            splits, shared = given_splits(
                self.data, _folds(column, cohort, sheet), repeats=plan.repeats
            )
            fate = "moved to the fold that holds the same patient or content"
        else:
            folds = _DEFAULT_FOLDS if plan.folds is None else plan.folds
            return random_splits(self.data, folds, repeats=plan.repeats, seed=plan.seed), []
        if len(shared):
            names = some_of([cohort.ids[bag] for bag in shared])
            notes.append(f"Overlap: {counted(len(shared), 'scan')} {fate} ({names}).")
        return splits, notes

    def sources(self, bag: int) -> Sequence[str]:
        """The source of each of a bag's slices."""
        (content,) = self.data.inputs([bag])
        return content.sources if isinstance(content, Scan) else [""] * len(content)

    def slice_labels(self, sheet: PathLike) -> list[np.ndarray]:
        """For each bag, NaN where a slice has no label or is not scored."""
        bags = np.concatenate([bags for _, bags in self.scored.values()])
        sources = [self.sources(bag) for bag in range(len(self.data))]
        if self.cohorts[0].task and all(len(names) == 1 for names in sources):
            raise BagwiseError("These images have no slices to label. Leave out --slice-labels.")
        labels = [np.full(len(names), np.nan) for names in sources]
        found = read_slice_labels(
            sheet,
            [self.identities[bag] for bag in bags],
            [sources[bag] for bag in bags],
            sheet_conventions(self.cohorts[0].task),
            prefer=self.cohorts[0].names,
        )
        if np.isnan(np.concatenate(found)).all():
            raise BagwiseError(f"{sheet} labels no slice of the scans that are being scored.")
        for bag, truth in zip(bags, found, strict=True):
            labels[bag] = truth
        return labels


def _check_alike(training: Cohort, test: Cohort) -> None:
    first, other = training.bags[0], test.bags[0]
    if isinstance(first, Scan) != isinstance(other, Scan):
        raise BagwiseError("DATA and --test must both be scans, or both be feature bags.")
    if not isinstance(first, Scan) and first.shape[1] != other.shape[1]:
        raise BagwiseError(
            f"The test bags have {other.shape[1]} features, but the training bags have "
            f"{first.shape[1]}. Make both in the same way."
        )


def _joined_labels(cohorts: Sequence[Cohort]) -> Any:
    """All labels in the words of the training sheet."""
    training = cohorts[0]
    if isinstance(training.y, pd.DataFrame):
        return pd.DataFrame(np.vstack([cohort.y for cohort in cohorts]), columns=training.names)
    labels = np.asarray(training.y).tolist()
    classes = set(labels)
    for test in cohorts[1:]:
        values = np.asarray(test.y).tolist()
        if not set(values) <= classes:
            if len(classes) != 2 or training.pos_label is None or test.pos_label is None:
                raise BagwiseError(
                    f"The test labels are {sorted(set(values))}, but the training labels are "
                    f"{sorted(classes)}. Use the same words in both."
                )
            (negative,) = classes - {training.pos_label}
            values = [training.pos_label if v == test.pos_label else negative for v in values]
        labels += values
    return labels


def _folds(column: pd.Series, cohort: Cohort, sheet: PathLike) -> list[str]:
    """`1.0` is fold `1`, and `A` is fold `a`."""
    if (blank := (column == "").to_numpy()).any():
        raise BagwiseError(
            f"{sheet}: scan {cohort.ids[blank.argmax()]} has no {column.name}. "
            "Give every labelled scan a fold."
        )
    return column.str.casefold().str.replace(r"[.,]0+$", "", regex=True).tolist()
