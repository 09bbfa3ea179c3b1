import re

import pytest

from bagwise.cli import app
from bagwise.cli.output import StepLog


@pytest.mark.parametrize("command", [entry.callback.__name__ for entry in app.registered_commands])
def test_each_command_is_listed_and_explains_its_usage(cli, command):
    assert command in cli("--help")[1]
    status, printed, _ = cli(command, "--help")
    assert (status, f"bagwise {command}" in printed) == (0, True)
    assert not re.findall(r"<(?:bool|str|path|float|list)", printed + cli("--help")[1])
    status, _, error = cli(command, "--no-such-option")
    assert (status, "No such option" in error) == (2, True)


def test_a_log_gets_one_line_per_step_and_a_reminder_only_after_progress(capsys):
    log = StepLog()
    for second, bars in [
        (0, [("Reading scans", 0, 48)]),
        (5, [("Reading scans", 30, 48)]),
        (6, []),
        (10, [("Epochs", 0, 5)]),
        (15, [("Epochs", 0, 5), ("Steps", 3, 9)]),
        (80, [("Epochs", 0, 5)]),
        (85, [("Epochs", 2, 5), ("Steps", 1, None)]),
        (90, [("Epochs", 3, 5)]),
        (95, [("Predicting", 0, 40)]),
    ]:
        log.update(bars, second)
    assert capsys.readouterr().err.splitlines() == [
        "Reading scans...",
        "Epochs...",
        "Epochs 2/5; Steps 1/?",
        "Predicting...",
    ]
