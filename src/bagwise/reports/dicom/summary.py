"""The one picture that a PACS user sees: the result, and the top slices with their heat maps."""

import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from bagwise.reports.pictures import heat_colours

CAUTION = "For research use only. Not a medical device, and not a diagnosis."

_PANEL, _MARGIN, _LINE = 400, 16, 26
_WIDTH = 3 * _PANEL + 4 * _MARGIN
_WHITE, _GREY, _AMBER = "#ffffff", "#b4bfca", "#ecc879"


class Panel(NamedTuple):
    picture: np.ndarray
    heat: np.ndarray | None
    caption: str


def summary_picture(
    headline: str, note: str, panels: Sequence[Panel], *, oriented: bool
) -> np.ndarray:
    """uint8 RGB `(rows, columns, 3)`. It shows no name, ID or date."""
    lines = [(CAUTION, _AMBER), *((line, _GREY) for line in textwrap.wrap(note, 130))]
    top = 2 * _MARGIN + 40 + _LINE * len(lines)
    canvas = Image.new("RGB", (_WIDTH, top + _PANEL + _LINE + _MARGIN))
    draw = ImageDraw.Draw(canvas)
    large, small = ImageFont.load_default(26), ImageFont.load_default(18)
    draw.text((_MARGIN, _MARGIN), headline, _WHITE, large)
    for number, (line, colour) in enumerate(lines):
        draw.text((_MARGIN, _MARGIN + 40 + _LINE * number), line, colour, small)
    for number, panel in enumerate(panels):
        left = _MARGIN + number * (_PANEL + _MARGIN)
        canvas.paste(_blended(panel), (left, top))
        draw.text((left + _PANEL / 2, top + _PANEL + 8), panel.caption, _WHITE, small, "mt")
        if oriented:
            draw.text((left + 4, top + _PANEL / 2), "R", _WHITE, small, "lm")
            draw.text((left + _PANEL - 4, top + _PANEL / 2), "L", _WHITE, small, "rm")
    return np.array(canvas)


def _blended(panel: Panel) -> Image.Image:
    picture = ImageOps.contain(Image.fromarray(panel.picture), (_PANEL, _PANEL)).convert("RGB")
    if panel.heat is not None:
        heat = Image.fromarray(heat_colours(panel.heat))
        stretched = heat.resize(picture.size, Image.Resampling.BILINEAR)
        picture.paste(stretched, mask=stretched)
    return ImageOps.pad(picture, (_PANEL, _PANEL))
