"""The estimator contract that every model keeps."""

import dataclasses
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self, cast

import numpy as np
from pydantic import Field
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score

from bagwise.bags import Bags
from bagwise.data.cache import digest
from bagwise.data.dataset import TrainingSet
from bagwise.data.labels import Label, LabelEncoder, encode_labels
from bagwise.errors import BagwiseError, RefusedScanError
from bagwise.io.scan import Scan
from bagwise.models.calibration import Calibrator
from bagwise.models.explaining import explanation_of
from bagwise.models.inputs import (
    Bag,
    features_of_shape,
    groups_for,
    listed_bags,
    scans_in,
    task_with,
    training_bags,
)
from bagwise.models.prediction import ModelOutput, Prediction
from bagwise.models.settings import checked_settings
from bagwise.stats.splits import link_groups
from bagwise.tasks.base import Instances, Task
from bagwise.tasks.registry import DEFAULT_TASK, task_class
from bagwise.utils.files import PathLike
from bagwise.utils.parallel import parallel_map
from bagwise.utils.state import State, write_model_file
from bagwise.version import installed_versions


@dataclass(kw_only=True, eq=False, repr=False)
class BagClassifier(ClassifierMixin, BaseEstimator, ABC):
    """A scikit-learn classifier of bags: `(instances, features)` arrays, or scans.

    A model is a dataclass whose fields are its settings. It implements `_fit`, `_infer`,
    `_learned` and `_restore`; labels, checks, calibration and files are handled here.

    Args:
        task: How scans become instances. Feature bags need none.
        task_settings: Settings of that task, by name.
        pos_label: The positive class, unless it is 1, true, yes or positive.
        target_sensitivity: Set the threshold to find this share of positives, instead of at 0.5.
        random_state: The seed of everything random in `fit`.
    """

    name: ClassVar[str]
    takes_images: ClassVar[bool] = False
    takes_several_outputs: ClassVar[bool] = False
    # An annotation would make this a setting.
    feature_names_ = cast(list[str] | None, None)

    task: str | None = None
    task_settings: dict[str, Any] | None = None
    pos_label: Label | None = None
    target_sensitivity: Annotated[float, Field(gt=0, le=1)] | None = None
    random_state: Annotated[int, Field(ge=0, lt=2**31)] = 0

    @abstractmethod
    def _fit(self, data: TrainingSet) -> np.ndarray | None:
        """Learn, and return held-out logits to calibrate on, or None to stay uncalibrated.

        The logits are `(bags, outputs)`, NaN for bags that were never held out.
        """

    @abstractmethod
    def _infer(self, bags: Bags) -> list[ModelOutput]:
        """Answer for each bag, whatever its companions. Threads may call this at once."""

    @abstractmethod
    def _learned(self) -> State:
        """What `_fit` learned, for the model file."""

    @abstractmethod
    def _restore(self, learned: State) -> None: ...

    def fit(self, bags: Iterable[Bag], y: Any, groups: Iterable[Any] | None = None) -> Self:
        """Train on labelled bags.

        Args:
            y: A label a bag; or a table of 0, 1 and blanks with a column a label.
            groups: Each bag's patient, for the splits inside `fit`. Scans bring their own.
        """
        checked_settings(type(self), self.get_params(deep=False))
        self.__dict__.pop("calibrator_", None)
        listed, feature_names = listed_bags(bags, None)
        scans = scans_in(listed)
        self.task_ = self.task_for(scans) if scans else None
        outputs, targets = encode_labels(y, self.pos_label, (self.task_ or Task).names_any)
        patients = groups_for(listed, targets, groups)
        if outputs.kind != "binary" and not self.takes_several_outputs:
            raise BagwiseError(
                f"{self.name} tells two classes apart, and these labels are {outputs.kind}. "
                "Choose a neural model, such as att-mil."
            )
        prepared, digests = training_bags(listed, self.task_)
        linked = link_groups(patients, digests, [scan.patient for scan in scans])
        self.fit_prepared(TrainingSet(prepared, targets, linked, np.array(digests)), outputs)
        self.feature_names_ = feature_names
        return self

    def fit_prepared(
        self, data: TrainingSet, outputs: LabelEncoder, *, calibrate: bool = True
    ) -> Self:
        """`fit` after its checks, for models that train other models on parts of their data."""
        self.task_ = getattr(self, "task_", None)
        self.label_encoder_, self.notes_ = outputs, list[str]()
        self.feature_names_ = None
        self.instance_shape_ = tuple(data.bags[0].shape[1:])
        self.training_digests_ = frozenset(data.digests.tolist())
        self.versions_ = installed_versions()
        held_out = self._fit(data)
        if held_out is None and calibrate and self.target_sensitivity is not None:
            held_out = self.held_out_logits(data, outputs)
        self.held_out_ = held_out
        decision = Calibrator.uncalibrated(outputs.count)
        if held_out is not None and calibrate:
            decision, notes = Calibrator.fit(held_out, data.targets, self.target_sensitivity)
            self.notes_ += notes
            if self.target_sensitivity and outputs.kind == "multiclass":
                self.notes_.append(
                    "The likeliest class is called, whatever the target sensitivity."
                )
        self.calibrator_ = decision
        return self

    def held_out_logits(
        self, data: TrainingSet, outputs: LabelEncoder, folds: int = 5
    ) -> np.ndarray:
        """Each bag's logits from a copy of this model that was trained without its patient."""
        logits = np.full(data.targets.shape, np.nan)
        for kept, held in data.splits(folds, seed=self.random_state):
            model = clone(self)
            model.task_ = getattr(self, "task_", None)
            model.fit_prepared(data.take(kept), outputs, calibrate=False)
            logits[held] = [model._infer(Bags.join([data.bags[bag]]))[0].logits for bag in held]
        return logits

    def task_for(self, scans: Sequence[Scan]) -> Task:
        """The preprocessing that `fit` would use for these scans."""
        kind = task_class(self.task or DEFAULT_TASK)
        if kind.instance_kind != "features" and not self.takes_images:
            raise BagwiseError(self._needs_features())
        task = task_with(kind, self._task_settings(kind))
        return task.adapted_to([scan for scan in scans if not scan.refusal])

    def _task_settings(self, kind: type[Task]) -> dict[str, Any]:
        return dict(self.task_settings or {})

    def _needs_features(self) -> str:
        return (
            f"{self.name} learns from feature bags, not from images. Get features with "
            "`bagwise embed MODEL DATA -o features.csv` (MODEL may be `starter`), "
            "or choose a neural model, such as att-gp."
        )

    @property
    def classes_(self) -> np.ndarray:
        """The columns of `predict_proba`: sorted classes, or the names of several labels."""
        return np.array(self.label_encoder_.classes)

    @property
    def threshold_(self) -> float:
        """The probability from which a bag is called positive."""
        return float(self.calibrator_.thresholds[0])

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "calibrator_")

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {self.name} model is not fitted yet. Call fit first.")

    def predict_proba(self, bags: Iterable[Bag]) -> np.ndarray:
        """`(bags, classes)` probabilities, in the order of `classes_`."""
        return np.array([answer.probabilities for answer in self.explain_all(bags)])

    def predict(self, bags: Iterable[Bag]) -> np.ndarray:
        """The labels. Warns of negatives that `explain` marks as indeterminate."""
        answers = self.explain_all(bags)
        if doubted := [number for number, answer in enumerate(answers) if answer.indeterminate]:
            warnings.warn(
                f"The negative answers for bags {doubted} are indeterminate: "
                f"{answers[doubted[0]].warning}",
                stacklevel=2,
            )
        return np.array([answer.prediction for answer in answers])

    def score(self, bags: Iterable[Bag], y: Any, sample_weight: Any = None) -> float:
        """The accuracy. Labels count as equal in any spelling, so `"1"` is `1`."""
        called, truth = self.predict(bags), self.label_encoder_.in_own_words(y)
        return float(accuracy_score(truth, called, sample_weight=sample_weight))

    def instance_scores(self, bags: Iterable[Bag]) -> list[np.ndarray]:
        """One array a bag, in [0, 1]: each instance's evidence for the positive class."""
        return [answer.scores for answer in self.explain_all(bags)]

    def explain(self, bag: Bag) -> Prediction:
        """Everything about one bag, with its pictures and heat maps if it is a scan."""
        if not isinstance(bag, Scan):
            return self.explain_all([bag])[0]
        instances = self.cut(bag)
        (inference,) = self._infer(Bags.join([instances.data]))
        doubt = "slices are missing" if bag.incomplete else instances.doubt
        return self._explanation(inference, instances.data, instances, doubt)

    def explain_all(self, bags: Iterable[Bag]) -> list[Prediction]:
        """`explain` for many bags, without pictures and heat maps, whose memory would add up."""
        self._require_fitted()
        listed, _ = listed_bags(bags, self.feature_names_)
        if scans := scans_in(listed):
            return list(parallel_map(self._explain_briefly, scans, "Predicting"))
        features = features_of_shape(listed, self.instance_shape_)
        return [
            self._explanation(inference, bag, None, None)
            for inference, bag in zip(self._infer(features), features, strict=True)
        ]

    def cut(self, scan: Scan) -> Instances:
        """A scan's instances, preprocessed as in training. Nothing is cached."""
        self._require_fitted()
        if self.task_ is None:
            raise BagwiseError(
                "This model was trained on feature bags, so it cannot read scans. "
                "Give it features made in the same way, for instance by `bagwise embed`."
            )
        if reason := scan.refusal or self.task_.objection(scan):
            raise RefusedScanError(reason)
        return self.task_.cut(scan)

    def instances_of(self, bag: Bag) -> np.ndarray:
        """A scan cut as in training, or an array checked against the training bags."""
        self._require_fitted()
        if isinstance(bag, Scan):
            return self.cut(bag).data
        listed, _ = listed_bags([bag], self.feature_names_)
        return features_of_shape(listed, self.instance_shape_)[0]

    def _explain_briefly(self, scan: Scan) -> Prediction:
        try:
            return dataclasses.replace(self.explain(scan), instances=None, heatmaps=None)
        except RefusedScanError as error:
            raise RefusedScanError(f"Scan {scan.id} is refused: {error}") from error

    def _explanation(
        self,
        inference: ModelOutput,
        data: np.ndarray,
        instances: Instances | None,
        doubt: str | None,
    ) -> Prediction:
        seen = digest(data) in self.training_digests_
        return explanation_of(
            inference, self.label_encoder_, self.calibrator_, instances, doubt, seen=seen
        )

    def save(self, path: PathLike) -> None:
        """Write the model as one file, which `bagwise.load_model` reads."""
        write_model_file(path, self.state())

    def state(self) -> State:
        self._require_fitted()
        task = self.task_
        return {
            "name": self.name,
            "settings": checked_settings(type(self), self.get_params(deep=False)),
            "preprocessing": task and {"task": task.name, "settings": task.model_dump(mode="json")},
            "instance_shape": self.instance_shape_,
            "feature_names": self.feature_names_,
            "outputs": vars(self.label_encoder_),
            "decision": {name: values.tolist() for name, values in vars(self.calibrator_).items()},
            "notes": self.notes_,
            "versions": self.versions_,
            "training_digests": np.array(
                sorted(int(name, 16) for name in self.training_digests_), dtype=np.uint64
            ),
            "learned": self._learned(),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        model = cls(**checked_settings(cls, state["settings"]))
        cutting, outputs = state["preprocessing"], state["outputs"]
        model.task_ = cutting and task_class(cutting["task"])(**cutting["settings"])
        model.instance_shape_ = tuple(state["instance_shape"])
        model.feature_names_ = state["feature_names"]
        model.label_encoder_ = LabelEncoder(
            outputs["kind"], tuple(outputs["classes"]), outputs["positive"]
        )
        model.calibrator_ = Calibrator(**{k: np.array(v) for k, v in state["decision"].items()})
        model.notes_, model.versions_, model.held_out_ = state["notes"], state["versions"], None
        model.training_digests_ = frozenset(f"{n:016x}" for n in state["training_digests"].tolist())
        model._restore(state["learned"])
        return model
