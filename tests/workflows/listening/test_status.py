import numpy as np
import pytest

from bagwise.data.inputs import MISSING_SLICES
from bagwise.reports.results import ScanResult
from bagwise.stats.drift import Drift, find_drift
from bagwise.workflows.listening.status import drift_warnings
from tests.support import dicom
from tests.support.listener import listening


def test_drift_is_found_where_the_exact_test_says_so():
    # Of all ways to deal 7 events to two halves of 10, 2 * C(10, 7) / C(20, 7) = 0.0031 put them
    # into one half. For 8 events that is 0.00071.
    assert find_drift([False] * 13 + [True] * 7) is None
    assert find_drift([False] * 12 + [True] * 8) == Drift(8, 10, 0.0, 10)
    assert find_drift([True] * 8 + [False] * 12) == Drift(0, 10, 0.8, 10)
    assert find_drift([False] * 9 + [True] * 10) is None


def test_a_slow_drift_is_measured_against_the_beginning():
    events = np.random.default_rng(0).random(5000) < np.linspace(0.05, 0.6, 5000)
    drift = find_drift(events.tolist())
    assert (drift.events, drift.baseline) == (events[-50:].sum(), 500)
    assert drift.expected == pytest.approx(events[:500].mean())


def test_a_steady_stream_seldom_warns():
    streams = (np.random.default_rng(1).random((500, 600)) < 0.12).tolist()
    assert sum(bool(find_drift(events)) for events in streams) <= 2


@pytest.mark.parametrize(
    ("warning", "kinds"), [("It is odd.", ["unfamiliar"]), (MISSING_SLICES, [])]
)
def test_unfamiliar_scans_warn_from_the_start(warning, kinds):
    result = ScanResult(id="", key="", status="ok", verdict="indeterminate", warning=warning)
    assert [kind for kind, _ in drift_warnings([result] * 10)] == kinds


def test_the_status_line_and_the_report_warn(tmp_path, normal, bleed):
    with listening(tmp_path, quiet_seconds=0.3) as listener:
        for number in range(20):
            images = (normal if number < 10 else bleed)[3:5]
            for image in images:
                image.StudyInstanceUID = dicom.make_uid(number)
            listener.send(images)
        listener.logged(
            r"WARNING Status: 20 results .* Drift: 10 of the last 10 scans were positive, "
            "against 0% of the first 10"
        )
    assert "Drift: 10 of the last 10" in (tmp_path / "report.html").read_text()
