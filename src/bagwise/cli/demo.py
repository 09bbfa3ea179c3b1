from pathlib import Path

from bagwise.cli import options
from bagwise.cli.output import progress, say, say_table


def demo(output: options.OutputFolder = Path("bagwise-demo")) -> None:
    """Draw synthetic head CT studies, train on some, and predict the rest."""
    from bagwise.reports.tables import metric_title
    from bagwise.workflows import demo as workflow

    settings = " ".join(f"--set {name}={value}" for name, value in workflow.SETTINGS.items())
    say("All data in this demo are synthetic. Its scores say nothing about real scans.")
    say(f"Training on {workflow.TRAINING_STUDIES} studies: --model {workflow.MODEL} {settings}")
    with progress(quiet_seconds=0):
        done = workflow.demo(output)
    shown = map(metric_title, ("auc", "slice_auc", "top_slice_hit", "accuracy", "brier"))
    rows = [[title, str(done.evaluation.titled_metrics[title])] for title in shown]
    say(f"\nOn {workflow.TEST_STUDIES} unseen studies:")
    say_table([["Metric", "Value (95% interval)"], *rows])
    say(f"\nModel:  {done.model}\nScores: {output / 'evaluation' / 'report.html'}")
    say(f"Report: {done.report}")
