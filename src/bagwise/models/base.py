"""The estimator contract that every model keeps."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self, cast

import numpy as np
from pydantic import Field
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score

from bagwise.bags import Bags
from bagwise.data.cache import CachedBag, CachedBags, digest, scan_digest
from bagwise.data.dataset import Dataset
from bagwise.data.inputs import (
    Bag,
    features_of_shape,
    in_batches,
    listed_bags,
    scan_warning,
    scans_in,
)
from bagwise.data.labels import Label, targets_for
from bagwise.errors import BagwiseError, RefusedScanError
from bagwise.io.features.files import BagFile
from bagwise.io.features.layout import layout_of
from bagwise.io.scan import Scan
from bagwise.models.calibration import Calibrator
from bagwise.models.model_file import FILE_SETTINGS, model_state, save_model
from bagwise.models.prediction import ModelOutput, Prediction, Predictions, calibrated_predictions
from bagwise.models.recalibration import CalibrationGoal, recalibrate
from bagwise.models.settings import Settings, checked_settings, task_with
from bagwise.models.user_classes import code_key, is_built_in
from bagwise.stats.splits import link_groups
from bagwise.tasks.base import Instances, Task
from bagwise.tasks.registry import DEFAULT_TASK, task_class
from bagwise.training.callbacks import EpochCallback, calling_back
from bagwise.training.checkpoint import Checkpoint
from bagwise.utils.files import PathLike
from bagwise.utils.hashing import cache_key, file_stamp
from bagwise.utils.parallel import parallel_map
from bagwise.utils.state import State
from bagwise.version import installed_versions


class BagClassifier(Settings, ClassifierMixin, BaseEstimator, ABC):
    """A scikit-learn classifier of bags: `(instances, features)` arrays, or scans.

    A model's annotated attributes are its settings. It implements `_fit` and `_infer`, and lists
    in `stored` the fitted attributes that its file holds, each with its type. Labels, checks,
    calibration and files are handled here.

    Args:
        task: How scans become instances. Feature bags need none.
        task_settings: Settings of that task, by name.
        pos_label: The positive class, unless it is 1, true, yes or positive.
        target_sensitivity: Set the threshold to find this share of positives, or with "none" at
            0.5. "auto" is 0.9 for hemorrhage, with a threshold of at most 0.5, and else "none".
        random_state: The seed of everything random in `fit`.
    """

    name: ClassVar[str]
    stored: ClassVar[dict[str, Any]] = {}
    takes_images: ClassVar[bool] = False
    takes_several_outputs: ClassVar[bool] = False
    # Whether `_fit` holds out `Dataset.splits`. If not, it never gets a fixed validation set.
    validates_itself: ClassVar[bool] = False
    takes_slice_labels: ClassVar[bool] = False
    # Annotations would make these settings.
    task_ = cast(Task | None, None)
    feature_names_ = cast(list[str] | None, None)
    held_out_ = cast(np.ndarray | None, None)
    calibration_digests_ = frozenset[str]()
    _checkpoints = cast(list[Checkpoint], ())
    history_ = cast(Sequence[dict[str, Any]], ())

    task: str | None = None
    task_settings: dict[str, Any] | None = None
    pos_label: Label | None = None
    target_sensitivity: Annotated[float, Field(gt=0, le=1)] | Literal["auto", "none"] | None = (
        "auto"
    )
    random_state: Annotated[int, Field(ge=0, lt=2**31)] = 0

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if not is_built_in(cls) and "name" not in vars(cls):
            cls.name = cls.__name__

    @abstractmethod
    def _fit(self, data: Dataset) -> np.ndarray | None:
        """Learn, and return held-out logits to calibrate on, if learning gave any.

        The logits are `(bags, outputs)`, NaN for bags that were never held out.
        """

    @abstractmethod
    def _infer(self, bags: Bags) -> list[ModelOutput]:
        """The output for each bag, whatever its companions. Threads may call this at once."""

    def make_dataset(
        self,
        bags: Iterable[Bag] | CachedBags | Dataset,
        y: Any = None,
        groups: Iterable[Any] | None = None,
        **options: Any,
    ) -> Dataset:
        """The bags, checked and preprocessed for this model. `Dataset.from_bags` has `options`."""
        if isinstance(bags, Dataset):
            if y is not None or groups is not None or options:
                raise BagwiseError("A Dataset holds its labels and patients. Pass it alone.")
            return bags
        self.checked_params()
        return Dataset.from_bags(
            bags, y, groups, fit_task=self.task_for, pos_label=self.pos_label, **options
        )

    def task_for(self, scans: Sequence[Scan]) -> Task:
        """The preprocessing that `fit` would use, fitted to these scans."""
        return self._unfitted_task().fit([scan for scan in scans if not scan.refusal])

    def _unfitted_task(self) -> Task:
        kind = task_class(self.task or DEFAULT_TASK)
        if kind.instance_kind != "features" and not self.takes_images:
            raise BagwiseError(self._needs_features())
        return task_with(kind, self._task_settings())

    def _task_settings(self) -> dict[str, Any]:
        return dict(self.task_settings or {})

    def _needs_features(self) -> str:
        return (
            f"{self.name} learns from feature bags, not from images. Get features with "
            "`bagwise embed MODEL DATA -o features.csv` (MODEL may be `starter`), "
            "or choose a neural model, such as att-gp."
        )

    def fit(
        self,
        bags: Iterable[Bag] | CachedBags | Dataset,
        y: Any = None,
        groups: Iterable[Any] | None = None,
        *,
        slice_labels: Iterable[Any] | None = None,
        callback: EpochCallback | None = None,
    ) -> Self:
        """Train on labelled bags, and calibrate.

        Args:
            bags: Scans or `(instances, features)` arrays; or a `Dataset`, which has its own labels.
            y: One label per bag, or a `(bags, labels)` table of 0, 1 and blanks.
            groups: Each bag's patient, for the splits inside `fit`. Scans bring their own.
            slice_labels: For each bag None, or one label per slice: 1, 0, or NaN for unknown.
                Only neural models take them.
            callback: Called in this process after each epoch of a neural network, with that
                epoch's row of `history_`.

        Example:
            >>> bagwise.make_model("vgpmil").fit(bags, [0, 1, 1, 0]).predict(new_bags)
        """
        self.__dict__.pop("calibrator_", None)
        if slice_labels is not None:
            self.check_takes_slice_labels()
        data = self.make_dataset(bags, y, groups)
        data = data if slice_labels is None else data.with_slice_labels(slice_labels)
        with self.fitting(data, callback):
            return self

    def check_takes_slice_labels(self) -> None:
        if not self.takes_slice_labels:
            raise BagwiseError(
                f"{self.name} learns from labels of whole bags only, so it cannot use slice "
                "labels. Choose a neural model, such as att-mil, or train without them."
            )

    @contextmanager
    def fitting(self, data: Dataset, callback: EpochCallback | None = None) -> Iterator[Self]:
        """`fit`, but its checkpoints stay unless the block ends well, as by saving the model."""
        self._check_dataset(data)
        with calling_back(callback):
            self.fit_uncalibrated(data)
        try:
            self._calibrate(data)
            yield self
        except BaseException:
            for checkpoint in self._checkpoints:
                checkpoint.flush()
            raise
        finally:
            checkpoints, self._checkpoints = self._checkpoints, []
        for checkpoint in checkpoints:
            checkpoint.remove()

    def _check_dataset(self, data: Dataset) -> None:
        self.checked_params()
        if data.slice_labels:
            self.check_takes_slice_labels()
        if data.label_encoder.n_outputs > 1 and not self.takes_several_outputs:
            raise BagwiseError(
                f"{self.name} tells two classes apart, and these labels are "
                f"{data.label_encoder.kind}. Choose a neural model, such as att-mil."
            )
        positive = data.label_encoder.positive
        given = self.pos_label
        same_labels = None in (given, positive) or given == positive or str(given) == str(positive)
        if not (same_labels and self._would_use_task(data)):
            raise BagwiseError(
                "The Dataset was made for a model with another task or positive class. Make it "
                "with this model's make_dataset."
            )

    def _would_use_task(self, data: Dataset) -> bool:
        if data.task is None:
            return True
        kind = type(self._unfitted_task())
        if kind is not type(data.task):
            return False
        ours = task_with(kind, data.task.model_dump() | self._task_settings())
        return ours == data.task or ours.fit(data.scans) == data.task.fit(data.scans)

    def fit_uncalibrated(self, data: Dataset) -> Self:
        """`fit` without its checks and calibration, for a model that is a part of another."""
        self.__dict__.pop("calibrator_", None)
        self.task_, self.label_encoder_ = data.task, data.label_encoder
        self.feature_names_, self.instance_shape_ = data.feature_names, data.bags.instance_shape
        self.training_digests_, self.versions_ = frozenset(data.digests), dict(installed_versions())
        self.notes_, self._checkpoints, self.calibration_digests_ = list[str](), [], frozenset()
        if data.validation is None or self.validates_itself:
            self.held_out_ = self._fit(data)
        else:
            ((kept, held),) = data.splits(1, seed=self.random_state)
            self._fit(data.take(kept))
            self.held_out_ = np.full(data.targets.shape, np.nan)
            self.held_out_[held] = self._logits_of(data, held)
        self.calibrator_ = Calibrator.identity(data.label_encoder.n_outputs)
        return self

    def _adopt(self, part: "BagClassifier") -> None:
        """Take over what a fitted part has to say, has seen, and has left in the cache."""
        self.notes_ += part.notes_
        self.training_digests_ |= part.training_digests_
        self._checkpoints, part._checkpoints = self._checkpoints + part._checkpoints, []

    def _calibration_folds(self) -> int:
        """How many further fits should give held-out logits, if `_fit` gives none."""
        return 0

    def _calibrate(self, data: Dataset) -> None:
        sensitivity, is_cautious = self.sensitivity_rule()
        # Only a sensitivity that was asked for is worth five further fits.
        folds = self._calibration_folds() or (5 if sensitivity and not is_cautious else 0)
        if self.held_out_ is None and folds:
            self.held_out_ = self.held_out_logits(data, folds)
        if self.held_out_ is None:
            return
        fit = Calibrator.fit_cautious if is_cautious else Calibrator.fit
        self.calibrator_, notes = fit(self.held_out_, data.targets, sensitivity)
        self.notes_ += notes
        if sensitivity and not self.label_encoder_.has_threshold:
            self.notes_.append("The likeliest class is called, whatever the target sensitivity.")

    def sensitivity_rule(self) -> tuple[float | None, bool]:
        """The sensitivity that the settings aim at, and whether it may only lower a threshold."""
        setting = self.checked_params()["target_sensitivity"]
        default = (self.task_ or Task).default_sensitivity
        if setting == "auto" and default and self.label_encoder_.has_threshold:
            return default, True
        return None if isinstance(setting, str) else setting, False

    def recalibrated(
        self,
        bags: Iterable[Bag],
        y: Any = None,
        groups: Iterable[Any] | None = None,
        *,
        target_sensitivity: float | None = None,
        threshold: float | None = None,
        prevalence: float | None = None,
    ) -> Self:
        """A copy whose probabilities and thresholds fit these bags. Nothing is trained.

        Bags that the model was trained on are left out. `notes_` says how sure the sensitivity is.

        Args:
            y, groups: As in `fit`. Without `y`, only `threshold` and `prevalence` can be set.
            target_sensitivity: Set the threshold to find this share of new positives.
            threshold: Or set the threshold itself. With neither, it is chosen as in `fit`.
            prevalence: The share of positives among the bags to come, if these are enriched.

        Example:
            >>> local = load_model("starter").recalibrated(scans, labels, target_sensitivity=0.95)
        """
        self._require_fitted()
        goal = CalibrationGoal(
            target_sensitivity=target_sensitivity, threshold=threshold, prevalence=prevalence
        )
        goal.check(self, labelled=y is not None)
        listed, _ = listed_bags(bags, self.feature_names_)
        names_any = (self.task_ or Task).names_any
        targets = None if y is None else targets_for(self.label_encoder_, y, names_any)
        patients = [None] * len(listed) if groups is None else list(groups)
        for what, given in (("labels", targets), ("groups", patients)):
            if given is not None and len(given) != len(listed):
                raise BagwiseError(f"There are {len(listed)} bags but {len(given)} {what}.")
        predictions = self.explain_all(listed)
        linked = link_groups(patients, [scan.patient for scan in scans_in(listed)])
        return cast(Self, recalibrate(self, predictions, targets, linked, goal).model)

    def held_out_logits(self, data: Dataset, folds: int = 5) -> np.ndarray:
        """`(bags, outputs)`: each bag's logits from a copy trained without its patient."""
        logits = np.full(data.targets.shape, np.nan)
        for kept, held in data.splits(folds, seed=self.random_state):
            model = clone(self).fit_uncalibrated(data.take(kept))
            logits[held] = model._logits_of(data, held)
            for checkpoint in model._checkpoints:
                checkpoint.remove()
        return logits

    def _logits_of(self, data: Dataset, bags: np.ndarray) -> list[np.ndarray]:
        return [self._infer(Bags.join([data.bags[bag]]))[0].logits for bag in bags]

    def checked_params(self) -> dict[str, Any]:
        """`get_params`, converted to the settings' types. One that is not valid raises an error."""
        return checked_settings(type(self), self.get_params(deep=False))

    def settings_key(self) -> str:
        """A cache key that changes with any setting, a file that one names, or a user's code."""
        settings = self.checked_params()
        files = [file_stamp(settings[name]) for name in FILE_SETTINGS if settings.get(name)]
        return cache_key(self.name, type(self).__qualname__, settings, files, code_key(type(self)))

    def architecture(self) -> dict[str, Any]:
        """The settings that a model must share with this one in order to start from it."""
        return {}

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
        return self.explain_all(bags).probabilities

    def predict(self, bags: Iterable[Bag]) -> np.ndarray:
        """`(bags,)` labels, or `(bags, labels)` of 0 and 1. Warns of any that are indeterminate."""
        predictions = self.explain_all(bags)
        if unsure := [bag for bag, one in enumerate(predictions) if one.indeterminate]:
            warnings.warn(
                f"The predictions for bags {unsure} are indeterminate: "
                f"{predictions[unsure[0]].warning}",
                stacklevel=2,
            )
        return np.array([one.prediction for one in predictions])

    def score(self, bags: Iterable[Bag], y: Any, sample_weight: Any = None) -> float:
        """The accuracy. Labels count as equal in any spelling, so `"1"` is `1`."""
        y_pred, y_true = self.predict(bags), self.label_encoder_.canonical(y)
        return float(accuracy_score(y_true, y_pred, sample_weight=sample_weight))

    def instance_scores(self, bags: Iterable[Bag]) -> list[np.ndarray]:
        """One `(instances,)` array per bag, in [0, 1]: the evidence for the positive class."""
        return [one.scores for one in self.explain_all(bags)]

    def explain(self, bag: Bag) -> Prediction:
        """The whole prediction for one bag, with its pictures and heat maps if it is a scan."""
        if not isinstance(bag, Scan):
            return self.explain_all([bag])[0]
        instances = self.preprocess(bag)
        prediction = self._scan_prediction(bag, instances.bag, instances, scan_digest(instances))
        return replace(prediction, instances=instances)

    def _scan_prediction(
        self, scan: Scan, bag: np.ndarray, layout: Instances, content: str
    ) -> Prediction:
        """`layout` says where the instances of `bag` lie, and `content` is their digest."""
        (output,) = self._infer(Bags.join([bag]))
        output = replace(
            output,
            scores=layout.padded(output.scores),
            attention=None if output.attention is None else layout.padded(output.attention),
            heatmaps=None if output.heatmaps is None else layout.padded(output.heatmaps),
            warning=scan_warning(scan, layout.warning) or self._ood_warning(bag),
            out_of_scope=layout.out_of_scope,
        )
        return replace(
            self._predictions([output], [content])[0],
            sources=scan.sources,
            spans=layout.spans,
            coordinates=layout.coordinates,
            repairs=layout.repairs,
            tiles=layout.tiles,
        )

    def explain_all(self, bags: Iterable[Bag] | CachedBags) -> Predictions:
        """`explain` for many bags, without pictures and heat maps, whose memory would add up."""
        self._require_fitted()
        if isinstance(bags, CachedBags):
            return Predictions(parallel_map(self._explain_cached, bags.entries, "Predicting"))
        listed, _ = listed_bags(bags, self.feature_names_)
        if scans := scans_in(listed):
            return Predictions(parallel_map(self._explain_briefly, scans, "Predicting"))
        outputs, digests = list[ModelOutput](), list[str]()
        for batch in in_batches(features_of_shape(listed, self.instance_shape_)):
            outputs += self._infer(batch)
            digests += map(digest, batch)
        predictions = self._predictions(outputs, digests)
        return Predictions(map(Prediction.on_layout, predictions, map(layout_of, listed)))

    def _explain_cached(self, cached: CachedBag) -> Prediction:
        if cached.task != self.task_:
            return self._explain_briefly(cached.scan)
        bag = np.array(cached.load())
        return self._scan_prediction(
            cached.scan, bag, cached.layout, cached.digest
        ).without_pictures()

    def _explain_briefly(self, scan: Scan) -> Prediction:
        try:
            return self.explain(scan).without_pictures()
        except RefusedScanError as error:
            raise RefusedScanError(f"Scan {scan.id} is refused: {error}") from error

    def _ood_warning(self, bag: np.ndarray) -> str | None:
        """How a scan's instances are unlike the training data, if the model can tell."""
        return None

    def validation_predictions(self, data: Dataset) -> tuple[np.ndarray, Predictions]:
        """The bags of `data` that `fit` held out, and their predictions, without instance scores.

        The calibration was fitted to these, so they are no test result.
        """
        if self.held_out_ is None or np.isnan(self.held_out_).all():
            return np.arange(0), Predictions()
        bags = np.flatnonzero(~np.isnan(self.held_out_[:, -1]))
        outputs = [
            ModelOutput(
                logits=self.held_out_[bag],
                scores=np.zeros(0),
                warning=data.warnings[bag]
                or (self._ood_warning(data.bags[bag]) if data.scans else None),
                out_of_scope=data.out_of_scope[bag],
            )
            for bag in bags.tolist()
        ]
        return bags, self._predictions(outputs, [data.digests[bag] for bag in bags])

    def _predictions(self, outputs: list[ModelOutput], digests: Iterable[str]) -> Predictions:
        return calibrated_predictions(
            outputs,
            self.label_encoder_,
            self.calibrator_,
            digests=list(digests),
            of_training=self.training_digests_,
            of_calibration=self.calibration_digests_,
        )

    def preprocess(self, scan: Scan) -> Instances:
        """A scan's instances, made as in training. Nothing is cached."""
        self._require_fitted()
        if self.task_ is None:
            raise BagwiseError(
                "This model was trained on feature bags, so it cannot read scans. "
                "Give it features made in the same way, for instance by `bagwise embed`."
            )
        return self.task_.preprocess(scan)

    def checked_features(self, bag: np.ndarray | BagFile) -> np.ndarray:
        """A feature bag, checked against the training bags and in the order of their features."""
        self._require_fitted()
        listed, _ = listed_bags([bag], self.feature_names_)
        return features_of_shape(listed, self.instance_shape_)[0]

    def embed(self, bag: Bag) -> np.ndarray:
        """`(instances, features)`: a neural model's features, and else those that it was given.

        A scan has a row for each of its `instance_scores`, also for slices that do not count.
        """
        instances = (
            self.preprocess(bag).data if isinstance(bag, Scan) else self.checked_features(bag)
        )
        return self.embed_instances(instances)

    def embed_instances(self, instances: np.ndarray) -> np.ndarray:
        """`embed` for a bag that is already preprocessed and checked."""
        return instances

    def save(self, path: PathLike) -> None:
        """Write the model as one file, which `bagwise.load_model` reads."""
        save_model(self, path)

    def state(self) -> State:
        """All that the model file holds, as arrays and JSON values."""
        self._require_fitted()
        return model_state(self)
