"""Tables of metrics for a manuscript, as Markdown and LaTeX. Users' text stays text in both."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from bagwise.stats.estimate import Estimate
from bagwise.stats.metrics import CERTAIN_SHARE, OF_DECIDED_SCANS, SPECIFICITY
from bagwise.utils.files import write_atomically

_TITLES = {
    "auc": "AUC",
    "recall": "Sensitivity",
    "specificity": "Specificity",
    "precision": "Positive predictive value (PPV)",
    "npv": "Negative predictive value (NPV)",
    "ppv_at_prevalence": "PPV at {prevalence} prevalence",
    "npv_at_prevalence": "NPV at {prevalence} prevalence",
    "accuracy": "Accuracy",
    "indeterminate_rate": "Indeterminate rate",
    "decided_accuracy": "Accuracy on decided scans",
    "decided_recall": "Sensitivity on decided scans",
    "decided_specificity": "Specificity on decided scans",
    "sensitivity_at_specificity": "Sensitivity at {specificity} specificity",
    "f1": "F1",
    "kappa": "Cohen's kappa",
    "average_precision": "Average precision",
    "brier": "Brier score",
    "certain_error": f"Error rate in the most certain {CERTAIN_SHARE:.0%} of scans",
    "certain_error_ratio": f"Error rate ratio, most certain {CERTAIN_SHARE:.0%} to all scans",
    "slice_auc": "Slice AUC",
    "top_slice_hit": "Top-slice hit rate",
}
_SHORT_TITLES = {
    "precision": "PPV",
    "npv": "NPV",
    "indeterminate_rate": "Indeterminate",
    "decided_recall": "Sensitivity, decided",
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


def metric_title(
    name: str,
    *,
    specificity: float = SPECIFICITY,
    prevalence: float | None = None,
    short: bool = False,
) -> str:
    titles = _TITLES | _SHORT_TITLES if short else _TITLES
    title = titles.get(name, name.replace("_", " ").capitalize())
    return title.format(
        specificity=f"{100 * specificity:g}%", prevalence=f"{100 * (prevalence or 0):g}%"
    )


def titled_metrics(
    metrics: Mapping[str, Estimate],
    *,
    specificity: float = SPECIFICITY,
    prevalence: float | None = None,
) -> dict[str, Estimate]:
    """The rows of a table. Where every scan was decided, those rows would only repeat others."""
    repeated = () if metrics["indeterminate_rate"].value else OF_DECIDED_SCANS
    return {
        metric_title(name, specificity=specificity, prevalence=prevalence): metrics[name]
        for name in _TITLES
        if name in metrics and name not in repeated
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
