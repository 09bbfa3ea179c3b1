"""Training an ensemble of networks: in turn or side by side, and on from a checkpoint."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bagwise.data.dataset import Dataset, Splits
from bagwise.nn.network import Network
from bagwise.nn.weights import Weights, load_matching_weights, load_weights
from bagwise.training.callbacks import current_callback
from bagwise.training.checkpoint import Checkpoint
from bagwise.training.devices import Device, has_cores_for_workers, repeatable, seed_torch
from bagwise.training.fabric import fabric_for
from bagwise.training.loop import EpochLoop, Progress, Validation
from bagwise.training.processes import is_first_process
from bagwise.training.recipes import Recipe
from bagwise.utils.hashing import cache_key
from bagwise.utils.parallel import cores, parallel_map
from bagwise.utils.parallel.threads import threads_at_most
from bagwise.utils.progress import track
from bagwise.utils.state import State


@dataclass(frozen=True)
class Member:
    """One network of an ensemble. Members may differ in all three parts, which must pickle.

    Attributes:
        build_network: Gives the untrained network. PyTorch is seeded before the call.
        make_recipe: Gives the recipe for the member's training bags.
        initial_weights: For a warm start. Those whose names and shapes match are taken.
    """

    build_network: Callable[[], Network]
    make_recipe: Callable[[Dataset], Recipe[Any]]
    initial_weights: Weights | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class TrainingResult:
    """What `Trainer.fit` gives.

    Attributes:
        weights: Each member's, from its best epoch.
        history: One row per member and epoch, with the training and validation metrics.
        held_out: `(bags, outputs)` logits of the member that held each bag out, else NaN. For a
            fixed validation set, the members' mean.
        checkpoint: For the caller to remove once the weights are safe. Among several processes,
            only the first has it.
    """

    weights: list[Weights]
    history: list[dict[str, Any]]
    held_out: np.ndarray
    notes: list[str]
    checkpoint: Checkpoint | None


@dataclass(frozen=True, kw_only=True)
class Trainer:
    """Trains networks on a `Dataset`. The same seed gives the same weights.

    It holds out other patients for each member, saves checkpoints, and uses the GPU, the cores or
    the processes of torchrun and SLURM.

    Attributes:
        validation_fraction: The share of the patients that each member holds out.

    Example:
        >>> members = [Member(small_network, long_recipe), Member(large_network, short_recipe)]
        >>> Trainer(members=members).fit(data, key="first trial").weights
    """

    members: Sequence[Member]
    validation_fraction: float = 0.25
    device: Device = "auto"
    seed: int = 0

    def fit(self, data: Dataset, *, key: object) -> TrainingResult:
        """Train every member, going on from the checkpoint of the same data and `key`.

        Args:
            key: Anything that changes whenever the members' networks or recipes do.
        """
        splits, fabric = self.splits(data), fabric_for(self.device)
        settings = [len(self.members), self.validation_fraction, self.seed]
        checkpoint = None
        if fabric.is_global_zero:
            checkpoint = Checkpoint(cache_key(key, settings, data.key))
        saved = fabric.broadcast(checkpoint and checkpoint.load())
        states = _States(saved["members"] if saved else [None] * len(self.members), checkpoint)
        notes = states.notes_on_resuming()
        make_loop = partial(self._make_loop, data, splits)
        if epochs := self._epochs_in_workers(data, splits):
            self._train_in_workers(make_loop, states, epochs)
        else:
            self._train_in_turn(make_loop, states)
        fabric.barrier()
        finished, held_out = states.progress, np.full(data.targets.shape, np.nan)
        for (_, held), progress in zip(splits, finished, strict=True):
            if progress.held_out is not None:
                held_out[held] = progress.held_out
        if data.validation is not None:
            held_out[data.validation] = np.mean([np.asarray(p.held_out) for p in finished], axis=0)
        return TrainingResult(
            weights=[progress.weights for progress in finished],
            history=[
                {"member": member} | row
                for member, progress in enumerate(finished)
                for row in progress.history
            ],
            held_out=held_out,
            notes=notes,
            checkpoint=checkpoint,
        )

    def splits(self, data: Dataset) -> Splits:
        """The training and validation bags of each member."""
        splits, count = [], len(self.members)
        if self.validation_fraction or data.validation is not None:
            folds = max(count, round(1 / (self.validation_fraction or 1)))
            splits = data.splits(folds, seed=self.seed)
        splits = splits or [(np.arange(len(data)), np.arange(0))]
        return [splits[member % len(splits)] for member in range(count)]

    def _make_loop(
        self, data: Dataset, splits: Splits, number: int, state: State | None
    ) -> EpochLoop:
        member, (training, held) = self.members[number], splits[number]
        rng, fabric = np.random.default_rng([self.seed, number]), fabric_for(self.device)
        seed_torch(int(rng.integers(2**31)), fabric.device)
        network = member.build_network().to(fabric.device)
        recipe = member.make_recipe(data.take(training))
        if state:
            load_weights(network, state["weights"])
        elif member.initial_weights:
            # Before, so that new layers start on the given ones' features; and after, since
            # initializing also measures statistics that were given.
            load_matching_weights(network, member.initial_weights)
            recipe.initialize(network, rng)
            load_matching_weights(network, member.initial_weights)
        else:
            recipe.initialize(network, rng)
        loop = EpochLoop(
            network,
            recipe,
            Validation(data, held) if len(held) else None,
            fabric,
            (self.seed, number),
        )
        if state:
            loop.resume(state)
        return loop

    def _epochs_in_workers(self, data: Dataset, splits: Splits) -> int:
        """The most epochs of any member if worker processes should train them, and else 0."""
        if len(self.members) == 1 or not has_cores_for_workers(self.device):
            return 0
        epochs = 0
        for member, (training, _) in zip(self.members, splits, strict=True):
            recipe = member.make_recipe(data.take(training))
            if not (epochs or recipe.prefers_workers):
                return 0
            epochs = max(epochs, recipe.epochs)
        return epochs

    def _train_in_turn(self, make_loop: "_MakeLoop", states: "_States") -> None:
        with repeatable(self.device):
            for member in states.unfinished:
                loop = make_loop(member, states.members[member])
                remaining = range(len(loop.progress.history), loop.recipe.epochs)
                for _ in track(remaining, f"Network {member + 1} of {len(self.members)}: epochs"):
                    loop.run_epoch()
                    if loop.progress.finished:
                        states.update(member, loop.state())
                    else:
                        states.save_running(member, loop.state)
                    _report(member, loop.progress)
                    if loop.progress.finished:
                        break

    def _train_in_workers(self, make_loop: "_MakeLoop", states: "_States", epochs: int) -> None:
        """Worker processes take one epoch at a time, so that this one alone writes."""

        def rounds() -> Iterator[list[tuple[int, State | None]]]:
            while unfinished := states.unfinished:
                yield [(member, states.members[member]) for member in unfinished]

        # Rounding follows the threads, so a member that is left alone gets no more of them.
        work = partial(_one_epoch, make_loop, self.device, max(1, cores() // len(self.members)))
        done = min(len(progress.history) for progress in states.progress)
        for jobs in track(rounds(), "Epochs", total=epochs - done):
            for result in parallel_map(work, jobs, "Networks", prefer="processes", ordered=False):
                states.update(*result)
                _report(result[0], states.progress[result[0]])


_MakeLoop = Callable[[int, State | None], EpochLoop]


@dataclass
class _States:
    """Each member's `EpochLoop.state`, or None if it has not begun, and their checkpoint."""

    members: list[State | None]
    checkpoint: Checkpoint | None

    @property
    def progress(self) -> list[Progress]:
        return [Progress(**state["progress"]) if state else Progress() for state in self.members]

    @property
    def unfinished(self) -> list[int]:
        return [member for member, progress in enumerate(self.progress) if not progress.finished]

    def notes_on_resuming(self) -> list[str]:
        if not (self.unfinished and any(self.members)):
            return []
        member = self.unfinished[0]
        return [
            f"Training went on from epoch {len(self.progress[member].history)} of network "
            f"{member + 1}, where an earlier run had stopped."
        ]

    def update(self, member: int, state: State) -> None:
        self.members[member] = state
        self.save_running(member, state.copy)

    def save_running(self, member: int, state: Callable[[], State]) -> None:
        """`state` copies the weights, so it is called only if the checkpoint is written."""
        before, after = self.members[:member], self.members[member + 1 :]
        if self.checkpoint:
            self.checkpoint.save(lambda: {"members": [*before, state(), *after]})


def _report(member: int, progress: Progress) -> None:
    if (callback := current_callback.get()) and is_first_process():
        callback({"member": member} | progress.history[-1])


def _one_epoch(
    make_loop: _MakeLoop, device: Device, threads: int, job: tuple[int, State | None]
) -> tuple[int, State]:
    with repeatable(device), threads_at_most(threads):
        loop = make_loop(*job)
        loop.run_epoch()
    return job[0], loop.state()
