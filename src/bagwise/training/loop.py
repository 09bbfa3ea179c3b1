"""The epochs of one network: gradient steps, validation and early stopping."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning_fabric import Fabric
from torch import Tensor, nn

from bagwise.bags import DiskBags
from bagwise.data.dataset import Dataset
from bagwise.errors import BagwiseError
from bagwise.nn.network import Network
from bagwise.nn.weights import Weights, weights_of
from bagwise.stats.metrics import auc
from bagwise.training.devices import seed_torch
from bagwise.training.optimizers import Optimizers
from bagwise.training.recipes import MicroBatch, Recipe
from bagwise.utils.allocator import reuse_freed_memory
from bagwise.utils.parallel import prefetch
from bagwise.utils.progress import track
from bagwise.utils.state import State


class Validation(NamedTuple):
    """The held-out `bags` of `data`, by index, so that their instances are not copied."""

    data: Dataset
    bags: np.ndarray

    @property
    def targets(self) -> np.ndarray:
        return self.data.targets[self.bags]

    def instances(self, share: np.ndarray) -> Iterable[np.ndarray]:
        stored, bags = self.data.bags, self.bags[share]
        return stored.take(bags) if isinstance(stored, DiskBags) else map(stored.__getitem__, bags)


@dataclass
class Progress:
    """The weights to keep so far, their validation logits, and a row of figures for each epoch."""

    weights: Weights = field(default_factory=dict)
    held_out: np.ndarray | None = None
    history: list[dict[str, Any]] = field(default_factory=list)
    best_epoch: int = 0
    finished: bool = False


class _Objective(nn.Module):
    """DistributedDataParallel expects one forward call for each backward pass."""

    def __init__(self, network: Network, recipe: Recipe[Any]) -> None:
        super().__init__()
        self.network, self.recipe = network, recipe

    def forward(self, batch: Any) -> Tensor:
        return self.recipe.loss(self.network, batch)


class EpochLoop:
    """Trains a network by a recipe, on whatever devices and processes `fabric` has."""

    def __init__(
        self,
        network: Network,
        recipe: Recipe[Any],
        validation: Validation | None,
        fabric: Fabric,
        seed: tuple[int, ...],
    ) -> None:
        self.network, self.recipe, self.validation = network, recipe, validation
        self.fabric, self.seed = fabric, seed
        self.progress = Progress()
        reuse_freed_memory()
        recipe.setup(network)
        self.shared = None
        if fabric.world_size > 1:
            self.shared = fabric.setup_module(_Objective(network, recipe))
        self.optimizers = Optimizers(
            network, recipe.learning_rate, recipe.weight_decay, muon=recipe.muon
        )

    def run_epoch(self) -> None:
        recipe, progress = self.recipe, self.progress
        epoch = len(progress.history) + 1
        row = {"epoch": epoch, "loss": self._train_epoch(epoch - 1)}
        if not np.isfinite(row["loss"]):
            raise BagwiseError("Training diverged. Lower it with --set learning_rate=VALUE.")
        self._validate(row)
        stale = recipe.patience is not None and epoch - progress.best_epoch >= recipe.patience
        progress.finished = (stale and epoch >= recipe.min_epochs) or epoch == recipe.epochs

    def _train_epoch(self, epoch: int) -> float:
        fabric, recipe = self.fabric, self.recipe
        rng = np.random.default_rng([*self.seed, epoch])
        planned = recipe.plan_epoch(self.network.eval(), epoch, rng, fabric.world_size)
        # A process with no micro-batch in a step must still join its gradient exchange.
        steps = [
            step[fabric.global_rank :: fabric.world_size] or [step[0]._replace(weight=0.0)]
            for step in planned
        ]
        micro_batches = (micro for step in steps for micro in step)
        batches = _loaded(micro_batches, fabric.device, from_files=recipe.reads_files)
        self.network.train()
        total = torch.zeros((), device=fabric.device)
        for number, step in enumerate(track(steps, "Steps")):
            for micro in step:
                seed_torch(micro.seed, fabric.device)
                total += self._backward(next(batches), micro.weight, is_last=micro is step[-1])
            done = (epoch + (number + 0.5) / len(steps)) / recipe.epochs
            self.optimizers.step(recipe.schedule(done))
        if fabric.world_size > 1:
            # Batch norm's running statistics differ by process, and the first one's are saved.
            for buffer in self.network.buffers():
                torch.distributed.broadcast(buffer, src=0)
        return float(torch.as_tensor(fabric.all_reduce(total))) / len(steps)

    def _backward(self, batch: Any, weight: float, *, is_last: bool) -> Tensor:
        """Add a micro-batch's gradients to the step's, and give its weighted loss."""
        if self.shared is None:
            # Fabric's wrappers would take a tenth of a small step.
            loss = self.recipe.loss(self.network, batch)
            loss = loss if weight == 1 else loss * weight
            loss.backward()
        else:
            with self.fabric.no_backward_sync(self.shared, enabled=not is_last):
                loss = self.shared(batch) * (weight * self.fabric.world_size)
                self.fabric.backward(loss)
        return loss.detach()

    def _validate(self, row: dict[str, Any]) -> None:
        """Add the validation metrics to the epoch's row, and keep the weights if they are best."""
        recipe, progress = self.recipe, self.progress
        stops_early = recipe.patience is not None and self.validation is not None
        logits, row["validation_loss"], row["validation_auc"] = None, None, None
        # Without early stopping, validation only draws the learning curve.
        if self.validation and (stops_early or (recipe.epochs - row["epoch"]) % 4 == 0):
            logits = self._validation_logits(self.validation)
            metrics = _loss_and_auc(logits, self.validation.targets)
            row["validation_loss"], row["validation_auc"] = metrics
        progress.history.append(row)
        is_best = True
        if stops_early and progress.weights:
            best = progress.history[progress.best_epoch - 1]
            is_best = not _monitored(row, recipe.monitor) >= _monitored(best, recipe.monitor)
        if is_best:
            progress.best_epoch = row["epoch"]
        if is_best or row["epoch"] <= recipe.min_epochs:
            progress.weights, progress.held_out = weights_of(self.network), logits

    def _validation_logits(self, validation: Validation) -> np.ndarray:
        fabric = self.fabric
        logits = np.zeros(validation.targets.shape)
        share = np.arange(fabric.global_rank, len(logits), fabric.world_size)
        if len(share):
            logits[share] = self.network.eval().bag_logits(validation.instances(share))
        total = fabric.all_reduce(torch.from_numpy(logits).to(fabric.device), reduce_op="sum")
        return torch.as_tensor(total).cpu().numpy()

    def state(self) -> State:
        if self.progress.finished:
            return {"progress": vars(self.progress)}
        return {
            "weights": weights_of(self.network),
            "moments": self.optimizers.moments(),
            "progress": vars(self.progress),
        }

    def resume(self, state: State) -> None:
        """Go on from an unfinished `state`, whose weights the network was made with."""
        self.optimizers.restore(state["moments"])
        self.progress = Progress(**state["progress"])


def _loaded(
    micro_batches: Iterable[MicroBatch[Any]], device: torch.device, *, from_files: bool
) -> Iterator[Any]:
    """The batches, prefetched for a GPU or from files. Else that would only share the cores."""
    if device.type == "cpu" and from_files:
        return prefetch(lambda micro: micro.load(), micro_batches, 1, lead=1)
    if device.type == "cpu":
        return (micro.load() for micro in micro_batches)

    def on_device(micro: MicroBatch[Any]) -> Any:
        batch = micro.load()
        with torch.cuda.device(device):
            return type(batch)(*map(sent, batch))

    def sent(value: Any) -> Any:
        is_tensor = isinstance(value, Tensor)
        return value.pin_memory().to(device, non_blocking=True) if is_tensor else value

    return prefetch(on_device, micro_batches, 1, lead=4)


def _loss_and_auc(logits: np.ndarray, targets: np.ndarray) -> tuple[float, float | None]:
    """The cross-entropy per bag, and the first output's AUC where it has both classes."""
    losses = np.logaddexp(0, np.where(targets == 1, -logits, logits))
    loss = float(losses[~np.isnan(targets)].sum() / len(targets))
    known = ~np.isnan(targets[:, 0])
    y_true = targets[known, 0]
    return loss, auc(y_true, logits[known, 0]).value if len(set(y_true)) == 2 else None


def _monitored(row: dict[str, Any], monitor: str) -> tuple[float, float]:
    """Lower is better. The loss breaks ties in the AUC."""
    by_auc = -(row["validation_auc"] or 0) if monitor == "auc" else 0
    return by_auc, row["validation_loss"]
