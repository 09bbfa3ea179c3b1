"""Features of a slide's tiles from a fixed encoder, with no trained model."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from bagwise.io.memory import within_memory
from bagwise.io.scan import Scan
from bagwise.models.neural.encoders import features_of
from bagwise.models.settings import task_with
from bagwise.nn.encoders import Encoder
from bagwise.nn.encoders.pretrained import PREFIX, PretrainedEncoder
from bagwise.nn.encoders.texture import TextureEncoder
from bagwise.nn.weights import weights_of
from bagwise.tasks.tiles import SlideTiles, Tiles
from bagwise.training.devices import private_rng, resolve
from bagwise.utils.hashing import cache_key

_TIMM_SETTING = "timm."
# The usual tiles of CLAM and TRIDENT: 256 pixels at 20x.
_DEFAULTS = {"tile_size": 256, "microns": 0.5, "max_tiles": 1_000_000}


class SlideEncoder:
    """Tiles a slide and encodes it a row at a time, so that only the features are ever held.

    Args:
        name: `timm/NAME`, or `texture`.
        settings: Those of the `tiles` task, `encoder_weights` and `device`. One that begins with
            `timm.` goes to `timm.create_model`. `image_size` defaults to the encoder's own.

    Example:
        >>> SlideEncoder("timm/resnet18", {"tile_size": 224})(slide).data.shape
        (4811, 512)
    """

    def __init__(self, name: str, settings: Mapping[str, Any] | None = None) -> None:
        given = dict(settings or {})
        device = resolve(given.pop("device", "auto"))
        encoder: Encoder
        if name.startswith(PREFIX):
            weights = given.pop("encoder_weights", None)
            of_timm = [key for key in given if key.startswith(_TIMM_SETTING)]
            options = {key.removeprefix(_TIMM_SETTING): given.pop(key) for key in of_timm}
            task_with(Tiles, given)  # A slip is named before a large download.
            with private_rng():
                encoder = PretrainedEncoder(name, pretrained=True, weights=weights, **options)
            given.setdefault("image_size", encoder.image_size)
        task = task_with(Tiles, _DEFAULTS | given)
        assert isinstance(task, Tiles)
        if not name.startswith(PREFIX):
            encoder = TextureEncoder((3, task.image_size, task.image_size))
        self.tiling, self.encoder = task, encoder.eval().to(device)
        self.key = cache_key(name, settings, weights_of(encoder))

    def __call__(self, slide: Scan) -> SlideTiles:
        """The slide's tiles, whose `data` are `(tiles, features)`."""
        with within_memory():
            return self.tiling.encoded(slide, partial(features_of, self.encoder))
