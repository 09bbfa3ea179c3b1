"""The flow of scans from the export to the analysis, as STARD asks for it."""

from matplotlib.figure import Figure

from bagwise.reports.evaluation.result import Evaluation
from bagwise.reports.figures import MUTED, Chart, as_svg, styled
from bagwise.utils.text import counted

_BOX = {"boxstyle": "round,pad=0.6", "facecolor": "white", "edgecolor": MUTED, "linewidth": 0.9}
_EXCLUDED = {
    "removed_from_table": "removed from the table",
    "refused": "refused as unusable",
    "unlabelled": "without a label",
}


@styled
def flow_chart(it: Evaluation) -> Chart:
    """With more than two classes it ends at the analysis, and the confusion matrix goes on."""
    flow, bottom = it.flow, 1.25 if it.has_several_classes else 0
    axes = Figure(figsize=(5.6, 3.5 - bottom)).add_axes((0, 0, 1, 1))
    axes.set(xlim=(0, 5.6), ylim=(bottom, 3.5))
    axes.set_axis_off()

    def box(x: float, y: float, *lines: str, ha: str = "center", size: float = 9.5) -> None:
        text = it.nouns.worded("\n".join(filter(None, lines)))
        axes.text(x, y, text, bbox=_BOX, linespacing=1.35, ha=ha, va="center", size=size)

    def line(x: list[float], y: list[float]) -> None:
        axes.plot(x, y, color=MUTED, linewidth=0.9)

    line([2.8, 2.8], [3.2, 1.6 if it.has_several_classes else 1.1])
    box(2.8, 3.2, f"{counted(flow['scans'], 'scan')} in the results")
    if reasons := [f"{flow[key]:,} {why}" for key, why in _EXCLUDED.items() if flow[key]]:
        line([2.8, 3.4], [2.45, 2.45])
        box(3.4, 2.45, f"{flow['scans'] - flow['analysed']:,} excluded:", *reasons, ha="left")
    if rows := flow["sheet_rows_without_scan"]:
        line([2.2, 2.8], [2.45, 2.45])
        box(2.2, 2.45, f"{counted(rows, 'row')} of the sheet", "matched no scan", ha="right")
    of_patients = f"of {counted(it.patients, 'patient')}" if it.patients else ""
    box(2.8, 1.65, f"{counted(flow['analysed'], 'scan')} analysed", of_patients)
    if not it.has_several_classes:
        line([0.95, 0.95, 4.65, 4.65], [0.5, 1.1, 1.1, 0.5])
        line([2.8, 2.8], [1.1, 0.5])
        results = ("predicted negative", "predicted positive", "indeterminate")
        for x, result, (negative, positive) in zip(
            (0.95, 2.8, 4.65), results, it.confusion.T, strict=True
        ):
            labels = f"{positive:,} labelled positive", f"{negative:,} labelled negative"
            box(x, 0.5, f"{negative + positive:,} {result}:", *labels, size=8.5)
    return as_svg(axes.figure)
