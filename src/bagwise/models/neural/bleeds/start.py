"""Where a `bleed-net` starts: from the starter, another model, ImageNet, or nothing."""

from collections.abc import Iterable, Sequence

import numpy as np
import safetensors.numpy

from bagwise.data.cache import CachedBag, cache_scans
from bagwise.errors import BagwiseError, import_extra
from bagwise.io.scan import Scan
from bagwise.models.base import BagClassifier
from bagwise.nn.weights import Weights
from bagwise.tasks.base import Task
from bagwise.tasks.ct import PAPER_WINDOWS
from bagwise.tasks.hemorrhage.task import Hemorrhage

IMAGENET_MODEL = "timm/resnet18.tv_in1k"
# Fewer scans cannot teach what the wider windows add, and would pay for them in time and cache.
SCANS_FOR_THREE_WINDOWS = 1000

_GEOMETRY = ("image_size", "field_of_view", "slice_thickness")


def fits_starter(starter: BagClassifier, task: Task | None, digests: Iterable[str]) -> bool:
    """Whether the starter can read this task's slices, and has seen none of these scans."""
    theirs = starter.task_
    assert isinstance(theirs, Hemorrhage)
    return (
        isinstance(task, Hemorrhage)
        and (task.windows or ())[:1] == theirs.windows
        and all(getattr(task, name) == getattr(theirs, name) for name in _GEOMETRY)
        and starter.training_digests_.isdisjoint(digests)
    )


def with_best_windows(
    task: Hemorrhage, scans: Sequence[Scan], starter: BagClassifier | None
) -> Hemorrhage:
    """Three windows for a large cohort in HU; else the starter's, if training can start from it."""
    pictures = [scan for scan in scans if scan.image_window]
    if len(scans) >= SCANS_FOR_THREE_WINDOWS and not pictures:
        return task.model_copy(update={"windows": PAPER_WINDOWS})
    if starter is None or not isinstance(starter.task_, Hemorrhage):
        return task
    (window,) = starter.task_.windows or ()
    as_starter = task.model_copy(update={"windows": (window,)})
    shows_it = all(scan.image_window.covers(window) for scan in scans if scan.image_window)
    if not (shows_it and fits_starter(starter, as_starter, ())):
        return task
    # The starter learned from pictures, so it can have seen no other scans.
    entries = cache_scans(pictures, as_starter)
    digests = (entry.digest for entry in entries if isinstance(entry, CachedBag))
    return as_starter if fits_starter(starter, as_starter, digests) else task


def encoder_weights(weights: Weights, windows: int = 1) -> Weights:
    """The encoder's part of a network's weights. Any windows that it lacks start with no effect."""
    return {
        name: _for_windows(value, windows) if value.ndim == 4 and value.shape[1] == 3 else value
        for name, value in weights.items()
        if name.startswith("encoder.")
    }


def _for_windows(kernel: np.ndarray, windows: int) -> np.ndarray:
    widened = np.zeros((len(kernel), 3 * windows, *kernel.shape[2:]), kernel.dtype)
    widened[:, ::windows] = kernel
    return widened


def imagenet_weights(windows: int) -> Weights:
    """For a `ShallowResNet` encoder. They are downloaded once, into Hugging Face's cache."""
    hub = import_extra("huggingface_hub", extra="timm")
    try:
        weights = safetensors.numpy.load_file(
            hub.hf_hub_download(IMAGENET_MODEL, "model.safetensors")
        )
    except Exception as error:
        raise BagwiseError(
            f"Cannot download {IMAGENET_MODEL}: {error}. Without a network, leave backbones unset."
        ) from error
    # The three channels are slices here, not colours: the kernel sees mostly the middle one.
    shares = np.array([0.1, 0.8, 0.1], np.float32)[:, None, None]
    weights["conv1.weight"] = weights["conv1.weight"].sum(axis=1, keepdims=True) * shares
    named = {f"encoder.backbone.{name}": value for name, value in weights.items()}
    return encoder_weights(named, windows)
