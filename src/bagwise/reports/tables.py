"""Tables of metrics for a manuscript, as Markdown and LaTeX. Users' text stays text in both."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from bagwise.stats.estimate import Estimate
from bagwise.stats.metrics import CERTAIN_SHARE, OF_DECIDED_SCANS, SPECIFICITY
from bagwise.utils.files import write_atomically

_TITLES = {
    "auc": "AUC",
    "f1": "F1",
    "recall": "Recall (sensitivity)",
    "precision": "Precision (PPV)",
    "npv": "Negative predictive value (NPV)",
    "decided_accuracy": "Accuracy on decided scans",
    "decided_recall": "Recall (sensitivity) on decided scans",
    "decided_specificity": "Specificity on decided scans",
    "kappa": "Cohen's kappa",
    "brier": "Brier score",
    "certain_error": f"Error rate of the most certain {CERTAIN_SHARE:.0%}",
    "certain_error_ratio": f"Relative error rate of the most certain {CERTAIN_SHARE:.0%}",
    "slice_auc": "Slice AUC",
    "top_slice_hit": "Top slice is positive",
}
_SHORT_TITLES = {
    "recall": "Recall",
    "precision": "Precision",
    "npv": "NPV",
    "indeterminate_rate": "Indeterminate",
    "decided_recall": "Recall, decided",
    "decided_specificity": "Specificity, decided",
    "kappa": "Kappa",
    "brier": "Brier",
    "top_slice_hit": "Top slice",
}
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "–": "--",
        # After a line's end, these two would be read as its options.
        "[": "{[}",
        "*": "{*}",
    }
)

Rows = Sequence[Sequence[str]]


def metric_title(name: str, *, specificity: float = SPECIFICITY, short: bool = False) -> str:
    if name == "sensitivity_at_specificity":
        return f"Sensitivity at {100 * specificity:g}% specificity"
    titles = _TITLES | _SHORT_TITLES if short else _TITLES
    return titles.get(name, name.replace("_", " ").capitalize())


def titled_metrics(
    metrics: Mapping[str, Estimate], *, specificity: float = SPECIFICITY
) -> dict[str, Estimate]:
    """The rows of a table. Where every scan was decided, those rows would only repeat others."""
    repeated = () if metrics["indeterminate_rate"].value else OF_DECIDED_SCANS
    return {
        metric_title(name, specificity=specificity): estimate
        for name, estimate in metrics.items()
        if name not in repeated
    }


def write_tables(stem: Path, header: Sequence[str], rows: Rows, *, text_columns: int = 1) -> None:
    """Write `stem.md` and `stem.tex`. Columns after the first `text_columns` align right."""
    write_atomically(stem.with_suffix(".md"), markdown(header, rows, text_columns))
    write_atomically(stem.with_suffix(".tex"), latex(header, rows, text_columns))


def markdown(header: Sequence[str], rows: Rows, text_columns: int = 1) -> str:
    def escaped(cell: str) -> str:
        return re.sub(r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _one_line(cell))

    rule = ["---"] * text_columns + ["---:"] * (len(header) - text_columns)
    lines = [list(map(escaped, header)), rule, *(list(map(escaped, row)) for row in rows)]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def latex(header: Sequence[str], rows: Rows, text_columns: int = 1) -> str:
    def line(cells: Sequence[str]) -> str:
        return " & ".join(_one_line(cell).translate(_LATEX) for cell in cells) + r" \\"

    alignment = "l" * text_columns + "r" * (len(header) - text_columns)
    lines = [r"% Needs \usepackage{booktabs}", rf"\begin{{tabular}}{{{alignment}}}", r"\toprule"]
    lines += [line(header), r"\midrule", *map(line, rows), r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines) + "\n"


def _one_line(cell: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in cell).split())
