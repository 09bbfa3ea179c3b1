"""What `evaluate` writes: tables and figures for a manuscript, and the report."""

from pathlib import Path

from bagwise.reports.evaluation import page, tables
from bagwise.reports.evaluation.result import Evaluation

FILES = (*tables.FILES, *page.FILES)


def write_evaluation(folder: Path, evaluation: Evaluation) -> None:
    tables.write_evaluation_tables(folder, evaluation)
    page.write_evaluation_page(folder, evaluation)
