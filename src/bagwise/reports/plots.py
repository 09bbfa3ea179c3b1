"""One prediction as a Matplotlib figure, for a notebook or a paper."""

import io
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure

from bagwise.errors import BagwiseError
from bagwise.io.features.layout import TileLayout
from bagwise.io.labels.yes_no import truth_of
from bagwise.reports.figures import MUTED, POSITIVE, styled
from bagwise.reports.pictures import HEAT_COLOURS, heat_colours
from bagwise.reports.views import nearest_pictures
from bagwise.tasks.tiles import SlideTiles, painted

if TYPE_CHECKING:
    from bagwise.models.prediction import Prediction

_HEAT_MAP_SIDE = 1024


class _Figure(Figure):
    """A notebook shows it without pyplot, which would keep every figure alive."""

    def _repr_png_(self) -> bytes:
        self.savefig(content := io.BytesIO(), format="png")
        return content.getvalue()


@styled
def plot(prediction: "Prediction") -> Figure:
    """A scan's top slices with their heat maps, or a slide's tile scores on the slide.

    A prediction without pictures, such as a plain feature bag's, shows its scores alone.

    Example:
        >>> bagwise.plot(model.explain(scan)).savefig("scan.png")
    """
    if not hasattr(prediction, "scores"):
        raise BagwiseError("plot takes one prediction: bagwise.plot(model.explain(scan)).")
    figure = _Figure(layout="constrained")
    if prediction.tiles:
        _draw_slide(figure, prediction, prediction.tiles)
    else:
        _draw_slices(figure, prediction)
    # A label of 1 or 0 would say less than the verdict.
    name = prediction.verdict if truth_of(prediction.label) is not None else prediction.label
    figure.suptitle(
        f"{name}: probability {prediction.probability:.2f}, "
        f"uncertainty {prediction.uncertainty:.2f}"
    )
    if prediction.warning:
        figure.supxlabel(prediction.warning, color=POSITIVE, fontsize="medium", wrap=True)
    return figure


def _draw_slide(figure: Figure, prediction: "Prediction", tiles: TileLayout) -> None:
    slide = prediction.instances or SlideTiles.of_features(tiles)
    left, top, width, height = tiles.area
    figure.set_size_inches(np.clip(6 * width / height, 3, 10) + 1.6, 6.4)
    axes = figure.add_subplot(xlabel="x (pixels)", ylabel="y (pixels)")
    heat = heat_colours(painted(tiles, prediction.scores, _HEAT_MAP_SIDE))
    for picture in (slide.pictures[0], heat):
        axes.imshow(picture, extent=(left, left + width, top + height, top))
    axes.grid(False)
    scale = ScalarMappable(Normalize(0, 1), ListedColormap(HEAT_COLOURS / 255))
    figure.colorbar(scale, ax=axes, label="Tile score", shrink=0.6)


def _draw_slices(figure: Figure, prediction: "Prediction") -> None:
    instances, scores = prediction.instances, prediction.scores
    shown = nearest_pictures(instances, prediction.top_slices) if instances else []
    figure.set_size_inches(9, 5 if shown else 2.6)
    grid = figure.add_gridspec(2, max(1, len(shown)), height_ratios=[2.4 * bool(shown) + 1e-3, 1])
    if instances:
        overlays = instances.overlays(scores, prediction.heatmaps)
        numbers, values = instances.picture_slices(), instances.picture_scores(scores)
        for place, number in enumerate(shown):
            axes, picture = figure.add_subplot(grid[0, place]), instances.pictures[number]
            extent = (0, picture.shape[1], picture.shape[0], 0)
            axes.imshow(picture, cmap="gray", vmin=0, vmax=255, extent=extent)
            if overlays is not None:
                axes.imshow(heat_colours(overlays[number]), extent=extent, interpolation="bilinear")
            axes.set_title(f"Slice {numbers[number]}: score {values[number]:.2f}")
            axes.set_axis_off()
    _draw_scores(figure.add_subplot(grid[1, :]), prediction)


def _draw_scores(axes: Axes, prediction: "Prediction") -> None:
    scores, top = prediction.slice_scores, prediction.top_slices
    axes.stairs(scores, np.arange(len(scores) + 1) - 0.5, fill=True, color=MUTED, alpha=0.5)
    axes.plot(top, scores[top], "o", color=POSITIVE, clip_on=False)
    noun = "Slice" if len(prediction.sources) > 1 else "Instance"
    axes.set(xlabel=noun, ylabel="Score", ylim=(0, 1))
    axes.locator_params("x", integer=True)
