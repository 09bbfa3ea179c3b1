"""Whether the share of some event in a stream of cases has changed."""

from collections.abc import Sequence
from typing import NamedTuple

from scipy.stats import binomtest, fisher_exact

RECENT, BASELINE, FEWEST = 50, 500, 10
# The test is repeated with every case, so the usual 0.05 would warn most of the time.
SIGNIFICANCE = 0.001


class Drift(NamedTuple):
    """Counts among the latest cases, and the share that they differ from.

    Attributes:
        baseline: The number of first cases that gave `expected`; 0 if it was given as a limit.
    """

    events: int
    cases: int
    expected: float
    baseline: int


def find_drift(events: Sequence[bool], *, at_most: float | None = None) -> Drift | None:
    """Compare the latest 50 cases with the first 500, by Fisher's two-sided exact test.

    The two never overlap: with fewer than 100 cases they are the two halves.

    Args:
        at_most: A share that is too high even if the stream began so, by a binomial test.
    """
    size = min(RECENT, len(events) // 2)
    if size >= FEWEST:
        recent, first = events[-size:], events[: min(BASELINE, len(events) - size)]
        table = [[sum(part), len(part) - sum(part)] for part in (recent, first)]
        if fisher_exact(table).pvalue < SIGNIFICANCE:
            return Drift(sum(recent), size, sum(first) / len(first), len(first))
    recent = events[-RECENT:]
    if at_most is None or len(recent) < FEWEST:
        return None
    test = binomtest(sum(recent), len(recent), at_most, alternative="greater")
    return Drift(sum(recent), len(recent), at_most, 0) if test.pvalue < SIGNIFICANCE else None
