"""How the hemorrhage model is trained: on crops of simulated bleeds and of the likeliest places."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, max_pool2d, softplus

from bagwise.io.window import Window
from bagwise.nn.encoders.evidence import STRIDE
from bagwise.nn.network import Network
from bagwise.tasks.hemorrhage.crops import Crop, CropSampler
from bagwise.training.recipes import MicroBatch, Recipe

SCANS_PER_EPOCH = 64

_CROP_SIDE = 64
_BAGS_PER_CLASS, _CROPS_PER_BAG, _PAINTED_CROPS, _HEALTHY_CROPS = 2, 4, 12, 4
_SIMULATION_ONLY = 0.2
# Workers take seconds to start and import PyTorch.
_STEPS_WORTH_WORKERS = 300
# How quickly the chance of being cropped falls with a place's rank in its scan.
_RANK_SCALE_POSITIVE, _RANK_SCALE_NEGATIVE, _RANKS = 3.0, 15.0, 64


class _Kind(IntEnum):
    HEALTHY = 0
    PAINTED = 1
    SUSPECT = 2


class CropBatch(NamedTuple):
    """The crops of real bags come first, then loose ones.

    Attributes:
        blood: `(crops, side, side)`, the painted pixels.
        kinds: `(crops,)`, each a `_Kind`.
        targets: `(bags, outputs)`.
    """

    images: Tensor
    blood: Tensor
    kinds: Tensor
    targets: Tensor


@dataclass(kw_only=True)
class BleedRecipe(Recipe[CropBatch]):
    """Each epoch scores some scans whole, then spends its steps on crops of them.

    A real scan enters as a bag of its highest-scoring places: likely bleeds in a positive scan,
    and false alarms in a negative one. The first epochs use negative scans alone, with painted
    bleeds, so that the first guesses in positive scans are already blood.
    """

    windows: tuple[Window, ...]
    steps_per_scan: int
    simulate: bool
    _heads: dict[int, CropSampler] = field(default_factory=dict)

    def initialize(self, network: Network, rng: np.random.Generator) -> None:
        """An untrained map's scores are all alike, so the GP starts on the range they will have."""
        scores = rng.uniform(-8, 8, (256, self.data.label_encoder.n_outputs))
        for gp in network.gps:
            gp.start_from(torch.from_numpy(scores))

    def schedule(self, progress: float) -> float:
        return min(progress / 0.05, 0.5 + 0.5 * math.cos(math.pi * progress))

    @property
    def steps_per_epoch(self) -> int:
        return self.steps_per_scan * min(len(self.data), SCANS_PER_EPOCH)

    @property
    def prefers_workers(self) -> bool:
        """Painting and a step's many small operations would keep to one core."""
        return self.epochs * self.steps_per_epoch >= _STEPS_WORTH_WORKERS

    def plan_epoch(
        self, network: Network, epoch: int, rng: np.random.Generator, processes: int
    ) -> list[Sequence[MicroBatch[CropBatch]]]:
        finding = self.data.targets[:, 0]
        negatives, positives = (
            rng.permutation(np.flatnonzero(finding == label))[: SCANS_PER_EPOCH // 2].tolist()
            for label in (0, 1)
        )
        if self.simulate and epoch < int(_SIMULATION_ONLY * self.epochs):
            positives = []
        self._heads = {
            bag: self._heads.get(bag) or CropSampler(self.data.bags[bag], self.windows, _CROP_SIDE)
            for bag in negatives + positives
        }
        suspects = {
            bag: _suspects(network, head.slices, one_per_slice=bag in positives)
            for bag, head in self._heads.items()
        }
        load = partial(self._load, negatives, positives, suspects)
        seeds = rng.integers(2**31, size=(math.ceil(self.steps_per_epoch / processes), processes))
        return [
            [MicroBatch(1 / processes, s, partial(load, s)) for s in step]
            for step in seeds.tolist()
        ]

    def _load(
        self, negatives: list[int], positives: list[int], suspects: dict[int, np.ndarray], seed: int
    ) -> CropBatch:
        rng = np.random.default_rng(seed)
        pools = (negatives, positives or negatives)
        bags = np.concatenate([rng.choice(pool, _BAGS_PER_CLASS) for pool in pools])
        crops: list[Crop] = []
        kinds: list[_Kind] = []
        for bag in bags:
            places, positive = suspects[bag], bag in positives
            scale = _RANK_SCALE_POSITIVE if positive else _RANK_SCALE_NEGATIVE
            chances = np.exp(-np.arange(len(places)) / scale)
            repeats = len(places) < _CROPS_PER_BAG
            chosen = rng.choice(places, _CROPS_PER_BAG, repeats, chances / chances.sum())
            crops += [self._heads[bag].crop(place, rng) for place in chosen]
            kinds += [_Kind.SUSPECT if positive else _Kind.HEALTHY] * _CROPS_PER_BAG
        for number, bag in enumerate(rng.choice(negatives, _PAINTED_CROPS + _HEALTHY_CROPS)):
            head = self._heads[bag]
            if self.simulate and number < _PAINTED_CROPS:
                crops.append(head.with_bleed(rng))
            else:
                crops.append(
                    head.with_decoy(rng) if self.simulate and number % 2 else head.anywhere(rng)
                )
            kinds.append(_Kind.HEALTHY if crops[-1].blood is None else _Kind.PAINTED)
        no_blood = np.zeros((_CROP_SIDE, _CROP_SIDE), dtype=bool)
        return CropBatch(
            torch.from_numpy(np.stack([crop.image for crop in crops])),
            torch.from_numpy(np.stack([no_blood if c.blood is None else c.blood for c in crops])),
            torch.tensor(kinds),
            torch.from_numpy(self.data.targets[bags]).float(),
        )

    def loss(self, network: Network, batch: CropBatch) -> Tensor:
        """Painted blood is a target of the first output alone, which stands for any hemorrhage."""
        scores, maps = network.encoder(batch.images)
        bags = len(batch.targets)
        output = network.pool(scores[: bags * _CROPS_PER_BAG], [_CROPS_PER_BAG] * bags)
        healthy, painted, suspect = (batch.kinds == kind for kind in _Kind)
        if_blood, if_none = softplus(-scores[:, 0]), softplus(scores[:, 0])
        # 1 − √p is bounded, because some of a positive scan's likeliest places hold no blood.
        suspected = _mean(1 - torch.exp(-if_blood / 2), suspect)
        crops = _mean(if_none, healthy) + _mean(if_blood, painted) + suspected
        cells = _cell_loss(maps[:, :1], batch.blood, known=~suspect)
        return crops + cells + 0.3 * self.bag_loss(network, output, batch.targets)


def _mean(values: Tensor, where: Tensor) -> Tensor:
    return (values * where).sum() / where.sum().clamp(min=1)


def _cell_loss(maps: Tensor, blood: Tensor, *, known: Tensor) -> Tensor:
    """Each painted bleed counts alike, whatever its size. Cells that it grazes are left out."""
    cover = avg_pool2d(blood[:, None].float(), STRIDE)
    fullest = cover.amax(dim=(2, 3), keepdim=True)
    bleeding = (cover > 0) & (cover >= torch.clamp(0.6 * fullest, max=0.25))
    clear = (cover == 0) & known.view(-1, 1, 1, 1)
    missed = (softplus(-maps) * bleeding).sum((1, 2, 3)) / bleeding.sum((1, 2, 3)).clamp(min=1)
    return 0.5 * _mean(missed, fullest.flatten() > 0) + 10 * _mean(softplus(maps), clear)


@torch.no_grad()
def _suspects(network: Network, slices: np.ndarray, *, one_per_slice: bool) -> np.ndarray:
    """`(places, 3)`: the slice, row and column of the score map's highest peaks, best first."""
    maps = network.encoder(network.input_for([slices])).maps[:, 0].cpu()
    peaks = maps.amax(dim=(1, 2), keepdim=True) if one_per_slice else max_pool2d(maps, 5, 1, 2)
    heights = torch.where(maps == peaks, maps, -torch.inf).flatten()
    best = heights.topk(min(_RANKS, int(heights.isfinite().sum()))).indices.numpy()
    cells = np.column_stack(np.unravel_index(best, maps.shape))
    return cells * [1, STRIDE, STRIDE] + [0, STRIDE // 2, STRIDE // 2]
