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

OPEN_AND_SCROLL = """async (place) => {
  const frame = () => new Promise(requestAnimationFrame);
  const started = performance.now();
  worklist.select(place);
  while (!viewer.view?.pixels) await frame();
  await frame();
  const opening = performance.now() - started;
  const { count, rows } = viewer.view.pixels;
  const turns = [...Array(count - 1 - viewer.index).fill(120), ...Array(count - 1).fill(-120)];
  let late = 0;
  const drawing = [];
  for (const deltaY of turns) {
    const before = performance.now();
    $("stage").dispatchEvent(new WheelEvent("wheel", { deltaY }));
    drawing.push(performance.now() - before);
    await frame();
    late += Number($("pixels").dataset.slice) !== viewer.index;
  }
  const median = drawing.sort((a, b) => a - b)[drawing.length >> 1];
  return [idOf(worklist.open), count, rows, opening, median, late, turns.length];
}"""


def main(results):
    with sync_playwright() as driver, review(results) as served:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        page.goto(served.url + "#scan=")
        page.wait_for_selector("tbody tr")
        scored = "worklist.rows.flatMap((row, n) => row.dataset.verdict === 'refused' ? [] : n)"
        print_header("scan", "slices", "ms to open", "ms to draw", "late", "server's CPU ms in all")
        for place in reversed(page.evaluate(scored)):
            started = time.process_time()
            scan, count, side, opening, drawing, late, turns = page.evaluate(OPEN_AND_SCROLL, place)
            cpu = 1000 * (time.process_time() - started)
            figures = f"{opening:.0f}", f"{drawing:.1f}", f"{late} of {turns}", f"{cpu:.0f}"
            print_row(scan, f"{count} of {side} px", *figures)


if __name__ == "__main__":
    main(sys.argv[1])
