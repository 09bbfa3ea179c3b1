"""The status line, with its warnings of drift, and the report that repeats them."""

import logging
import time
from collections import Counter
from collections.abc import Collection, Iterator

from bagwise.data.inputs import MISSING_SLICES
from bagwise.errors import BagwiseError
from bagwise.reports.results import ScanResult
from bagwise.stats.drift import find_drift
from bagwise.utils.text import counted
from bagwise.workflows.listening.outbox import Outbox
from bagwise.workflows.listening.spool import Spool
from bagwise.workflows.results.growing import GrowingResults

MOST_UNFAMILIAR = 0.2

_SECONDS_BETWEEN_LINES = 60
# The report takes time in proportion to the results, so it gets this share of the time at most.
_SHARE_OF_TIME = 0.1

_log = logging.getLogger(__name__)


def drift_warnings(results: Collection[ScanResult]) -> Iterator[tuple[str, str]]:
    """Each kind of scan whose share has drifted, with a sentence about it."""
    scored = [result for result in results if result.status != "refused"]
    # Missing slices are a fault of the transfer, and say nothing about what is being scanned.
    whole = [result for result in scored if not result.warning.startswith(MISSING_SLICES)]
    drifts = {
        "positive": find_drift([result.verdict == "positive" for result in scored]),
        "unfamiliar": find_drift([bool(r.warning) for r in whole], at_most=MOST_UNFAMILIAR),
    }
    for kind, drift in drifts.items():
        if drift:
            against = (
                f"against {drift.expected:.0%} of the first {drift.baseline}"
                if drift.baseline
                else f"where at most {drift.expected:.0%} are expected"
            )
            share = f"{drift.events} of the last {drift.cases} scans"
            yield kind, f"Drift: {share} were {kind}, {against}."


class Status:
    def __init__(self, results: GrowingResults, spool: Spool, outbox: Outbox) -> None:
        self._results, self._spool, self._outbox = results, spool, outbox
        self._tally, self._drifts = "", dict[str, str]()
        self._is_outdated, self._refreshed_at, self._cost = True, 0.0, 0.0
        self._last_line, self._line_at, self._last_failure = "", -float("inf"), ""

    def outdate(self) -> None:
        self._is_outdated = True

    def update(self, spare_seconds: float) -> None:
        """Log a line if it has changed, at once for drift and else once a minute at most.

        Args:
            spare_seconds: The time until the next study's turn, which the report should not delay.
        """
        now, drifted = time.monotonic(), set(self._drifts)
        rest = now - self._refreshed_at
        has_time = spare_seconds > self._cost or rest > _SECONDS_BETWEEN_LINES
        if self._is_outdated and has_time and rest * _SHARE_OF_TIME > self._cost:
            self._refresh()
        if set(self._drifts) != drifted or now - self._line_at >= _SECONDS_BETWEEN_LINES:
            self._log_line()

    def finish(self) -> None:
        if self._is_outdated:
            self._refresh()
        self._log_line()

    def _refresh(self) -> None:
        started, scans = time.monotonic(), list(self._results.scans.values())
        counts = Counter(scan.result for scan in scans).most_common()
        shares = ", ".join(f"{count:,} {result}" for result, count in counts)
        self._tally = counted(len(scans), "result") + (f" ({shares})" if scans else "")
        self._drifts, failure = dict(drift_warnings(scans)), ""
        try:
            self._results.write_report(list(self._drifts.values()))
        except BagwiseError as error:
            if (failure := str(error)) != self._last_failure:
                _log.warning("The report is not up to date. %s", error)
        self._is_outdated, self._last_failure = False, failure
        self._refreshed_at = time.monotonic()
        self._cost = self._refreshed_at - started

    def _log_line(self) -> None:
        parts = [
            self._tally,
            f"{counted(self._spool.waiting, 'study', 'studies')} to score",
            f"{counted(self._outbox.waiting, 'object')} to send",
            f"spool {self._spool.bytes / 1e9:.1f} of {self._spool.max_bytes / 1e9:g} GB",
        ]
        line = " ".join([f"Status: {', '.join(parts)}.", *self._drifts.values()])
        if line != self._last_line:
            _log.log(logging.WARNING if self._drifts else logging.INFO, line)
            self._last_line, self._line_at = line, time.monotonic()
