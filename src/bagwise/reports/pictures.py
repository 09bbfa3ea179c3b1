"""Pictures and heat maps as `data:` addresses, to go inside a page."""

import base64

import cv2
import numpy as np

_LARGEST_HEAT_MAP = 256

_LEVELS = np.linspace(0, 1, 256)
HEAT_COLOURS = np.stack(
    [
        np.interp(_LEVELS, [0, 1], [255, 240]),
        np.interp(_LEVELS, [0, 0.4, 1], [200, 180, 30]),
        np.interp(_LEVELS, [0, 1], [40, 20]),
        np.interp(_LEVELS, [0, 0.25, 0.55, 1], [0, 0, 85, 130]),
    ],
    axis=1,
).astype(np.uint8)
"""RGBA for each of 256 levels: clear, then amber, then red, and never opaque."""


def data_uri(picture: np.ndarray, *, largest: int = 512) -> str:
    """A uint8 grey `(rows, columns)` or RGB `(rows, columns, 3)` picture, as JPEG."""
    small = shrunk(picture, largest)
    ordered = cv2.cvtColor(small, cv2.COLOR_RGB2BGR) if small.ndim == 3 else small
    # A small picture is shown enlarged, and its artefacts with it.
    quality = 75 if max(small.shape[:2]) > 384 else 87
    return _address("jpeg", ordered, [cv2.IMWRITE_JPEG_QUALITY, quality])


def heat_uri(heat: np.ndarray) -> str | None:
    """Values in [0, 1] as a see-through PNG to lay over a picture; None if nothing would show."""
    if not heat.any():
        return None
    colours = heat_colours(shrunk(np.asarray(heat, dtype=np.float32), _LARGEST_HEAT_MAP))
    if not colours[..., 3].any():
        return None
    return _address("png", cv2.cvtColor(colours, cv2.COLOR_RGBA2BGRA), [])


def heat_colours(heat: np.ndarray) -> np.ndarray:
    """Values in [0, 1] as uint8 RGBA. NaN is clear."""
    levels = (np.nan_to_num(heat).clip(0, 1) * 255).astype(np.uint8)
    return HEAT_COLOURS.take(levels, axis=0)


def shrunk(picture: np.ndarray, largest: int) -> np.ndarray:
    """The picture with at most `largest` pixels a side, in the same proportions."""
    rows, columns = picture.shape[:2]
    scale = largest / max(rows, columns)
    if scale >= 1:
        return picture
    size = (max(1, round(columns * scale)), max(1, round(rows * scale)))
    # Averaging over areas is several times slower, and only matters beyond halving.
    return cv2.resize(
        picture, size, interpolation=cv2.INTER_LINEAR if scale >= 0.5 else cv2.INTER_AREA
    )


def _address(kind: str, picture: np.ndarray, options: list[int]) -> str:
    _, encoded = cv2.imencode(f".{kind}", picture, options)
    return f"data:image/{kind};base64,{base64.b64encode(encoded.data).decode()}"
