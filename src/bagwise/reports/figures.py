"""The look that all charts share, and charts as SVG for a page.

@styled
def roc(...) -> Chart:
    axes = new_axes("1 - specificity", "Sensitivity")
    axes.plot(...)
    return as_svg(axes.figure)
"""

import io
import re
import warnings
from pathlib import Path
from typing import Any

import matplotlib
from cycler import cycler
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

INK, MUTED, GRID = "#1c2733", "#5d6b7a", "#e4e8ed"
NEGATIVE, POSITIVE = "#2563a8", "#c8442c"
PALETTE = (NEGATIVE, POSITIVE, "#1f8a70", "#d99a1e", "#7b5ea7", "#4aa8d8", "#c2649a", MUTED)

FORMATS = ("svg", "png")
_DOTS_PER_INCH = 300

_STYLE: dict[Any, Any] = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#b8c1cb",
    "axes.grid": True,
    "axes.labelcolor": INK,
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9.5,
    "grid.color": GRID,
    "legend.fontsize": 8.5,
    "legend.frameon": False,
    "lines.linewidth": 1.8,
    "svg.fonttype": "none",
    "svg.hashsalt": "bagwise",
    "text.color": INK,
    # A dollar sign in a user's label is text.
    "text.parse_math": False,
    "xtick.color": MUTED,
    "xtick.major.size": 0,
    "ytick.color": MUTED,
    "ytick.major.size": 0,
}

styled = matplotlib.rc_context(_STYLE)
"""Decorates a function that draws, so that the caller's own Matplotlib settings are untouched."""


def new_axes(x_label: str, y_label: str, *, size: tuple[float, float] = (4.2, 3.3)) -> Axes:
    """Axes on a new figure of this size in inches. No window and no pyplot state is involved."""
    axes = Figure(figsize=size, layout="constrained").add_subplot()
    axes.set(xlabel=x_label, ylabel=y_label)
    return axes


class Chart(Markup):
    """A figure as SVG for a page. It can also be saved as files."""

    figure: Figure
    document: str

    @styled
    def save(self, stem: Path) -> None:
        """Write one file of each of `FORMATS`."""
        stem.parent.mkdir(exist_ok=True)
        stem.with_suffix(".svg").write_text(self.document, encoding="utf-8", errors="replace")
        quick = {"compress_level": 1}
        _draw(self.figure, stem.with_suffix(".png"), dpi=_DOTS_PER_INCH, pil_kwargs=quick)


@styled
def as_svg(figure: Figure | SubFigure) -> Chart:
    assert isinstance(figure, Figure)
    text = io.StringIO()
    no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    _draw(figure, text, format="svg", transparent=True, metadata=no_metadata)
    svg = text.getvalue()
    chart = Chart(re.sub(r' xmlns(:xlink)?="[^"]*"', "", svg[svg.index("<svg") :], count=2))
    chart.figure, chart.document = figure, svg
    return chart


def _draw(figure: Figure, target: Path | io.StringIO, **options: Any) -> None:
    with warnings.catch_warnings():
        # The viewer of an SVG draws the text, with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        # Left to savefig, the layout would cost a whole further drawing for each file.
        if layout := figure.get_layout_engine():
            layout.execute(figure)
            figure.set_layout_engine(None)
        figure.savefig(target, **options)
