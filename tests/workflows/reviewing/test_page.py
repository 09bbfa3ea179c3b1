"""The review page, driven in a real browser."""

import io
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import bagwise
from bagwise.reports.prediction import by_urgency, scan_link
from bagwise.synthetic.dicom import write_series
from bagwise.tasks.ct import Slices
from bagwise.workflows.options import Reading
from bagwise.workflows.predict import predict
from bagwise.workflows.results.growing import growing_results
from bagwise.workflows.results.predictor import Predictor
from bagwise.workflows.review import review
from tests.support.brightness import brightness_model
from tests.support.browser import TABLET, listed, open_scan, record, review_command, watched_page


@pytest.fixture
def url(results):
    with review(results) as served:
        yield served.url


def shown_slice(page):
    """As the tables count, once its pixels are drawn."""
    number = int(page.inner_text("#position").split()[1]) - 1
    page.wait_for_selector(f"#pixels[data-slice='{number}']")
    return number


def greys(page):
    script = "c => [...c.getContext('2d').getImageData(0, 0, c.width, c.height).data]"
    return np.reshape(page.eval_on_selector("#pixels", script)[::4], (64, 64))


def point_at(page, row, column):
    box = page.locator("#pixels").bounding_box()
    return box["x"] + box["width"] * (column + 0.5) / 64, box["y"] + box["height"] * (
        row + 0.5
    ) / 64


def drag(page, right, down, **button):
    x, y = map(round, point_at(page, 32, 32))
    page.mouse.move(x, y)
    page.mouse.down(**button)
    page.mouse.move(x + right, y + down)
    page.mouse.up(**button)


def test_the_viewer_shows_the_scans_own_values(page, url, export):
    hu = bagwise.read_scans(export)["study-001"].pixels()
    page.goto(url + scan_link("study-001", 6))
    page.wait_for_selector("#pixels")
    assert page.inner_text("#position").startswith("Slice 7 of 10")

    def assert_window(level, width):
        expected = np.clip((hu[shown_slice(page)] - level) / width + 0.5, 0, 1) * 255
        assert np.abs(greys(page) - expected).max() <= 0.501

    def assert_values(places):
        for row, column in places:
            page.mouse.move(*point_at(page, row, column))
            value = hu[shown_slice(page), row, column]
            assert page.inner_text("#value") == f"{value} HU · row {row}, column {column}"

    for key, level, width in [("b", 40, 80), ("o", 600, 2800), ("s", 80, 200)]:
        page.keyboard.press(key)
        assert_window(level, width)
    drag(page, 30, -10)
    assert page.inner_text("#window-values") == "Level 70 · width 230"
    assert_window(70, 230)
    assert_values([(1, 62), (20, 41), (33, 9)])

    page.mouse.wheel(0, 120)
    page.wait_for_selector("#position:has-text('Slice 8 of 10')")
    assert page.inner_text("#value").startswith(f"{hu[shown_slice(page), 33, 9]} HU")
    whole = page.locator("#pixels").bounding_box()
    for key in "+++":
        page.keyboard.press(key)
    zoomed = page.locator("#pixels").bounding_box()
    assert zoomed["width"] == pytest.approx(whole["width"] * 1.25**3, rel=0.01)
    drag(page, 40, 25, button="right")
    assert page.locator("#pixels").bounding_box()["x"] == pytest.approx(zoomed["x"] + 40, abs=1)
    assert_values([(28, 30), (36, 25)])
    page.keyboard.press("f")
    assert page.locator("#pixels").bounding_box() == whole


def test_the_heat_lies_on_what_caused_it(page, tmp_path):
    hu = np.full((3, 64, 64), -1000)
    hu[:, 10:54, 10:54], hu[2, 18:26, 36:48] = 20, 60
    write_series(tmp_path / "data" / "a", hu, key="a", spacing=4.0, thickness=5.0, body_part="HEAD")
    model = brightness_model(Slices(image_size=64, windows="40/80", field_of_view=160))
    predict(model, tmp_path / "data", tmp_path / "out")
    with review(tmp_path / "out") as served:
        page.goto(served.url)
        page.wait_for_selector("#pixels")
        assert shown_slice(page) == 2
        shot = np.array(Image.open(io.BytesIO(page.locator("#pixels").screenshot())), dtype=int)
    red = np.argwhere(shot[..., 0] - shot[..., 2] > 60) / len(shot) * 64
    assert [*red.min(axis=0), *red.max(axis=0)] == pytest.approx([18, 36, 26, 48], abs=0.7)


def test_search_filter_sort_and_reload(page, url, predicted):
    scans = predicted.scans
    page.goto(url)
    page.wait_for_selector("#pixels")
    assert listed(page) == [scan.id for scan in by_urgency(scans.values())]
    page.get_by_role("button", name="Probability").click()
    assert listed(page) == sorted(scans, key=lambda id_: -(scans[id_].probability or 0))
    page.get_by_role("button", name="Scan", exact=True).click()
    assert listed(page) == sorted(scans)
    page.click("#filters [data-verdict=refused]")
    assert listed(page) == ["study-005"]
    page.click("#filters [data-verdict=unread]")
    page.keyboard.press("/")
    page.keyboard.type("Y-001\n")
    assert listed(page) == ["study-001"]
    assert page.inner_text("#progress") == "0 of 6 read."

    page.wait_for_selector("#viewer:not(.empty)")
    record(page, "Home", "m")
    assert listed(page) == ["study-001"]
    assert page.inner_text("#filters [data-verdict=unread] b") == "0"
    page.reload()
    page.wait_for_selector("#pixels")
    assert page.inner_text("#scan-name") == "study-001"
    assert page.inner_text("#choices [aria-pressed=true]").startswith("Positive")
    page.keyboard.press("Home")
    assert page.inner_text("#slice-mark") == "Marked: finding"
    page.click("#filters [data-verdict=read]")
    assert listed(page) == ["study-001"]


def test_readings_survive_a_kill(page, results):
    with review_command(results) as url:
        page.goto(url)
        open_scan(page, "study-000")
        record(page, "Home", "ArrowDown", "m", "ArrowDown", "m", "m", "a")
        record(page, "0")
        assert "cannot be negative" in page.inner_text("#alert")
        open_scan(page, "study-002")
        record(page, "1", "0", "c", *"=1m", "Enter")
        # Keys go to the scan that was open when they were pressed, however quickly they follow.
        page.get_by_role("button", name="Scan", exact=True).click()
        record(page, "n", "u", "n", "1", "1")
    record(page, "1")
    assert "was not saved. bagwise review has stopped" in page.inner_text("#alert")
    assert not page.locator("#choices [aria-pressed=true]").count()

    sheet = pd.read_csv(results / "readings.csv", dtype=str, keep_default_na=False)
    assert sheet[["scan", "hemorrhage", "status", "comment"]].to_numpy().tolist() == [
        ["study-000", "1", "read", ""],
        ["study-002", "0", "read", "'=1m"],
        ["study-001", "", "unsure", ""],
    ]
    slices = pd.read_csv(results / "readings-slices.csv").groupby("scan").hemorrhage.agg(list)
    assert slices.to_dict() == {"study-000": [0, 1, *[0] * 8], "study-002": [0] * 10}
    with review(results) as again:
        page.goto(again.url + scan_link("study-002"))
        page.wait_for_selector("#pixels")
        assert page.inner_text("#progress") == "3 of 6 read."
        assert page.input_value("#comment") == "=1m"
        readings = dict(zip(listed(page), page.locator(".reading").all_inner_texts(), strict=True))
        assert [readings[f"study-00{n}"] for n in range(4)] == [
            "positive",
            "unsure",
            "negative",
            "",
        ]


def test_a_browser_without_the_token_sees_nothing(page, url):
    response = page.goto(re.sub(r"[^/]+/$", "", url))
    assert response.status == 403
    assert "Open the whole address" in page.inner_text("body")


def test_a_blind_page_shows_nothing_of_the_model(page, results):
    with review(results, blind=True) as served:
        page.goto(served.url)
        page.wait_for_selector("#pixels")
        assert listed(page) == sorted(listed(page))
        assert page.inner_text("#position") == "Slice 6 of 10"
        assert not re.search(r"(?i)probab|uncert|score \d|heat|top slices", page.inner_text("body"))
        record(page, "v", "1")
        assert page.is_visible("#picture")
        assert page.is_hidden("#heat")
    assert pd.read_csv(results / "readings.csv")["mode"].tolist() == ["blind"]


def test_a_tablet_needs_no_keyboard(browser, url, results):
    with watched_page(browser, **TABLET) as page:
        page.goto(url + scan_link("study-001", 2))
        page.wait_for_selector("#pixels")
        touch, (x, y) = page.context.new_cdp_session(page), point_at(page, 32, 32)

        def gesture(start, end):
            for kind, places in [("touchStart", start), ("touchMove", end), ("touchEnd", [])]:
                points = [{"x": x + dx, "y": y + dy, "id": n} for n, (dx, dy) in enumerate(places)]
                touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

        gesture([(0, 0)], [(0, 35)])
        page.wait_for_selector("#position:has-text('Slice 6 of 10')")
        width = page.locator("#pixels").bounding_box()["width"]
        gesture([(-50, 0), (50, 0)], [(-100, 0), (100, 0)])
        assert page.locator("#pixels").bounding_box()["width"] == pytest.approx(2 * width, rel=0.01)
        for button in ("#next-slice", "#mark-finding", "text=Bone"):
            page.tap(button)
        page.wait_for_selector("#window-values:has-text('width 2800')")
        record(page)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert pd.read_csv(results / "readings-slices.csv").slice.tolist() == [6]


def test_a_growing_worklist_keeps_the_readers_place(page, head_model, export, tmp_path):
    predictor, data = Predictor(head_model), shutil.copytree(export, tmp_path / "data")
    scans = bagwise.read_scans(data)
    with (
        growing_results(tmp_path / "live", predictor, "listen") as live,
        review(tmp_path / "live", data=data) as served,
    ):
        page.clock.install()
        page.goto(served.url)
        page.wait_for_selector("#nothing:has-text('no results yet')")
        live.add(*predictor.score(scans[0]))
        page.clock.fast_forward(3000)
        page.wait_for_selector("#pixels")
        record(page, "End", "m")
        live.add(*predictor.score(scans[1]))
        shutil.rmtree(data / scans[1].id)
        page.clock.fast_forward(3000)
        page.wait_for_selector("#progress:has-text('1 of 2 read.')")
        assert (page.inner_text("#scan-name"), shown_slice(page)) == (scans[0].id, 9)

        open_scan(page, scans[1].id)
        page.wait_for_selector("#message:has-text('These are the stored pictures')")
        assert page.is_visible("#picture")
        assert page.is_disabled("text=Bone")


def test_pictures_show_their_own_values_from_one_byte_per_pixel(page, tmp_path):
    levels = np.random.default_rng(0).integers(256, size=(3, 64, 64), dtype=np.uint8)
    (tmp_path / "data" / "a").mkdir(parents=True)
    for number, image in enumerate(levels):
        Image.fromarray(image).save(tmp_path / "data" / "a" / f"{number}.png")
    model = brightness_model(Slices(image_size=64, windows="40/80"))
    predict(model, tmp_path / "data", tmp_path / "out", reading=Reading(image_window="40/80"))
    with review(tmp_path / "out") as served:
        with page.expect_response("**/pixels?*") as response:
            page.goto(served.url)
        assert len(response.value.body()) == 64 * 64
        page.wait_for_selector("#pixels")
        shown = levels[shown_slice(page)]
        np.testing.assert_array_equal(greys(page), shown)
        page.mouse.move(*point_at(page, 20, 41))
        hu = page.inner_text("#value").split(" HU")[0].lstrip("≤≥ ")
        assert float(hu) == pytest.approx(shown[20, 41] / 255 * 80, abs=0.006)
