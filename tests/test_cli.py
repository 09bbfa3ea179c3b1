import pytest

from bagwise.cli import app


@pytest.mark.parametrize("command", [entry.callback.__name__ for entry in app.registered_commands])
def test_each_command_is_listed_and_explains_its_usage(cli, command):
    assert command in cli("--help")[1]
    status, printed, _ = cli(command, "--help")
    assert (status, f"bagwise {command}" in printed) == (0, True)
    assert "<bool>" not in printed + cli("--help")[1]
    status, _, error = cli(command, "--no-such-option")
    assert (status, "No such option" in error) == (2, True)
