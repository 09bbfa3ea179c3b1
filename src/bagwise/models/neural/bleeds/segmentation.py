"""What and where: each bleed's outline, side, volume and likeliest subtype."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import cv2
import numpy as np
import torch
from scipy import ndimage
from torch.nn.functional import interpolate, pad

from bagwise.errors import BagwiseError
from bagwise.io.scan import Scan
from bagwise.models.base import BagClassifier
from bagwise.models.neural.bleeds.model import WithLesionEncoders
from bagwise.models.prediction import Prediction
from bagwise.nn.encoders.evidence import STRIDE, LesionEncoder
from bagwise.nn.network import Network
from bagwise.tasks.base import Instances
from bagwise.tasks.hemorrhage.cranium import reference_channel
from bagwise.tasks.hemorrhage.simulation.anatomy import Anatomy
from bagwise.tasks.hemorrhage.simulation.bleeds import SUBTYPES
from bagwise.tasks.hemorrhage.task import Hemorrhage

Side = Literal["left", "right", "midline"]

# Logits of the score map: an outline stays within the first, and must somewhere reach the second,
# or come near the scan's best.
_PLAUSIBLE, _CONVINCING, _BEHIND_THE_BEST = 0.0, 4.5, 3.0
_ON_ONE_SIDE, _MIDLINE_MM = 0.7, 3.0
_MOST_BLEEDS = 255


@dataclass(frozen=True, kw_only=True)
class Bleed:
    """One connected region of blood.

    Attributes:
        number: Its value in `Segmentation.labels`, from 1.
        slices: The slices that show it.
        side: The patient's; "midline" also if it lies on both. None if the source does not say
            where left is, as pictures do not.
        volume_ml: None if the source does not give the size of its voxels.
        subtypes: The model's uncalibrated probability for each of the five subtypes.
    """

    number: int
    slices: range
    side: Side | None
    volume_ml: float | None
    subtypes: dict[str, float]

    @property
    def subtype(self) -> str:
        return max(self.subtypes, key=self.subtypes.__getitem__)


@dataclass(frozen=True, kw_only=True, eq=False)
class Segmentation:
    """The bleeds of one scan, with the one that holds the most evidence first.

    Attributes:
        labels: uint8 `(slices, rows, columns)` on the grid of `scan.pixels()`. Each bleed's
            pixels hold its number, and the others 0.
        picture_labels: The same on the grid of the prediction's `instances.pictures`.
    """

    bleeds: list[Bleed]
    labels: np.ndarray
    picture_labels: np.ndarray

    @property
    def volume_ml(self) -> float | None:
        """Of all bleeds together."""
        volumes = [bleed.volume_ml for bleed in self.bleeds]
        return None if None in volumes else float(sum(filter(None, volumes)))


class _Logits(NamedTuple):
    """`outline` and `evidence` are `(instances, rows, columns)`; `subtypes` is by cell."""

    outline: np.ndarray
    evidence: np.ndarray
    subtypes: np.ndarray


def check_can_segment(model: BagClassifier) -> None:
    """Raise `BagwiseError` unless `segment` works with this model."""
    _networks(model)


def _networks(model: BagClassifier) -> list[Network]:
    if (
        isinstance(model, WithLesionEncoders)
        and model.backbones_
        and vars(model).get("simulate", True)
    ):
        return model._networks_on_device()
    raise BagwiseError(
        f"This {model.name} model cannot outline bleeds. Use `starter`, or train a hemorrhage "
        "model with this release of bagwise and its default encoder and simulation."
    )


def segment(model: BagClassifier, scan: Scan, prediction: Prediction | None = None) -> Segmentation:
    """Outline the bleeds of a scan. One that is not called positive has none.

    Args:
        prediction: `model.explain(scan)`, if it is at hand.

    Example:
        >>> (bleed, *others) = segment(bagwise.load_model("starter"), scan).bleeds
        >>> bleed.subtype, bleed.side
        ('intraparenchymal', 'right')
    """
    networks = _networks(model)
    if prediction is None or prediction.instances is None:
        prediction = model.explain(scan)
    instances, task = prediction.instances, model.task_
    assert instances is not None
    assert isinstance(task, Hemorrhage)
    assert prediction.heatmaps is not None
    labels = np.zeros((instances.spans[-1, 1], *instances.slice_shape), np.uint8)
    has_heat = prediction.heatmaps.any(axis=(1, 2))
    if not has_heat.any():
        return Segmentation(
            bleeds=[], labels=labels, picture_labels=np.zeros_like(instances.pictures)
        )
    # A bleed's first and last slices hold little of it, and often score below the threshold.
    logits = _logits(networks, instances, ndimage.binary_dilation(has_heat))
    regions = _regions(logits)
    _draw_on_source(labels, regions, logits.outline, instances)
    anatomy = _anatomy(instances, task) if scan.oriented else None
    pixel_mm, voxels = task.field_of_view / task.image_size, _voxel_ml(scan, len(labels))
    bleeds = []
    for number, box in enumerate(ndimage.find_objects(labels), start=1):
        if box is None:
            continue
        pixels = np.argwhere(regions == number)
        areas = (labels[box] == number).sum(axis=(1, 2))
        bleeds.append(
            Bleed(
                number=number,
                slices=range(box[0].start, box[0].stop),
                side=_side(anatomy, pixels, pixel_mm) if anatomy else None,
                volume_ml=None if voxels is None else float(areas @ voxels[box[0]]),
                subtypes=_subtypes(logits, pixels),
            )
        )
    return Segmentation(bleeds=bleeds, labels=labels, picture_labels=regions)


@torch.no_grad()
def _logits(networks: Sequence[Network], instances: Instances, wanted: np.ndarray) -> _Logits:
    """The ensemble's mean on the `wanted` instances. The others hold no blood."""
    count, side = len(instances.data), instances.data.shape[-1]
    margin = -side % STRIDE
    cells = (side + margin) // STRIDE
    outline, evidence = np.full((2, count, side, side), -10, np.float32)
    subtypes = np.zeros((count, cells, cells, len(SUBTYPES)), np.float32)
    encoders = [n.encoder for n in networks if isinstance(n.encoder, LesionEncoder)]
    for index in range(count)[instances.relevant]:
        if wanted[index]:
            # Without its neighbours, whose blood would otherwise spill over into its outline.
            alone = networks[0].input_for([instances.data[index : index + 1]])
            image = pad(alone, (0, margin, 0, margin))
            by_member = zip(*(encoder.segment(image) for encoder in encoders), strict=True)
            maps, pixels, kinds = (torch.stack(values).mean(0).cpu() for values in by_member)
            fine = interpolate(maps[:, :1], scale_factor=STRIDE, mode="bilinear")
            outline[index], evidence[index] = pixels[0, :side, :side], fine[0, 0, :side, :side]
            subtypes[index] = kinds[0].softmax(0).movedim(0, -1)
    return _Logits(outline, evidence, subtypes)


def _regions(logits: _Logits) -> np.ndarray:
    """Number the connected outlines that the score map confirms, from the most evidence down."""
    is_blood = (logits.outline > 0) & (logits.evidence > _PLAUSIBLE)
    # Slice by slice, so that a doubtful patch cannot join a clear bleed through its neighbours.
    patches, count = ndimage.label(is_blood, np.pad(np.ones((1, 3, 3)), [(1, 1), (0, 0), (0, 0)]))
    peaks = np.full(count + 1, -np.inf)
    np.maximum.at(peaks, patches[is_blood], logits.evidence[is_blood])
    is_blood &= (peaks >= min(_CONVINCING, peaks.max() - _BEHIND_THE_BEST))[patches]
    parts, count = ndimage.label(is_blood, np.ones((3, 3, 3)))
    weights = np.bincount(parts[is_blood], np.exp(logits.evidence[is_blood] / 2), count + 1)
    kept = 1 + np.argsort(-weights[1:])[:_MOST_BLEEDS]
    numbers = np.zeros(count + 1, np.uint8)
    numbers[kept] = 1 + np.arange(len(kept))
    return numbers[parts]


def _draw_on_source(
    labels: np.ndarray, regions: np.ndarray, outline: np.ndarray, instances: Instances
) -> None:
    """The logits are enlarged, not the regions, so that the outline has no steps."""
    assert instances.box
    top, left, height, width = instances.box
    down, across = regions.shape[1] / height, regions.shape[2] / width
    to_picture = np.array(
        [[across, 0, (0.5 - left) * across - 0.5], [0, down, (0.5 - top) * down - 0.5]]
    )

    def on_source(image: np.ndarray, how: int) -> np.ndarray:
        size = labels.shape[2], labels.shape[1]
        return cv2.warpAffine(image, to_picture, size, flags=how | cv2.WARP_INVERSE_MAP)

    for index in np.flatnonzero(regions.any(axis=(1, 2))):
        region = regions[index]
        nearby = np.where(region > 0, region, cv2.dilate(region, np.ones((3, 3), np.uint8)))
        is_blood = on_source(outline[index], cv2.INTER_LINEAR) > 0
        labels[slice(*instances.spans[index])] = on_source(nearby, cv2.INTER_NEAREST) * is_blood


def _voxel_ml(scan: Scan, slices: int) -> np.ndarray | None:
    """For each slice. It stands for the space halfway to its neighbours."""
    if scan.spacing and scan.positions and len(scan.positions) > 1:
        depths = np.abs(np.gradient(scan.positions))
    elif scan.spacing and scan.thickness:
        depths = np.full(slices, scan.thickness)
    else:
        return None
    return depths * np.prod(scan.spacing) / 1000


def _anatomy(instances: Instances, task: Hemorrhage) -> Anatomy:
    assert task.windows
    channel = reference_channel(task.windows)
    return Anatomy(np.ascontiguousarray(instances.data[:, channel]), task.windows[channel])


def _side(anatomy: Anatomy, pixels: np.ndarray, pixel_mm: float) -> Side:
    """Columns run from the patient's right to left."""
    offsets = anatomy.offsets_from_midline(pixels) * pixel_mm
    if np.mean(offsets > _MIDLINE_MM) >= _ON_ONE_SIDE:
        return "left"
    return "right" if np.mean(offsets < -_MIDLINE_MM) >= _ON_ONE_SIDE else "midline"


def _subtypes(logits: _Logits, pixels: np.ndarray) -> dict[str, float]:
    index, rows, columns = pixels.T
    weights = np.exp(logits.evidence[index, rows, columns] / 2, dtype=np.float64)
    chances = np.average(logits.subtypes[index, rows // STRIDE, columns // STRIDE], 0, weights)
    return dict(zip(SUBTYPES, chances.tolist(), strict=True))
