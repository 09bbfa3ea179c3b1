"""How quickly `bagwise review` opens a scan and follows the wheel, in Chromium.

    python -m benchmarks.viewer RESULTS

The scans are opened from the last row to the first, so that none has been read ahead. Then the
wheel turns one notch in every frame, from the slice that opened to both ends of the scan.
"""

import shutil
import sys
import time

from playwright.sync_api import sync_playwright

from bagwise.workflows.review import review
from benchmarks.feature_sets import print_header, print_row

OPEN = """async (place) => {
  const frame = () => new Promise(requestAnimationFrame);
  const started = performance.now();
  const shown = new Promise((done) => viewer.onSlice.push(() => viewer.view.pixels && done()));
  worklist.select(place);
  await shown;
  await frame();
  const { count, rows } = viewer.view.pixels;
  return [idOf(worklist.open), `${count} of ${rows} px`, performance.now() - started];
}"""
SCROLL = """async () => {
  const { count } = viewer.view;
  const turns = [...Array(count - 1 - viewer.index).fill(120), ...Array(count - 1).fill(-120)];
  let late = 0;
  for (const deltaY of turns) {
    $("stage").dispatchEvent(new WheelEvent("wheel", { deltaY }));
    await new Promise(requestAnimationFrame);
    late += Number($("pixels").dataset.slice) !== viewer.index;
  }
  return [late, turns.length];
}"""
SCORED = "worklist.rows.flatMap((row, n) => row.dataset.verdict === 'refused' ? [] : n)"


def main(results):
    with sync_playwright() as driver, review(results) as served:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        page.goto(served.url + "#scan=")
        page.wait_for_selector("tbody tr")
        tools = page.context.new_cdp_session(page)
        tools.send("Performance.enable", {"timeDomain": "threadTicks"})

        def cpu_milliseconds():
            """Of the server and of the page's main thread. A busy machine hardly changes them."""
            metrics = {
                m["name"]: m["value"] for m in tools.send("Performance.getMetrics")["metrics"]
            }
            return 1000 * (time.process_time() + metrics["ThreadTime"])

        print_header("scan", "slices", "ms to open", "CPU ms", "late slices", "CPU ms per notch")
        for place in reversed(page.evaluate(SCORED)):
            before = cpu_milliseconds()
            scan, size, opening = page.evaluate(OPEN, place)
            opened = cpu_milliseconds()
            late, turns = page.evaluate(SCROLL)
            per_notch = (cpu_milliseconds() - opened) / turns
            to_open = f"{opening:.0f}", f"{opened - before:.0f}"
            print_row(scan, size, *to_open, f"{late} of {turns}", f"{per_notch:.1f}")


if __name__ == "__main__":
    main(sys.argv[1])
