"""Running a convolutional network over a bag of images, and reading features off its output."""

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from bagwise.nn.dropout import TakesGenerator
from bagwise.nn.encoders.base import Encoded, Encoder
from bagwise.nn.encoders.chunks import joined_on_cores, on_cores, worth_sharing
from bagwise.nn.pooling import OverPixels
from bagwise.nn.precision import mixed_precision
from bagwise.utils.allocator import reuse_freed_memory

NORMS = (nn.BatchNorm2d, nn.BatchNorm3d)
# On a CPU, smaller images take as long to convert as bfloat16 saves.
_SIDE_WORTH_CONVERTING = 128


class ImageEncoder(Encoder):
    """Runs a convolutional network over images or volumes in [0, 255], a few at a time.

    On a CPU, each core takes a chunk, whose activations stay in its cache. Batch norm uses
    statistics measured once on many patients, in training too, so chunks change nothing.

    Args:
        readout: From the backbone's output to features, or a `ScoreMap`.
        chunk_pixels: The size of a chunk on a CPU.
        stored_pixels: Activations are kept for about this many pixels of a call. The backward pass
            recomputes the others.

    Attributes:
        predicts_in_bfloat16: Outside training too, run the backbone in bfloat16 where the hardware
            has it.
        is_slow_in_float32: So slow on a CPU that a model predicts in bfloat16 unless told not to.
    """

    shares_out_chunks = True
    trains_in_bfloat16_on_cpu = True
    predicts_in_bfloat16 = False
    is_slow_in_float32 = False

    def __init__(
        self,
        backbone: nn.Module,
        readout: nn.Module,
        width: int,
        *,
        chunk_pixels: int = 2**19,
        stored_pixels: int = 2**23,
    ) -> None:
        super().__init__()
        reuse_freed_memory()
        self.backbone, self.readout, self.width = backbone, readout, width
        self.chunk_pixels, self.stored_pixels = chunk_pixels, stored_pixels

    def train(self, mode: bool = True) -> "ImageEncoder":
        super().train(mode)
        for norm in self._norms():
            norm.eval()
        return self

    def _norms(self) -> list[nn.BatchNorm2d | nn.BatchNorm3d]:
        return [module for module in self.modules() if isinstance(module, NORMS)]

    @torch.no_grad()
    def start_from(self, sample: Tensor) -> None:
        for norm in self._norms():
            norm.reset_running_stats()
            norm.momentum = None
            norm.train()
        # With channels last, PyTorch sums in float32, and so by the number of threads.
        hooks = [n.register_forward_pre_hook(lambda _, x: x[0].contiguous()) for n in self._norms()]
        size = max(4, 2**20 // sample[0, 0].numel())
        for part in sample[: 8 * size].split(size):
            self.backbone(part.expand(max(2, len(part)), *part.shape[1:]))
        for hook in hooks:
            hook.remove()
        self.train(self.training)

    def forward(self, images: Tensor) -> Encoded:
        if torch.jit.is_tracing():
            return self.encode(images)
        pixels = images[0, 0].numel()
        chunks = images.split(max(1, (2**24 if images.is_cuda else self.chunk_pixels) // pixels))
        shares = images.is_cpu and self.shares_out_chunks and worth_sharing(len(chunks))
        shares &= not images.requires_grad
        seeds = torch.randint(2**62, [len(chunks)]).tolist() if self.training else [0] * len(chunks)

        def encode(number: int) -> Encoded:
            following = (len(chunks) - 1 - number) * len(chunks[0]) * pixels
            job = chunks[number], seeds[number]
            if not self.training or following < self.stored_pixels:
                return self.encode(*job)
            return checkpoint(self.encode, *job, use_reentrant=False, preserve_rng_state=not shares)

        parts = (on_cores if shares else map)(encode, range(len(chunks)))
        features, maps = zip(*parts, strict=True)
        joined = joined_on_cores(features, self) if shares else torch.cat(features)
        return Encoded(joined, None if maps[0] is None else torch.cat(maps))

    def embed(self, instances: Tensor) -> Tensor:
        """A score map's scores say little alone, so the features beneath it are added."""
        features = self(instances).features
        if not isinstance(self.readout, ScoreMap):
            return features
        beneath = [MeanAndMax()(self.backbone(chunk)) for chunk in instances.split(8)]
        return torch.cat([features, torch.cat(beneath)], dim=1)

    def encode(self, images: Tensor, seed: int | None = None) -> Encoded:
        """One chunk. With a `seed` for its dropout, it does not matter which thread runs it."""
        seeded = seed is not None and images.is_cpu and isinstance(self.backbone, TakesGenerator)
        generator = [torch.Generator().manual_seed(seed or 0)] if seeded else []
        with self.precision_for(images):
            activations = self.backbone(images, *generator)
        read = self.readout(activations.float())
        return read if isinstance(read, Encoded) else Encoded(read)

    def precision_for(self, images: Tensor) -> torch.autocast:
        """The precision in which the backbone runs. An exported model keeps to float32."""
        if not self.training:
            wanted = self.predicts_in_bfloat16 and not torch.jit.is_tracing()
        else:
            is_large = images.ndim == 4 and min(images.shape[2:]) >= _SIDE_WORTH_CONVERTING
            wanted = images.is_cuda or (self.trains_in_bfloat16_on_cpu and is_large)
        return mixed_precision(images.device, wanted=wanted)


def channels_last(images: Tensor) -> Tensor:
    """As floats in the memory order in which convolutions are fastest."""
    order = torch.channels_last if images.ndim == 4 else torch.channels_last_3d
    # bfloat16 holds every grey level exactly, and the next convolution would convert to it.
    is_mixed = images.dtype == torch.uint8 and images.is_cpu and torch.is_autocast_enabled("cpu")
    return images.to(torch.bfloat16 if is_mixed else torch.float32, memory_format=order, copy=True)


def as_affine(norm: nn.BatchNorm2d | nn.BatchNorm3d) -> tuple[Tensor, Tensor]:
    """The scale and shift that batch norm comes to with fixed statistics."""
    assert norm.running_mean is not None
    assert norm.running_var is not None
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    return scale, norm.bias - norm.running_mean * scale


class MeanAndMax(nn.Module):
    """Each channel's mean and maximum over the pixels: texture, and small findings."""

    def forward(self, x: Tensor) -> Tensor:
        pixels = x.flatten(2)
        return torch.cat([pixels.mean(-1), pixels.amax(-1)], dim=1)


class ScoreMap(nn.Module):
    """Signed evidence for each pixel, pooled over the pixels into the instance's scores."""

    def __init__(self, channels: int, outputs: int, pooling: nn.Module) -> None:
        super().__init__()
        self.score = nn.Linear(channels, outputs)
        self.pooling = OverPixels(pooling)

    def forward(self, x: Tensor) -> Encoded:
        maps = self.score(x.movedim(1, -1)).movedim(-1, 1)
        return Encoded(self.pooling(maps), maps)
