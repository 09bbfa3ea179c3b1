"""Running one command again and again, in forks of a process that has the imports behind it."""

import multiprocessing
import os
import subprocess
import sys
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path

from bagwise.cli import main
from tests.support.training import watched_epochs


@contextmanager
def killable(*arguments):
    """Yield a function that runs the command, kills it after so many seconds, and gives its status.

    Each run adds a line to the file `log` for each epoch that it begins.
    """
    alone = {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    with subprocess.Popen(
        [sys.executable, "-m", __name__, *arguments],
        env=os.environ | alone | {"PYTHONPATH": str(Path(__file__).parents[2])},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as server:

        def run(seconds):
            print(seconds, file=server.stdin, flush=True)
            return int(server.stdout.readline())

        yield run


def _log(begun):
    with Path("log").open("a") as file:
        file.write("{}:{}\n".format(*begun[-1]))


def _command():
    with watched_epochs(_log), redirect_stdout(sys.stderr):
        main()


if __name__ == "__main__":
    with suppress(SystemExit):
        _command()
    for line in sys.stdin:
        Path("log").write_text("")
        process = multiprocessing.get_context("fork").Process(target=_command)
        process.start()
        process.join(float(line))
        process.kill()
        process.join()
        print(process.exitcode, flush=True)
