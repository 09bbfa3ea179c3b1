"""How an encoder learns blood: on crops of simulated bleeds, and of real scans' best places."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import (
    avg_pool2d,
    binary_cross_entropy_with_logits,
    cross_entropy,
    max_pool2d,
    softplus,
)

from bagwise.io.window import Window
from bagwise.nn.encoders.evidence import STRIDE, LesionEncoder
from bagwise.nn.encoders.segmenter import Outlined
from bagwise.nn.network import Network
from bagwise.nn.precision import mixed_precision
from bagwise.tasks.hemorrhage.simulation.bleeds import SUBTYPES
from bagwise.tasks.hemorrhage.simulation.crops import CROP_SIDE, Crop, CropSampler
from bagwise.training.recipes import MicroBatch, Recipe

SCANS_PER_EPOCH = 64

_CROPS, _CROPS_PER_BAG = 36, 3
# Workers take seconds to start and import PyTorch.
_STEPS_WORTH_WORKERS = 300
# How quickly the chance of being cropped falls with a place's rank in its scan.
_RANK_SCALE_POSITIVE, _RANK_SCALE_NEGATIVE, _RANKS = 3.0, 30.0, 200


class _Kind(IntEnum):
    HEALTHY = 0
    PAINTED = 1
    SUSPECT = 2


class BatchMix(NamedTuple):
    """The real bags of a batch, and its loose crops: with a painted bleed, or without."""

    negative_bags: int
    positive_bags: int
    painted: int
    healthy: int

    @classmethod
    def for_cohort(cls, scans: int) -> "BatchMix":
        """Paint makes up for a lack of real bleeds, so its share falls as the cohort grows."""
        painted = 2 * max(1, round(6 * min(1, math.sqrt(100 / scans))))
        bags = (_CROPS - painted * 3 // 2) // _CROPS_PER_BAG
        positive_bags = (bags - 1) // 2
        return cls(bags - positive_bags, positive_bags, painted, painted // 2)


class CropBatch(NamedTuple):
    """The crops of real bags come first, then loose ones.

    Attributes:
        blood: `(crops, side, side)`, the painted pixels.
        kinds: `(crops,)`, each a `_Kind`.
        subtypes: `(crops,)`, a place in `SUBTYPES` or -1.
        targets: `(bags, outputs)`.
    """

    images: Tensor
    blood: Tensor
    kinds: Tensor
    subtypes: Tensor
    targets: Tensor


class _Suspects(NamedTuple):
    """`places` has a slice, row and column in each row. `chances` sum to 1."""

    places: np.ndarray
    chances: np.ndarray


@dataclass(kw_only=True)
class BleedRecipe(Recipe[CropBatch]):
    """Each epoch scores some scans whole, then spends its steps on crops of them.

    A real scan enters as a bag of its highest-scoring places: likely bleeds in a positive scan,
    and false alarms in a negative one.

    Attributes:
        knows_blood: Whether the network starts from a trained one. If not, the first epoch has
            only negative scans and paint, so that its first guesses in positive scans are blood.
    """

    windows: tuple[Window, ...]
    steps_per_scan: int
    simulate: bool
    knows_blood: bool
    _samplers: dict[int, CropSampler] = field(default_factory=dict)

    def initialize(self, network: Network, rng: np.random.Generator) -> None:
        """Batch norm measures its statistics as it trains."""

    def schedule(self, progress: float) -> float:
        return min(progress / 0.05, 0.5 + 0.5 * math.cos(math.pi * progress))

    @property
    def steps_per_epoch(self) -> int:
        return self.steps_per_scan * min(len(self.data), SCANS_PER_EPOCH)

    @property
    def prefers_workers(self) -> bool:
        """Painting and a step's many small operations would keep to one core."""
        return self.epochs * self.steps_per_epoch >= _STEPS_WORTH_WORKERS

    @property
    def mix(self) -> BatchMix:
        return BatchMix.for_cohort(len(self.data))

    def plan_epoch(
        self, network: Network, epoch: int, rng: np.random.Generator, processes: int
    ) -> list[Sequence[MicroBatch[CropBatch]]]:
        finding = self.data.targets[:, 0]
        negatives, positives = (
            rng.permutation(np.flatnonzero(finding == label))[: SCANS_PER_EPOCH // 2].tolist()
            for label in (0, 1)
        )
        warms_up = self.simulate and not self.knows_blood and epoch == 0 and self.epochs > 1
        if warms_up:
            positives = []
        self._samplers = {
            bag: self._samplers.get(bag)
            or CropSampler(self.data.bags[bag], self.windows, simulate=self.simulate)
            for bag in negatives + positives
        }
        suspects = {
            bag: _find_suspects(
                network, sampler.slices, self._slice_targets(bag), is_positive=bag in positives
            )
            for bag, sampler in self._samplers.items()
            if not warms_up
        }
        load = partial(self._load, negatives, positives, suspects)
        seeds = rng.integers(2**31, size=(math.ceil(self.steps_per_epoch / processes), processes))
        return [
            [MicroBatch(1 / processes, seed, partial(load, seed)) for seed in step]
            for step in seeds.tolist()
        ]

    def _slice_targets(self, bag: int) -> np.ndarray:
        """1, 0 or NaN for each slice of the bag."""
        if self.data.slice_labels:
            return self.data.instance_targets(bag).targets
        return np.full(len(self._samplers[bag].slices), np.nan)

    def _load(
        self, negatives: list[int], positives: list[int], suspects: dict[int, _Suspects], seed: int
    ) -> CropBatch:
        rng, mix = np.random.default_rng(seed), self.mix
        bags = [
            *rng.choice(negatives, mix.negative_bags),
            *rng.choice(positives or negatives, mix.positive_bags),
        ]
        crops = [crop for bag in bags for crop in self._bag(bag, suspects.get(bag), rng)]
        is_suspect = np.repeat([bag in positives for bag in bags], _CROPS_PER_BAG).tolist()
        for number, bag in enumerate(rng.choice(negatives, mix.painted + mix.healthy)):
            sampler = self._samplers[bag]
            if self.simulate and number < mix.painted:
                crops.append(sampler.with_bleed(rng))
            elif self.simulate and rng.random() < 0.75:
                crops.append(sampler.with_mimic(rng))
            else:
                crops.append(sampler.anywhere(rng))
        kinds = [_Kind.SUSPECT if suspect else _Kind.HEALTHY for suspect in is_suspect]
        kinds += [_Kind.PAINTED if c.subtype else _Kind.HEALTHY for c in crops[len(kinds) :]]
        no_blood = np.zeros((CROP_SIDE, CROP_SIDE), dtype=bool)
        return CropBatch(
            torch.from_numpy(np.stack([crop.image for crop in crops])),
            torch.from_numpy(np.stack([no_blood if c.blood is None else c.blood for c in crops])),
            torch.tensor(kinds),
            torch.tensor([SUBTYPES.index(c.subtype) if c.subtype else -1 for c in crops]),
            torch.from_numpy(self.data.targets[bags]).float(),
        )

    def _bag(self, bag: int, suspects: _Suspects | None, rng: np.random.Generator) -> list[Crop]:
        sampler = self._samplers[bag]
        if suspects is None:
            return [sampler.anywhere(rng) for _ in range(_CROPS_PER_BAG)]
        places = rng.choice(suspects.places, _CROPS_PER_BAG, p=suspects.chances)
        return [sampler.around(place, rng) for place in places]

    def loss(self, network: Network, batch: CropBatch) -> Tensor:
        """Painted blood is a target of the first output alone, which stands for any hemorrhage."""
        encoder, bags = network.encoder, len(batch.targets)
        assert isinstance(encoder, LesionEncoder)
        real = bags * _CROPS_PER_BAG
        painted = slice(real, real + self.mix.painted)
        with mixed_precision(batch.images.device):
            activations = encoder.backbone(batch.images)
            outlined = encoder.segmenter(batch.images[painted], activations[painted])
        features, maps = encoder.readout(activations.float())
        output = network.pool(features[:real], [_CROPS_PER_BAG] * bags)
        return (
            _crop_loss(maps[:, 0], batch.kinds)
            + _cell_loss(maps[:, 0], batch.blood, known=batch.kinds != _Kind.SUSPECT)
            + _outline_loss(outlined, batch.blood[painted].float(), batch.subtypes[painted])
            + 0.3 * output.cross_entropy(batch.targets).mean()
        )


def _mean(values: Tensor, where: Tensor) -> Tensor:
    return (values * where).sum() / where.sum().clamp(min=1)


def _crop_loss(maps: Tensor, kinds: Tensor) -> Tensor:
    """A crop is scored by its three highest cells, which spreads the gradient."""
    scores = maps.flatten(1).topk(3).values.mean(1)
    if_blood, if_none = softplus(-scores), softplus(scores)
    healthy, painted, suspect = (kinds == kind for kind in _Kind)
    # 1 − √p is bounded, because some of a positive scan's likeliest places hold no blood.
    bounded = 1 - torch.exp(-if_blood / 2)
    return _mean(if_none, healthy) + _mean(if_blood, painted) + 0.6 * _mean(bounded, suspect)


def _cell_loss(maps: Tensor, blood: Tensor, *, known: Tensor) -> Tensor:
    """Each painted bleed counts alike, whatever its size. Cells that it grazes are left out."""
    cover = avg_pool2d(blood.float(), STRIDE)
    fullest = cover.amax(dim=(1, 2), keepdim=True)
    bleeding = (cover > 0) & (cover >= torch.clamp(0.6 * fullest, max=0.25))
    clear = (cover == 0) & known.view(-1, 1, 1)
    missed = (softplus(-maps) * bleeding).sum((1, 2)) / bleeding.sum((1, 2)).clamp(min=1)
    return 0.5 * _mean(missed, fullest.flatten() > 0) + 20 * _mean(softplus(maps), clear)


def _outline_loss(outlined: Outlined, blood: Tensor, subtypes: Tensor) -> Tensor:
    """Cross-entropy and soft Dice on the pixels, and the subtype of the cells under the blood."""
    is_painted, chances = subtypes >= 0, outlined.pixels.sigmoid()
    dice = (2 * (chances * blood).sum((1, 2)) + 1) / ((chances + blood).sum((1, 2)) + 1)
    cover = avg_pool2d(blood, STRIDE)[:, None]
    logits = (outlined.kinds * cover).sum((2, 3)) / cover.sum((2, 3)).clamp(min=1e-3)
    mistaken = cross_entropy(logits, subtypes.clamp(min=0), reduction="none")
    pixels = binary_cross_entropy_with_logits(outlined.pixels, blood)
    return pixels + 0.5 * _mean((1 - dice) / 2 + mistaken, is_painted)


@torch.no_grad()
def _find_suspects(
    network: Network, slices: np.ndarray, targets: np.ndarray, *, is_positive: bool
) -> _Suspects:
    """The peaks of a scan's score map. In a positive scan, only the best of each slice.

    Slices whose `targets` say that they hold blood are taken alone, and whatever their rank.
    Without any, those that are known to hold none are passed over.
    """
    images, encoder = network.input_for([slices]), network.encoder
    assert isinstance(encoder, LesionEncoder)
    maps = encoder.rough_maps(images, mixed_precision(images.device))[:, 0].cpu()
    if is_positive:
        # A real bleed goes on in the slices above and below.
        nearby = max_pool2d(torch.cat([maps[:1], maps, maps[-1:]]), 3, 1, 1)
        maps = (2 * maps + nearby[:-2] + nearby[2:]) / 4
    peaks = maps.amax(dim=(1, 2), keepdim=True) if is_positive else max_pool2d(maps, 5, 1, 2)
    is_marked = bool((targets == 1).any())
    wanted = targets == 1 if is_marked else (targets != 0) | (targets == 0).all()
    is_peak = (maps == peaks) & torch.from_numpy(wanted).view(-1, 1, 1)
    heights = torch.where(is_peak, maps, -torch.inf).flatten()
    best = heights.topk(min(_RANKS, int(heights.isfinite().sum())))
    cells = np.column_stack(np.unravel_index(best.indices.numpy(), maps.shape))
    scale = _RANK_SCALE_POSITIVE if is_positive else _RANK_SCALE_NEGATIVE
    chances = np.ones(len(cells)) if is_marked else np.exp(-np.arange(len(cells)) / scale)
    if is_positive:
        chances *= best.values.sigmoid().numpy() + 1e-3
    places = cells * [1, STRIDE, STRIDE] + [0, STRIDE // 2, STRIDE // 2]
    return _Suspects(places, chances / chances.sum())
