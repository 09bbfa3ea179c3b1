"""Tables of metrics for a manuscript, as Markdown and LaTeX. Users' text stays text in both."""

import re
from collections.abc import Sequence
from pathlib import Path

from bagwise.stats.metrics import CERTAIN_SHARE, SPECIFICITY
from bagwise.utils.files import write_atomically

_TITLES = {
    "auc": "AUC",
    "f1": "F1",
    "recall": "Recall (sensitivity)",
    "kappa": "Cohen's kappa",
    "brier": "Brier score",
    "certain_error": f"Error rate of the most certain {CERTAIN_SHARE:.0%}",
    "certain_error_ratio": "That rate over the rate of all",
    "slice_auc": "Slice AUC",
    "top_slice_hit": "Top slice is positive",
}
_SHORT_TITLES = {
    "recall": "Recall",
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
