"""What all neural models share: their settings, validation splits, answers and files."""

import copy
import dataclasses
import threading
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import numpy as np
import torch
from pydantic import Field

from bagwise.bags import Bags
from bagwise.data.dataset import Splits, TrainingSet
from bagwise.errors import BagwiseError
from bagwise.io.scan import Scan
from bagwise.models.base import BagClassifier
from bagwise.models.inputs import Bag
from bagwise.models.neural.ensemble import as_tensor, bag_logits, infer
from bagwise.models.neural.out_of_distribution import Familiarity
from bagwise.models.neural.warm_start import (
    inherit,
    require_same_layers,
    require_same_task,
    source_model,
)
from bagwise.models.prediction import ModelOutput
from bagwise.models.settings import Count, Fraction, NonNegative, Positive, checked_settings
from bagwise.nn.network import Network
from bagwise.nn.weights import Weights, load_weights, weights_of
from bagwise.tasks.base import Task
from bagwise.tasks.ct import Windows
from bagwise.training.checkpoint import Checkpoint
from bagwise.training.devices import (
    Device,
    answering_device,
    fabric_for,
    own_generator,
    seed_torch,
)
from bagwise.training.recipes import Course
from bagwise.utils.state import State

if TYPE_CHECKING:
    from bagwise.training.loop import Loop

_OF_TRAINING = {"encoder_weights", "steps_per_scan", "simulate", "patience", "batch_size"}
_MOVING = threading.Lock()


@dataclass(kw_only=True, eq=False, repr=False)
class NeuralClassifier(BagClassifier):
    """A model made of one or more `Network`s.

    Args:
        epochs: The most epochs to train for. Unset, each model has its own default.
        learning_rate: Unset, it suits the encoder.
        weight_decay: Decoupled, on matrices and kernels.
        device: "auto" takes a GPU when there is one.
        members: Networks in the ensemble. Each holds out another part of the patients.
        validation_fraction: The share that each holds out, for stopping and calibration.
        alpha: Train on (1 − α)·CE + α·KL as Pérez-Cano et al. do, instead of on the ELBO.
        image_size, windows: Settings of the task, for images.
        init: A model file (or "starter") whose weights and preprocessing training starts from.
    """

    takes_images: ClassVar[bool] = True
    takes_several_outputs: ClassVar[bool] = True

    epochs: Count | None = None
    learning_rate: Positive | None = None
    weight_decay: NonNegative = 0.01
    members: Count = 1
    validation_fraction: Annotated[Fraction, Field(le=0.5)] = 0.25
    alpha: Fraction | None = None
    image_size: Count | None = None
    windows: Windows | None = None
    init: str | None = None
    device: Device = "auto"

    @abstractmethod
    def _network(self) -> Network:
        """An untrained network for `instance_shape_` and `label_encoder_`."""

    @abstractmethod
    def _course(self, network: Network, data: TrainingSet) -> Course[Any]:
        """The training of a started network. `data` is its own copy, and may be changed."""

    def _epochs_side_by_side(self, data: TrainingSet, training: np.ndarray) -> int | None:
        """The epochs of a member with these training bags, if workers should train the members."""
        return None

    def _network_input(self, bag: np.ndarray) -> np.ndarray:
        """One bag's instances as the network takes them."""
        return bag

    def _start(self, network: Network, data: TrainingSet, rng: np.random.Generator) -> None:
        """Fit the scales and inducing points of a new network to instances of many bags."""
        wanted = 4096 if data.bags[0].ndim == 2 else 96
        chosen = rng.permutation(len(data.targets))[: wanted // 4]
        bags = (self._network_input(data.bags[bag]) for bag in chosen)
        each = -(-wanted // len(chosen))
        sample = np.concatenate([bag[rng.permutation(len(bag))[:each]] for bag in bags])
        rng.shuffle(sample)
        instances = as_tensor([sample], network)
        network.encoder.start_from(instances)
        if network.gps:
            with torch.no_grad():
                network.eval().start_gps(network.encoder(instances).features)

    def _task_settings(self, kind: type[Task]) -> dict[str, Any]:
        own = {"image_size": self.image_size, "windows": self.windows}
        return super()._task_settings(kind) | {k: v for k, v in own.items() if v is not None}

    def task_for(self, scans: Sequence[Scan]) -> Task:
        if self.init is None:
            return super().task_for(scans)
        task = source_model(self.init, type(self)).task_
        if task is None:
            raise BagwiseError(f"{self.init} was trained on feature bags, so it cannot read scans.")
        require_same_task(self.init, task, self._task_settings(type(task)))
        return task.adapted_to([scan for scan in scans if not scan.refusal])

    def architecture(self) -> dict[str, Any]:
        """The settings that a model must share with this one in order to start from it."""
        of_training = {field.name for field in dataclasses.fields(NeuralClassifier)} | _OF_TRAINING
        return {k: v for k, v in self.get_params().items() if k not in of_training}

    def _fit(self, data: TrainingSet) -> np.ndarray:
        self.by_maximum_ = False
        self.familiarity_ = Familiarity.of(data.bags) if len(self.instance_shape_) > 1 else None
        data = self._network_data(data)
        return self._train_members(data, self._inherited_weights(self.init) if self.init else [])

    def _network_data(self, data: TrainingSet) -> TrainingSet:
        return data

    def _inherited_weights(self, init: str) -> list[Weights]:
        source = source_model(init, type(self))
        if source.instance_shape_ != self.instance_shape_:
            raise BagwiseError(
                f"{init} takes instances of shape {source.instance_shape_}, "
                f"and these have {self.instance_shape_}."
            )
        twin = copy.copy(self)
        twin.label_encoder_ = source.label_encoder_
        with own_generator():
            require_same_layers(init, twin._network(), source.networks_[0])
        if seen := len(source.training_digests_ & self.training_digests_):
            self.notes_.append(
                f"The initial model was trained on {seen} of these scans, so the held-out figures "
                "and the calibration are optimistic."
            )
        self.training_digests_ |= source.training_digests_
        return [weights_of(network) for network in source.networks_]

    def _train_members(self, data: TrainingSet, starts: list[Weights]) -> np.ndarray:
        from bagwise.training.trainer import Ensemble

        splits = self._splits(data)
        inherited = [float(value.sum()) for weights in starts for value in weights.values()]
        settings = checked_settings(type(self), self.get_params())
        checkpoint = Checkpoint([self.name, repr(self.task_), settings, inherited], data)
        loop_of = partial(self._loop, data, splits, starts)
        ensemble = Ensemble.resumed(loop_of, self.device, checkpoint, self.members)
        if ensemble.waiting and any(ensemble.states):
            member = ensemble.waiting[0]
            self.notes_.append(
                f"Training went on from epoch {len(ensemble.outcomes[member].history)} of network "
                f"{member + 1}, where an earlier run had stopped."
            )
        if self.members > 1 and (epochs := self._epochs_side_by_side(data, splits[0][0])):
            ensemble.train_side_by_side(epochs)
        else:
            ensemble.train_in_turn()
        outcomes = ensemble.outcomes
        self._set_networks([outcome.weights for outcome in outcomes])
        self.history_ = [
            {"member": member} | row for member, done in enumerate(outcomes) for row in done.history
        ]
        held_out = np.full(data.targets.shape, np.nan)
        for (_, held), outcome in zip(splits, outcomes, strict=True):
            if outcome.held_out is not None:
                held_out[held] = outcome.held_out
        return held_out

    def _loop(
        self,
        data: TrainingSet,
        splits: Splits,
        starts: list[Weights],
        member: int,
        state: State | None,
    ) -> "Loop":
        from bagwise.training.loop import Loop, Validation

        (kept, held), fabric = splits[member], fabric_for(self.device)
        rng = np.random.default_rng([self.random_state, member])
        seed_torch(int(rng.integers(2**31)), fabric.device)
        network, training = self._network().to(fabric.device), data.take(kept)
        if state:
            load_weights(network, state["weights"])
        else:
            self._start(network, training, rng)
            if starts:
                inherit(network, starts[member % len(starts)])
        validation = Validation(data.targets[held], partial(self._logits, data, held))
        course, seed = self._course(network, training), (self.random_state, member)
        loop = Loop(network, course, validation if len(held) else None, fabric, seed)
        if state:
            loop.resume(state)
        return loop

    def _splits(self, data: TrainingSet) -> Splits:
        """The training and validation bags of each member."""
        splits = []
        if self.validation_fraction:
            folds = max(self.members, round(1 / self.validation_fraction))
            splits = data.splits(folds, seed=self.random_state)
        splits = splits or [(np.arange(len(data.targets)), np.arange(0))]
        return [splits[member % len(splits)] for member in range(self.members)]

    def _logits(
        self, data: TrainingSet, held: np.ndarray, network: Network, which: np.ndarray
    ) -> np.ndarray:
        return bag_logits(network, (self._network_input(data.bags[bag]) for bag in held[which]))

    def _set_networks(self, members: Sequence[Weights]) -> None:
        with own_generator():
            self.networks_ = [self._network().eval().requires_grad_(False) for _ in members]
        for network, weights in zip(self.networks_, members, strict=True):
            load_weights(network, weights)

    def _networks_on_device(self) -> list[Network]:
        device = answering_device(self.device)
        with _MOVING:
            if next(self.networks_[0].parameters()).device.type != device:
                for network in self.networks_:
                    network.to(device)
        return self.networks_

    def _infer(self, bags: Bags) -> list[ModelOutput]:
        inputs = (self._encoder_input(bag) for bag in bags)
        networks = self._networks_on_device()
        inferences = infer(networks, inputs, self.label_encoder_, by_maximum=self.by_maximum_)
        if self.familiarity_ is None:
            return inferences
        return [
            dataclasses.replace(inference, unfamiliar=self.familiarity_.objection(bag))
            for inference, bag in zip(inferences, bags, strict=True)
        ]

    def _encoder_input(self, bag: np.ndarray) -> np.ndarray:
        """As `_network_input`, for a bag that has not been through `_network_data`."""
        return self._network_input(bag)

    def embed(self, bag: Bag) -> np.ndarray:
        """`(instances, features)`: what each network makes of each instance, side by side."""
        return self.embed_instances(self.instances_of(bag))

    @torch.no_grad()
    def embed_instances(self, instances: np.ndarray) -> np.ndarray:
        """`embed` for a bag that is already cut and checked."""
        networks = self._networks_on_device()
        x = as_tensor([self._encoder_input(instances)], networks[0])
        return torch.cat([network.encoder.embed(x) for network in networks], dim=1).cpu().numpy()

    def with_max_pooling(self) -> Self:
        """A copy that answers with each bag's highest instance, without retraining."""
        self._require_fitted()
        swapped = copy.copy(self)
        swapped.by_maximum_ = True
        return swapped

    def state(self) -> State:
        state = super().state()
        # A folder's name could tell of a patient or a user.
        for name in {"init", "encoder_weights"} & state["settings"].keys():
            if path := state["settings"][name]:
                state["settings"][name] = Path(path).name
        return state

    def _learned(self) -> State:
        return {
            "networks": [weights_of(network) for network in self.networks_],
            "familiarity": self.familiarity_ and vars(self.familiarity_),
            "by_maximum": self.by_maximum_,
            "history": self.history_,
        }

    def _restore(self, learned: State) -> None:
        self._set_networks(learned["networks"])
        self.familiarity_ = learned["familiarity"] and Familiarity(**learned["familiarity"])
        self.by_maximum_, self.history_ = learned["by_maximum"], learned["history"]
