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
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from cycler import cycler
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure, SubFigure
from PIL import Image

from bagwise.utils.parallel import prefetch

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
    """A figure as SVG for a page. `save_charts` writes it as files."""

    figure: Figure
    document: str


@styled
def save_charts(charts: Mapping[str, Chart], folder: Path) -> None:
    """Write each in all `FORMATS`. One is compressed while the next is drawn."""

    def write(job: tuple[str, Image.Image]) -> None:
        name, image = job
        dpi = (_DOTS_PER_INCH, _DOTS_PER_INCH)
        image.convert("RGB").save(folder / f"{name}.png", compress_level=1, dpi=dpi)
        (folder / f"{name}.svg").write_text(charts[name].document, "utf-8", errors="replace")

    folder.mkdir(exist_ok=True)
    list(prefetch(write, ((name, _pixels(c.figure)) for name, c in charts.items()), threads=1))


def _pixels(figure: Figure) -> Image.Image:
    figure.set_dpi(_DOTS_PER_INCH)
    with _without_glyph_warnings():
        content, size = FigureCanvasAgg(figure).print_to_buffer()
    return Image.frombytes("RGBA", size, content)


@styled
def as_svg(figure: Figure | SubFigure) -> Chart:
    assert isinstance(figure, Figure)
    text = io.StringIO()
    no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    with _without_glyph_warnings():
        # Left to savefig, the layout would cost a whole further drawing for each file.
        if layout := figure.get_layout_engine():
            layout.execute(figure)
            figure.set_layout_engine(None)
        figure.savefig(text, format="svg", transparent=True, metadata=no_metadata)
    svg = text.getvalue()
    chart = Chart(re.sub(r' xmlns(:xlink)?="[^"]*"', "", svg[svg.index("<svg") :], count=2))
    chart.figure, chart.document = figure, svg
    return chart


@contextmanager
def _without_glyph_warnings() -> Iterator[None]:
    """The viewer of an SVG draws the text, with its own fonts."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield
