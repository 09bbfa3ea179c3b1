"""One timed piece of work, for `python -m benchmarks`."""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Case:
    """`run` is timed once. Inputs are made before the case is yielded, and cases run in order."""

    work: str
    interface: Literal["python", "command line"]
    run: Callable[[], object]
    count: int = 1
    unit: str = "run"


def command(*arguments: object) -> Callable[[], object]:
    """Run `bagwise ARGUMENTS` in a new process."""

    def run() -> None:
        line = [sys.executable, "-m", "bagwise", *map(str, arguments)]
        done = subprocess.run(line, capture_output=True, text=True, check=False)
        if done.returncode not in (0, 3):
            raise RuntimeError(done.stderr)

    return run
