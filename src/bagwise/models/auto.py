"""The default for feature bags: the best few of a short list, averaged."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from bagwise.bags import Bags
from bagwise.data.dataset import Dataset
from bagwise.errors import BagwiseError
from bagwise.models.base import BagClassifier
from bagwise.models.prediction import ModelOutput
from bagwise.models.registry import make_model
from bagwise.models.settings import Count
from bagwise.stats.calibration import Calibration, can_calibrate
from bagwise.tasks.base import Task
from bagwise.tasks.registry import task_names
from bagwise.utils.parallel import parallel_map
from bagwise.utils.text import readable_bytes

SHORT_LIST: dict[str, tuple[str, dict[str, Any]]] = {
    "summary-trees": ("summary-trees", {}),
    "summary-svm": ("summary-svm", {"calibrate": False}),
    "set-svm": ("set-svm", {"calibrate": False}),
    "top-logistic": ("top-logistic", {}),
    "top-logistic k=5": ("top-logistic", {"k": 5}),
    "vgpmil": ("vgpmil", {}),
    "witness-svm": ("witness-svm", {"calibrate": False, "rounds": 8}),
}
NETWORK = "att-mil"
_MOST_BYTES_FOR_THE_SHORT_LIST = 250_000_000
# On easy data the standard error vanishes, and one model would win by a hair.
_NEGLIGIBLE_LOSS = 0.01


class Auto(BagClassifier):
    """Cross-validates `SHORT_LIST` on the training bags, and averages the best models' logits.

    Each is calibrated on its held-out scores, and kept if its log loss is within one standard
    error of the lowest: with a few hundred bags, the single winner is mostly luck. `members_` holds
    those that were kept and `losses_` every candidate's loss. With several labels, more than two
    classes, slice labels or more than 250 MB of features, the only member is attention MIL.

    Args:
        folds: Of the inner cross-validation.
        epochs: For the neural member, where there is one.
    """

    name = "auto"
    takes_several_outputs = True
    validates_itself = True
    takes_slice_labels = True
    stored: ClassVar = {
        "members_": dict[str, BagClassifier],
        "calibrations_": dict[str, Calibration],
        "losses_": dict[str, float],
    }

    folds: Count = 5
    epochs: Count | None = None

    def _unfitted_task(self) -> Task:
        if self.task is None:
            raise BagwiseError(
                "The best model for images depends on the task. Name it with --task, or with "
                f"make_model('auto', task=...) in Python: {', '.join(task_names())}."
            )
        return super()._unfitted_task()

    def _needs_features(self) -> str:
        return f"For images, make the model with make_model('auto', task={self.task!r})."

    def _fit(self, data: Dataset) -> np.ndarray | None:
        self.losses_: dict[str, float] = {}
        if is_large := data.bags.nbytes > _MOST_BYTES_FOR_THE_SHORT_LIST:
            self.notes_.append(
                f"auto uses {NETWORK}, which reads one bag at a time, because these are "
                f"{readable_bytes(data.bags.nbytes)} of features."
            )
        if is_large or data.label_encoder.n_outputs > 1 or data.slice_labels:
            settings = {"epochs": self.epochs} if self.epochs else {}
            network = make_model(NETWORK, random_state=self.random_state, **settings)
            self.members_ = {network.name: network.fit_uncalibrated(data)}
            self.calibrations_ = {network.name: Calibration()}
            self._adopt(network)
            return network.held_out_
        candidates = {
            title: make_model(name, random_state=self.random_state, **settings)
            for title, (name, settings) in SHORT_LIST.items()
        }
        held_out = self._choose(candidates, data)
        kept = [candidates[title] for title in self.calibrations_]
        fitted = parallel_map(lambda model: model.fit_uncalibrated(data), kept, "Fitting the best")
        self.members_ = dict(zip(self.calibrations_, fitted, strict=True))
        self.notes_.append(f"auto averages these models: {', '.join(self.members_)}.")
        return held_out

    def _choose(self, candidates: dict[str, BagClassifier], data: Dataset) -> np.ndarray:
        """Set `calibrations_` for the candidates to keep, and give their mean held-out logits."""

        def cross_validated(model: BagClassifier) -> np.ndarray:
            return model.held_out_logits(data, self.folds)[:, 0]

        trials = parallel_map(cross_validated, list(candidates.values()), "Trying models")
        scores = dict(zip(candidates, trials, strict=True))
        known = ~np.isnan(sum(scores.values()))
        y_true = data.positive[known]
        if not can_calibrate(y_true):
            self.calibrations_ = dict.fromkeys(candidates, Calibration())
            return np.full(data.targets.shape, np.nan)
        calibrations = {title: Calibration.fit(s[known], y_true) for title, s in scores.items()}
        logits = {title: calibrations[title](s) for title, s in scores.items()}
        losses = {t: np.logaddexp(0, z[known]) - y_true * z[known] for t, z in logits.items()}
        self.losses_ = {title: float(loss.mean()) for title, loss in losses.items()}
        best = min(losses.values(), key=np.mean)
        limit = best.mean() + max(best.std() / np.sqrt(len(best)), _NEGLIGIBLE_LOSS)
        self.calibrations_ = {t: calibrations[t] for t in candidates if self.losses_[t] <= limit}
        return np.mean([logits[title] for title in self.calibrations_], axis=0)[:, None]

    def _infer(self, bags: Bags) -> list[ModelOutput]:
        by_member = [member._infer(bags) for member in self.members_.values()]
        return [self._averaged(of_bag) for of_bag in zip(*by_member, strict=True)]

    def _averaged(self, outputs: Sequence[ModelOutput]) -> ModelOutput:
        """The variance joins the members' own and their disagreement."""
        pairs = list(zip(self.calibrations_.values(), outputs, strict=True))
        logits = np.array([platt(output.logits) for platt, output in pairs])
        within = np.mean([(platt.slope * output.logit_std) ** 2 for platt, output in pairs])
        return replace(
            outputs[0],
            logits=logits.mean(axis=0),
            scores=np.mean([output.scores for output in outputs], axis=0),
            logit_std=float(np.sqrt(within + logits[:, 0].var())),
        )
