from pathlib import Path
from typing import Annotated

from typer import Option

from bagwise.cli import options
from bagwise.cli.output import finish, progress, say
from bagwise.workflows.options import Columns, Reading


def train(
    data: options.Data,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The model file.")],
    labels: options.Labels = None,
    train_slice_labels: Annotated[
        Path | None,
        Option(
            metavar="SHEET", help="Also learn from these labels of slices, for any of the scans."
        ),
    ] = None,
    splits: options.Splits = None,
    model: Annotated[
        str | None,
        Option(metavar="NAME", help="One of `bagwise models`, or MODULE:CLASS. Default: auto."),
    ] = None,
    task: options.TaskName = None,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="A setting of the model or task. Repeatable."),
    ] = None,
    config: options.Config = None,
    seed: options.Seed = None,
    init: Annotated[
        str | None, Option(metavar="MODEL", help="Fine-tune this model file, or `starter`.")
    ] = None,
    target_sensitivity: Annotated[
        float | None,
        Option(metavar="SHARE", help="Set the threshold to find this share of positives, as 0.95."),
    ] = None,
    *,
    reading: Reading,
    columns: Columns,
) -> None:
    """Train a model from one label per scan. If interrupted, the same command goes on."""
    from bagwise.training.processes import is_first_process
    from bagwise.utils.text import counted
    from bagwise.workflows.inputs.config import training_settings
    from bagwise.workflows.train import train as workflow

    flags = {
        "model": model,
        "task": task,
        "seed": seed,
        "init": init,
        "target_sensitivity": target_sensitivity,
    }
    settings = training_settings(config, assignments or [], flags)
    with progress(shown=is_first_process(), resumes=True):
        done = workflow(
            data,
            output,
            labels=labels,
            train_slice_labels=train_slice_labels,
            splits=splits,
            model=settings.pop("model", "auto"),
            task=settings.pop("task", None),
            settings=settings,
            reading=reading,
            columns=columns,
        )
    if not is_first_process():
        return
    noun = done.data.nouns.scan
    say(f"Trained {done.model.name} on {counted(len(done.data), noun)}.")
    say(f"Labels: {', '.join(done.label_names)}.")
    if done.held_out:
        auc = done.held_out.metrics["auc"]
        say(f"AUC on the {counted(done.held_out.count, noun)} held out for validation: {auc}.")
    if done.model.threshold_ != 0.5 and done.model.label_encoder_.has_threshold:
        say(f"Threshold: {done.model.threshold_:.3g}.")
    for note in done.notes:
        say(f"Note: {note}")
    say(f"Model:  {output}\nReport: {done.report}")
    finish(done.data.refused)
