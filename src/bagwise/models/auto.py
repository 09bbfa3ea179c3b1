"""The default for feature bags: the best few of a short list, averaged."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from bagwise.bags import Bags
from bagwise.data.dataset import TrainingSet
from bagwise.errors import BagwiseError
from bagwise.io.scan import Scan
from bagwise.models.base import BagClassifier
from bagwise.models.prediction import ModelOutput
from bagwise.models.registry import make_model, restore_model
from bagwise.models.settings import Count
from bagwise.stats.calibration import Calibration, can_calibrate
from bagwise.tasks.base import Task
from bagwise.tasks.registry import TASK_NAMES
from bagwise.utils.parallel import parallel_map
from bagwise.utils.state import State

SHORT_LIST: dict[str, tuple[str, dict[str, Any]]] = {
    "summary-trees": ("summary-trees", {}),
    "set-svm": ("set-svm", {"calibrate": False}),
    "top-logistic": ("top-logistic", {}),
    "top-logistic k=5": ("top-logistic", {"k": 5}),
    "vgpmil": ("vgpmil", {}),
    "witness-svm": ("witness-svm", {"calibrate": False, "rounds": 8}),
}
FOR_SEVERAL_OUTPUTS = "att-mil"


@dataclass(kw_only=True, eq=False, repr=False)
class Auto(BagClassifier):
    """Cross-validates `SHORT_LIST` on the training bags, and averages the best models' logits.

    Each is calibrated on its held-out scores, and kept if its log loss is within one standard
    error of the lowest: with a few hundred bags, the single winner is mostly luck. `members_` holds
    those that were kept and `losses_` every candidate's loss. With several labels or more than two
    classes, the only member is attention MIL.

    Args:
        folds: Of the inner cross-validation.
        epochs: For the neural member, where there is one.
    """

    name = "auto"
    takes_several_outputs = True

    folds: Count = 5
    epochs: Count | None = None

    def task_for(self, scans: Sequence[Scan]) -> Task:
        if self.task is None:
            raise BagwiseError(
                "The best model for images depends on the task. Name it with --task, or with "
                f"make_model('auto', task=...) in Python: {', '.join(TASK_NAMES)}."
            )
        return super().task_for(scans)

    def _needs_features(self) -> str:
        return f"For images, make the model with make_model('auto', task={self.task!r})."

    def _fit(self, data: TrainingSet) -> np.ndarray | None:
        self.losses_: dict[str, float] = {}
        if self.label_encoder_.kind != "binary":
            settings = {"epochs": self.epochs} if self.epochs else {}
            network = make_model(FOR_SEVERAL_OUTPUTS, random_state=self.random_state, **settings)
            self.members_ = {
                network.name: network.fit_prepared(data, self.label_encoder_, calibrate=False)
            }
            self.lines_ = {network.name: Calibration()}
            return network.held_out_
        candidates = {
            title: make_model(name, random_state=self.random_state, **settings)
            for title, (name, settings) in SHORT_LIST.items()
        }
        held_out = self._choose(candidates, data)

        def fitted(title: str) -> BagClassifier:
            return candidates[title].fit_prepared(data, self.label_encoder_, calibrate=False)

        kept = list(self.lines_)
        self.members_ = dict(zip(kept, parallel_map(fitted, kept, "Fitting the best"), strict=True))
        self.notes_.append(f"auto averages these models: {', '.join(kept)}.")
        return held_out

    def _choose(self, candidates: dict[str, BagClassifier], data: TrainingSet) -> np.ndarray:
        """Set `lines_` for the candidates that are kept, and give their mean held-out logits."""

        def tried(model: BagClassifier) -> np.ndarray:
            return model.held_out_logits(data, self.label_encoder_, self.folds)[:, 0]

        trials = parallel_map(tried, list(candidates.values()), "Trying models")
        scores = dict(zip(candidates, trials, strict=True))
        known = ~np.isnan(sum(scores.values()))
        truth = data.positive[known]
        if not can_calibrate(truth):
            self.lines_ = dict.fromkeys(candidates, Calibration())
            return np.full(data.targets.shape, np.nan)
        lines = {title: Calibration.fit(own[known], truth) for title, own in scores.items()}
        logits = {title: lines[title](own) for title, own in scores.items()}
        losses = {t: np.logaddexp(0, own[known]) - truth * own[known] for t, own in logits.items()}
        self.losses_ = {title: float(own.mean()) for title, own in losses.items()}
        best = min(losses.values(), key=np.mean)
        limit = best.mean() + best.std() / np.sqrt(len(best))
        self.lines_ = {title: lines[title] for title in lines if self.losses_[title] <= limit}
        return np.mean([logits[title] for title in self.lines_], axis=0)[:, None]

    def _infer(self, bags: Bags) -> list[ModelOutput]:
        answers = [member._infer(bags) for member in self.members_.values()]
        return [self._averaged(of_bag) for of_bag in zip(*answers, strict=True)]

    def _averaged(self, answers: Sequence[ModelOutput]) -> ModelOutput:
        """The spread joins the members' own and their disagreement."""
        pairs = list(zip(self.lines_.values(), answers, strict=True))
        logits = np.array([line(answer.logits) for line, answer in pairs])
        own = np.mean([(line.slope * answer.spread) ** 2 for line, answer in pairs])
        return replace(
            answers[0],
            logits=logits.mean(axis=0),
            scores=np.mean([answer.scores for answer in answers], axis=0),
            spread=float(np.sqrt(own + logits[:, 0].var())),
        )

    def _learned(self) -> State:
        return {
            "members": {title: member.state() for title, member in self.members_.items()},
            "lines": {title: asdict(line) for title, line in self.lines_.items()},
            "losses": self.losses_,
        }

    def _restore(self, learned: State) -> None:
        self.members_ = {title: restore_model(own) for title, own in learned["members"].items()}
        self.lines_ = {title: Calibration(**line) for title, line in learned["lines"].items()}
        self.losses_ = learned["losses"]
