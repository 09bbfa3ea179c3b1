"""The one training loop."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from bagwise.errors import BagwiseError
from bagwise.nn.network import Network
from bagwise.nn.weights import Weights, weights_of
from bagwise.stats.metrics import auc
from bagwise.training.devices import seed_torch
from bagwise.training.optimizers import Optimizers
from bagwise.training.recipes import Course, Part
from bagwise.utils.parallel import prefetch
from bagwise.utils.progress import track
from bagwise.utils.state import State

if TYPE_CHECKING:
    from lightning_fabric import Fabric


@dataclass
class Validation:
    """Held-out bags: their targets, and a function that gives a network's logits for some."""

    targets: np.ndarray
    logits: Callable[[Network, np.ndarray], np.ndarray]


@dataclass
class Outcome:
    """The weights that were kept, their held-out logits, and a row of figures for each epoch."""

    weights: Weights = field(default_factory=dict)
    held_out: np.ndarray | None = None
    history: list[dict[str, Any]] = field(default_factory=list)
    kept_epoch: int = 0
    finished: bool = False


class _Objective(nn.Module):
    """DistributedDataParallel expects one forward call for each backward pass."""

    def __init__(self, network: Network, course: Course[Any]) -> None:
        super().__init__()
        self.network, self.course = network, course

    def forward(self, batch: Any) -> Tensor:
        return self.course.loss(self.network, batch)


class Loop:
    """Trains a network on a course, on whatever devices and processes `fabric` has."""

    def __init__(
        self,
        network: Network,
        course: Course[Any],
        validation: Validation | None,
        fabric: "Fabric",
        seed: tuple[int, ...],
    ) -> None:
        self.network, self.course, self.validation = network, course, validation
        self.fabric, self.seed = fabric, seed
        self.outcome = Outcome()
        self.objective = fabric.setup_module(_Objective(network, course), _reapply_compile=False)
        self.optimizers = Optimizers(
            network, course.learning_rate, course.weight_decay, muon=course.muon
        )

    def run_epoch(self) -> None:
        course, outcome = self.course, self.outcome
        epoch = len(outcome.history) + 1
        row = {"epoch": epoch, "loss": self._train_epoch(epoch - 1)}
        if not np.isfinite(row["loss"]):
            raise BagwiseError("Training diverged. Lower it with --set learning_rate=VALUE.")
        self._review(row)
        stale = course.patience is not None and epoch - outcome.kept_epoch >= course.patience
        outcome.finished = stale or epoch == course.epochs

    def _train_epoch(self, epoch: int) -> float:
        fabric, course = self.fabric, self.course
        rng = np.random.default_rng([*self.seed, epoch])
        planned = course.steps(self.network.eval(), epoch, rng, fabric.world_size)
        # A process with no part in a step must still join its gradient exchange.
        steps = [
            parts[fabric.global_rank :: fabric.world_size] or [parts[0]._replace(share=0.0)]
            for parts in planned
        ]
        batches = _loaded((part for parts in steps for part in parts), fabric.device)
        self.network.train()
        total = torch.zeros((), device=fabric.device)
        for number, parts in enumerate(track(steps, "Steps")):
            for part in parts:
                seed_torch(part.seed, fabric.device)
                with fabric.no_backward_sync(self.objective, enabled=part is not parts[-1]):
                    loss = self.objective(next(batches)) * (part.share * fabric.world_size)
                    fabric.backward(loss)
                total += loss.detach()
            rate = course.rate((epoch + (number + 0.5) / len(steps)) / course.epochs)
            self.optimizers.step(rate)
        if fabric.world_size > 1:
            # Batch norm's running statistics differ by process, and the first one's are saved.
            for buffer in self.network.buffers():
                torch.distributed.broadcast(buffer, src=0)
        return float(torch.as_tensor(fabric.all_reduce(total))) / len(steps)

    def _review(self, row: dict[str, Any]) -> None:
        """Validate, and keep the weights if they are the best so far."""
        course, outcome = self.course, self.outcome
        stops_early = course.patience is not None and self.validation is not None
        logits, row["validation_loss"], row["validation_auc"] = None, None, None
        # Without early stopping, validation only draws the learning curve.
        if self.validation and (stops_early or (course.epochs - row["epoch"]) % 4 == 0):
            logits = self._held_out_logits(self.validation)
            row["validation_loss"], row["validation_auc"] = _scores(logits, self.validation.targets)
        outcome.history.append(row)
        if stops_early and outcome.weights:
            kept = outcome.history[outcome.kept_epoch - 1]
            if _badness(row, course.stop_on) >= _badness(kept, course.stop_on):
                return
        outcome.weights, outcome.held_out = weights_of(self.network), logits
        outcome.kept_epoch = row["epoch"]

    def _held_out_logits(self, validation: Validation) -> np.ndarray:
        fabric = self.fabric
        logits = np.zeros(validation.targets.shape)
        own = np.arange(fabric.global_rank, len(logits), fabric.world_size)
        if len(own):
            logits[own] = validation.logits(self.network.eval(), own)
        total = fabric.all_reduce(torch.from_numpy(logits).to(fabric.device), reduce_op="sum")
        return torch.as_tensor(total).cpu().numpy()

    def state(self) -> State:
        if self.outcome.finished:
            return {"outcome": vars(self.outcome)}
        return {
            "weights": weights_of(self.network),
            "moments": self.optimizers.moments(),
            "outcome": vars(self.outcome),
        }

    def resume(self, state: State) -> None:
        """Go on from an unfinished `state`, whose weights the network was made with."""
        self.optimizers.restore(state["moments"])
        self.outcome = Outcome(**state["outcome"])


def _loaded(parts: Iterable[Part[Any]], device: torch.device) -> Iterator[Any]:
    """The parts' batches, made ahead for a GPU. On a CPU that would only share its cores."""
    if device.type == "cpu":
        return (part.load() for part in parts)

    def on_device(part: Part[Any]) -> Any:
        batch = part.load()
        with torch.cuda.device(device):
            return type(batch)(*map(sent, batch))

    def sent(value: Any) -> Any:
        is_tensor = isinstance(value, Tensor)
        return value.pin_memory().to(device, non_blocking=True) if is_tensor else value

    return prefetch(on_device, parts, 1, lead=4)


def _scores(logits: np.ndarray, targets: np.ndarray) -> tuple[float, float | None]:
    """The cross-entropy a bag, and the first output's AUC where it has both classes."""
    losses = np.logaddexp(0, np.where(targets == 1, -logits, logits))
    loss = float(losses[~np.isnan(targets)].sum() / len(targets))
    known = ~np.isnan(targets[:, 0])
    truth = targets[known, 0]
    return loss, auc(truth, logits[known, 0]).value if len(set(truth)) == 2 else None


def _badness(row: dict[str, Any], stop_on: str) -> tuple[float, float]:
    by_auc = -(row["validation_auc"] or 0) if stop_on == "auc" else 0
    return by_auc, row["validation_loss"]
