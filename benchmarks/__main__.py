"""Times every feature through Python and through the command line.

python -m benchmarks [small|large] [AREA ...]
"""

import importlib
import os
import pkgutil
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import cases

SIZES = ("small", "large")


def cpu_seconds():
    """Of this process, and of the processes that it started and that have ended."""
    return sum(os.times()[:4])


def main():
    areas = [module.name for module in pkgutil.iter_modules(cases.__path__)]
    if unknown := set(sys.argv[1:]) - {*SIZES, *areas}:
        sys.exit(f"Unknown: {', '.join(unknown)}. Choose from {', '.join([*SIZES, *areas])}.")
    sizes, areas = ([n for n in names if n in sys.argv] or names for names in (SIZES, areas))
    print("| size | work | through | seconds | CPU seconds | rate |\n|---|---|---|---|---|---|")
    for size in sizes:
        for area in areas:
            with tempfile.TemporaryDirectory() as folder:
                os.environ["BAGWISE_CACHE"] = f"{folder}/cache"
                module = importlib.import_module(f"benchmarks.cases.{area}")
                for case in module.cases(size, Path(folder)):
                    started, cpu_before = time.perf_counter(), cpu_seconds()
                    case.run()
                    seconds, cpu = time.perf_counter() - started, cpu_seconds() - cpu_before
                    rate = f"{case.count / seconds:,.1f} {case.unit}s/s" if case.count > 1 else ""
                    row = [size, case.work, case.interface, f"{seconds:.2f}", f"{cpu:.2f}", rate]
                    print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
