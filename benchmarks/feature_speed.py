"""VGPMIL and mi-SVM against plain loops, and on a million instances.

python -m benchmarks.feature_speed [loops] [million]
"""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
from sklearn.metrics import roc_auc_score

from bagwise import make_model
from benchmarks.feature_sets import planted_bags, print_header, print_row, public_bags
from benchmarks.plain_loops import plain_mi_svm, plain_vgpmil, standardised


def seconds(work, repeats: int) -> float:
    """The shortest of several runs."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


def solve_as_general_qp(gram: np.ndarray, y: np.ndarray, cost: float) -> np.ndarray:
    """The SVM's dual on PIQP, a dense interior-point solver."""
    import piqp

    solver, ones = piqp.DenseSolver(), np.ones(len(y))
    hessian = np.asfortranarray(gram * np.outer(y, y))
    solver.setup(hessian, -ones, y[None], np.zeros(1), x_l=0 * ones, x_u=cost * ones)
    solver.solve()
    return gram @ (solver.result.x * y) + solver.result.y[0]


def against_loops() -> None:
    print_header("fit", "bagwise, s", "plain loop, s", "ratio")

    def row(title: str, ours: float, plain: float) -> None:
        print_row(title, f"{ours:.2f}", f"{plain:.2f}", f"{plain / ours:.1f}")

    bags, labels = public_bags("slice_features/cq500_0.csv")
    model = make_model("vgpmil", inducing_points=200, length_scale=2)
    model.set_params(intercept=False, balance_bags=False)
    ours = seconds(partial(model.fit, bags, labels), 3)
    loop = partial(plain_vgpmil, standardised(bags), labels, model.basis_.centres, length_scale=2)
    row("VGPMIL on CQ500, M = 200, 20 sweeps", ours, seconds(loop, 2))

    bags, labels = public_bags("benchmarks/elephant.csv")
    gamma, solve = 1 / bags[0].shape[1], partial(solve_as_general_qp, cost=10)
    plain = seconds(partial(plain_mi_svm, standardised(bags), labels, solve, gamma=gamma), 1)
    for title, calibrate in (("the loop alone", False), ("with calibration", True)):
        model = make_model("mi-svm", C=10, gamma=gamma, calibrate=calibrate)
        row(f"mi-SVM on Elephant, {title}", seconds(partial(model.fit, bags, labels), 3), plain)


def fit_a_million(name: str, settings: dict[str, str]) -> tuple[str, ...]:
    bags, labels = planted_bags(20_500, sizes=(50, 50), features=32)
    model = make_model(name, **settings)
    taken = seconds(partial(model.fit, bags[500:], labels[500:]), 1)
    auc = roc_auc_score(labels[:500], model.predict_proba(bags[:500])[:, 1])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    gigabytes = peak / (1e9 if sys.platform == "darwin" else 1e6)
    return f"{taken:.0f}", f"{time.process_time():.0f}", f"{gigabytes:.1f}", f"{auc:.3f}"


def on_a_million() -> None:
    print_header("1,000,000 x 32", "fit, s", "process CPU, s", "peak memory, GB", "AUC on new bags")
    for name, settings in (("vgpmil", {}), ("mi-svm", {"kernel": "linear"})):
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            figures = fresh.submit(fit_a_million, name, settings).result()
        print_row(" ".join([name, *settings.values()]), *figures)


if __name__ == "__main__":
    for part in sys.argv[1:] or ("loops", "million"):
        {"loops": against_loops, "million": on_a_million}[part]()
        print()
