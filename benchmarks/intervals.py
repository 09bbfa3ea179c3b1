"""How often the 95% intervals hold the true value, and the bootstrap's speed beside SciPy's."""

import time

import numpy as np
from scipy import stats
from scipy.special import expit
from sklearn import metrics

from bagwise.reports.tables import markdown, metric_title
from bagwise.stats.bootstrap import RESAMPLES
from bagwise.stats.metrics import OF_DECIDED_SCANS, scan_metrics

COHORTS = 1000
DESIGNS = {"80 scans": (80, 1), "300 scans": (300, 1), "100 patients, 3 scans each": (100, 3)}


def simulate(
    random: np.random.Generator, patients: int, each: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """40% positives and an AUC of 0.86. A patient's scans share their label and most noise."""
    owners = np.arange(patients).repeat(each)
    truth = (random.random(patients) < 0.4)[owners]
    noise = 0.8 * random.normal(size=patients)[owners] + 0.6 * random.normal(size=len(owners))
    return truth, expit(1.5 * (noise + 1.5 * truth) - 1.5), owners


def coverage() -> str:
    random = np.random.default_rng(0)
    true = scan_metrics(*simulate(random, 2_000_000, 1)[:2], resamples=0)
    # Every simulated scan is decided.
    true = {
        name: true[name] for name in true if name not in (*OF_DECIDED_SCANS, "indeterminate_rate")
    }
    covered = {name: np.zeros(len(DESIGNS)) for name in true}
    for column, design in enumerate(DESIGNS.values()):
        for _ in range(COHORTS):
            truth, probability, owners = simulate(random, *design)
            sample = scan_metrics(truth, probability, groups=owners)
            for name, count in covered.items():
                count[column] += sample[name].low <= true[name].value <= sample[name].high
    rows = [[metric_title(name), *(f"{n / COHORTS:.1%}" for n in covered[name])] for name in true]
    return markdown(["Metric", *DESIGNS], rows)


def speed() -> str:
    def two_by_scikit_learn(truth: np.ndarray, probability: np.ndarray) -> list[float]:
        return [
            metrics.average_precision_score(truth, probability),
            metrics.f1_score(truth, probability >= 0.5),
        ]

    rows = []
    for count in (500, 20_000):
        cohort = simulate(np.random.default_rng(0), count, 1)[:2]
        start = time.process_time()
        scan_metrics(*cohort)
        middle = time.process_time()
        stats.bootstrap(
            cohort,
            two_by_scikit_learn,
            paired=True,
            n_resamples=RESAMPLES,
            method="percentile",
            batch=100,
        )
        ours, theirs = middle - start, time.process_time() - middle
        rows.append([f"{count:,}", f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.0f}x"])
    header = ["Scans", "bagwise, 15 metrics (CPU s)", "SciPy with scikit-learn, 2 metrics", "Ratio"]
    return markdown(header, rows)


if __name__ == "__main__":
    print(coverage(), speed(), sep="\n")
