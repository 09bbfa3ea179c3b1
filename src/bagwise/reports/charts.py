"""Charts of how well scans were classified, as SVG."""

from collections.abc import Mapping

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from bagwise.reports.figures import (
    MUTED,
    NEGATIVE,
    PALETTE,
    POSITIVE,
    Chart,
    as_svg,
    new_axes,
    styled,
)
from bagwise.stats.assessment import Assessment
from bagwise.stats.curves import Curve

_UNIT = (-0.015, 1.015)
_LONGEST_NAME = 44
_NARROWEST_AXIS = 0.05


@styled
def roc_chart(assessments: Mapping[str, Assessment]) -> Chart:
    """A dot on each curve marks the decision that was used."""
    axes = _unit_axes("1 − specificity", "Sensitivity")
    _guide(axes, [0, 1], [0, 1])
    lines = {}
    for name, assessment in assessments.items():
        if assessment.roc is not None:
            (lines[name],) = axes.plot(*assessment.roc)
            point = 1 - assessment.metrics["specificity"].value, assessment.metrics["recall"].value
            colour = lines[name].get_color()
            axes.plot(*point, "o", color=colour, mec="white", ms=8, clip_on=False, zorder=3)
    return _finished(axes, lines)


@styled
def precision_recall_chart(assessments: Mapping[str, Assessment]) -> Chart:
    axes = _unit_axes("Sensitivity (recall)", "PPV (precision)")
    shares = {float(assessment.y_true.mean()) for assessment in assessments.values()}
    if len(shares) == 1:
        _guide(axes, [0, 1], [*shares, *shares])
    lines = {
        name: axes.step(*curve, where="pre")[0]
        for name, assessment in assessments.items()
        if (curve := assessment.precision_recall) is not None
    }
    return _finished(axes, lines)


@styled
def calibration_chart(assessments: Mapping[str, Assessment]) -> Chart:
    """A single line has its bins' intervals too."""
    axes = _unit_axes("Predicted probability", "Share that is positive")
    _guide(axes, [0, 1], [0, 1])
    lines = {}
    for name, assessment in assessments.items():
        if (bins := assessment.reliability) is None:
            continue
        (lines[name],) = axes.plot(bins.predicted, bins.observed, "o-", ms=4, clip_on=False)
        if len(assessments) == 1:
            axes.vlines(bins.predicted, bins.low, bins.high, color=NEGATIVE, alpha=0.35)
    return _finished(axes, lines)


@styled
def decision_chart(assessments: Mapping[str, Assessment]) -> Chart:
    """Beside the net benefit of acting on every scan, and on none."""
    axes = new_axes("Threshold probability", "Net benefit")
    curves = {name: c for name, one in assessments.items() if (c := one.decision_curve)}
    lines = {name: axes.plot(c.threshold, c.net_benefit)[0] for name, c in curves.items()}
    thresholds, _, of_all = next(iter(curves.values()))
    (lines["Act on all"],) = axes.plot(thresholds, of_all, "--", color=MUTED, linewidth=1)
    (lines["Act on none"],) = axes.plot([0, 1], [0, 0], color=MUTED, linewidth=1)
    highest = max(0.01, *(c.net_benefit.max() for c in curves.values()), of_all.max())
    axes.set(xlim=_UNIT, ylim=(-0.2 * highest, 1.1 * highest))
    return _finished(axes, lines)


@styled
def error_chart(curve: Curve, noun: str = "Scans") -> Chart:
    """From a tenth of the scans on: the rate among fewer is mostly noise."""
    axes = new_axes(f"{noun} kept, the most certain first", "Errors among them")
    kept, errors = (values[curve.x >= 0.1] for values in curve)
    axes.plot(kept, errors, clip_on=False)
    _guide(axes, [0, 1], [errors[-1], errors[-1]])
    axes.set(xlim=_UNIT, ylim=(0, min(1, max(0.05, 1.15 * errors.max()))))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.locator_params("y", steps=[1, 2, 5, 10], nbins=6)
    return as_svg(axes.figure)


@styled
def slice_histogram(
    values: np.ndarray, positive: np.ndarray, label: str, noun: str = "slices"
) -> Chart:
    """The values of negative and of positive slices, each as shares of its own kind."""
    axes = new_axes(label, f"Share of {noun}")
    highest = np.quantile(values, 0.995)
    edges = np.histogram_bin_edges(np.minimum(values, highest), 25)
    shapes = {}
    kinds = [(f"Negative {noun}", ~positive, NEGATIVE), (f"Positive {noun}", positive, POSITIVE)]
    for name, chosen, colour in kinds:
        shares = np.histogram(np.minimum(values[chosen], highest), edges)[0] / max(1, chosen.sum())
        axes.stairs(shares, edges, fill=True, color=colour, alpha=0.18)
        shapes[name] = axes.stairs(shares, edges, color=colour, linewidth=1.5)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.locator_params(steps=[1, 2, 5, 10], nbins=6)
    return _finished(axes, shapes)


@styled
def embedding_chart(places: Mapping[str, np.ndarray]) -> Chart:
    """Each class's `(scans, 2)` places on a map whose axes mean nothing."""
    axes = new_axes("", "")
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(True)
    dots = {
        name: axes.plot(*points.T, "o", ms=5, alpha=0.75, mec="white", mew=0.4)[0]
        for name, points in places.items()
    }
    return _finished(axes, dots)


@styled
def runs_chart(runs: Mapping[str, np.ndarray], means: Mapping[str, float], label: str) -> Chart:
    """A row a model, with a dot for each run and a bar at their mean."""
    axes = new_axes(label, "", size=(9, 0.75 + 0.3 * len(runs)))
    for row, (name, values) in enumerate(runs.items()):
        offsets = np.linspace(-0.2, 0.2, len(values) + 2)[1:-1]
        axes.plot(values, row + offsets, "o", color=PALETTE[0], alpha=0.45, ms=5, mew=0)
        axes.vlines(means[name], row - 0.34, row + 0.34, color=POSITIVE, linewidth=2)
    axes.set_yticks(range(len(runs)), [_short(name, 2 * _LONGEST_NAME) for name in runs])
    axes.set_ylim(len(runs) - 0.5, -0.5)
    low, high = axes.get_xlim()
    # A near tie must not fill the width.
    margin = max(0, _NARROWEST_AXIS - (high - low)) / 2
    axes.set_xlim(low - margin, high + margin)
    return as_svg(axes.figure)


def _unit_axes(x_label: str, y_label: str) -> Axes:
    axes = new_axes(x_label, y_label)
    axes.set(xlim=_UNIT, ylim=_UNIT)
    return axes


def _guide(axes: Axes, x: list[float], y: list[float]) -> None:
    axes.plot(x, y, color=MUTED, linestyle=(0, (3, 3)), linewidth=0.9)


def _finished(axes: Axes, named: Mapping[str, Artist]) -> Chart:
    """With a legend below the axes, where it hides nothing, and the figure taller to hold it."""
    figure = axes.figure
    assert isinstance(figure, Figure)
    if len(named) > 1:
        names = [_short(name, _LONGEST_NAME) for name in named]
        columns = 2 if max(map(len, names)) <= _LONGEST_NAME // 2 else 1
        figure.legend(list(named.values()), names, loc="outside lower center", ncols=columns)
        rows = -(-len(names) // columns)
        figure.set_figheight(figure.get_figheight() + 0.18 * (rows - 1))
    return as_svg(figure)


def _short(name: str, longest: int) -> str:
    """Cut in the middle: the names in a grid differ at their ends."""
    half = (longest - 1) // 2
    return name if len(name) <= longest else f"{name[:half]}…{name[-half:]}"
