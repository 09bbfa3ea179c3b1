import os
from pathlib import Path

import pytest
from hypothesis import settings

pytest_plugins = ["tests.support.browser"]

settings.register_profile(
    "bagwise", derandomize=True, deadline=None, max_examples=25, database=None
)
settings.load_profile("bagwise")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BAGWISE_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("BAGWISE_KEY", "the key of the tests")
        yield


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("BAGWISE_DATA")
    if not folder:
        pytest.skip("BAGWISE_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run the command line in this process, and give its exit status, stdout and stderr."""
    from bagwise.cli import main

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["bagwise", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return (stopped.value.code or 0, *capsys.readouterr())

    return run
