"""The prediction report, driven in a real browser."""

import shutil

import numpy as np
import pytest
from PIL import Image

from bagwise import read_scans
from bagwise.data.labels import BinaryEncoder, MultilabelEncoder
from bagwise.reports.prediction import scan_link, write_prediction_report
from bagwise.reports.results import ModelInfo, ScanResult
from bagwise.reports.views import view_files
from bagwise.synthetic import heads
from bagwise.tasks.ct import Slices
from bagwise.workflows.check import check
from bagwise.workflows.predict import predict
from tests.support.brightness import brightness_model
from tests.support.browser import listed

MARKUP = "</script><img src=x onerror=alert(1)>&\"'"


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    heads.write_studies(folder, 4, seed=1, size=64, slices=10)
    broken = folder / "study-002" / "003.dcm"
    broken.write_bytes(broken.read_bytes()[:-2000])
    return folder


def shown_slice(page):
    return int(page.inner_text("#position").split()[1])


@pytest.mark.parametrize("self_contained", [True, False])
def test_the_viewer(page, studies, tmp_path, monkeypatch, self_contained):
    if not self_contained:
        monkeypatch.setattr("bagwise.reports.prediction.LARGEST_INLINE_BYTES", 0)
    scans = predict(brightness_model(), studies, tmp_path).run.scans
    if self_contained:
        shutil.rmtree(tmp_path / "pictures")
    page.goto((tmp_path / "report.html").as_uri())
    by_probability = sorted(scans, key=lambda scan: -(scans[scan].probability or 0))
    verdicts = ["positive", "indeterminate", "refused", "negative"]
    assert listed(page) == sorted(by_probability, key=lambda s: verdicts.index(scans[s].verdict))
    assert "research use only" in page.inner_text("header")

    page.get_by_role("cell", name="study-001").click()
    page.wait_for_selector("#picture")
    assert page.inner_text("#scan-name") == "study-001"
    top = scans["study-001"].top_slices
    assert shown_slice(page) == top[0]
    assert page.inner_text("#source").endswith(f"{top[0]:03d}.dcm")
    right, left = (page.locator(f"#{side}-side").bounding_box() for side in ("right", "left"))
    assert right["x"] < left["x"]

    with_heat = page.locator("#stage").screenshot()
    page.uncheck("#heat-switch")
    assert page.is_hidden("#heat")
    assert page.locator("#stage").screenshot() != with_heat
    page.keyboard.press("h")
    assert page.is_visible("#heat")

    page.keyboard.press("Home")
    first = page.get_attribute("#picture", "src")
    for key, expected in [("ArrowRight", 1), ("ArrowDown", 2), ("ArrowLeft", 1), ("End", 9)]:
        page.keyboard.press(key)
        assert shown_slice(page) == expected
        assert page.get_attribute("#picture", "src") != first
    page.hover("#stage")
    page.mouse.wheel(0, -120)
    page.wait_for_selector("#position:has-text('Slice 8')")
    page.click("#chart", position={"x": 3, "y": 10})
    assert shown_slice(page) == 0
    page.locator("#top button").nth(1).click()
    assert shown_slice(page) == top[1]

    page.get_by_role("cell", name="study-002").first.click()
    assert page.is_hidden("#picture")
    assert "003.dcm" in page.inner_text("#scan-note")


def test_pictures_of_unknown_orientation_show_no_sides(page, tmp_path):
    (tmp_path / "scans" / "a").mkdir(parents=True)
    for number in range(2):
        picture = np.random.default_rng(number).integers(0, 256, (64, 64), dtype=np.uint8)
        Image.fromarray(picture).save(tmp_path / "scans" / "a" / f"{number}.png")
    predict(brightness_model(Slices(image_size=64, windows=())), tmp_path / "scans", tmp_path / "o")
    page.goto((tmp_path / "o" / "report.html").as_uri())
    assert page.is_visible("#no-sides")
    assert page.is_hidden("#left-side")


def test_a_long_worklist_is_searched_and_sorted_as_a_whole(page, tmp_path):
    items = [
        ScanResult(
            key="",
            status="ok",
            id=MARKUP if number == 599 else f"bag-{number}",
            verdict="positive" if number >= 590 else "negative",
            prediction=MARKUP,
            probability=number / 600,
            uncertainty=(number + 300) % 600 / 600,
            note="tilted" if number == 7 else MARKUP,
            slices=3,
            top_slices=[1, 2, 0],
            probabilities=[0.25],
        )
        for number in range(600)
    ]
    write_prediction_report(
        tmp_path / "report.html",
        items,
        ModelInfo(
            name="max", task=None, label_encoder=MultilabelEncoder((MARKUP,)), thresholds=[0.5, 0.5]
        ),
        notes=[MARKUP],
        folder=tmp_path,
        scores_of=lambda _: np.array([0.1, 0.9, 0.5]),
    )
    page.goto((tmp_path / "report.html").as_uri())
    assert page.inner_text("#scan-name") == page.inner_text("#scan-note") == MARKUP
    assert page.inner_text("#scan-outputs") == f"{MARKUP} 0.25"
    assert page.inner_text("#position") == "Instance 1 · score 0.90"
    page.keyboard.press("j")
    assert page.inner_text("#scan-name") == "bag-598"

    assert len(listed(page)) == 250
    page.click("#more")
    assert len(listed(page)) == 600
    page.get_by_role("button", name="Uncertainty").click()
    assert listed(page)[:2] == ["bag-299", "bag-298"]
    page.get_by_role("button", name="Uncertainty").click()
    assert listed(page)[0] == "bag-300"
    page.fill("#search", "TILTED")
    assert listed(page) == ["bag-7"]
    page.fill("#search", "")
    page.click("#filters [data-verdict=positive]")
    assert len(listed(page)) == 10


def open_worklist(page, folder, rows):
    """`rows` has each scan's verdict, probability and note by its ID."""
    items = [
        ScanResult(
            key="",
            status="ok",
            id=id_,
            verdict=verdict,
            prediction=verdict,
            probability=probability,
            uncertainty=probability and 1 - probability,
            note=note,
            slices=0 if probability is None else 1,
            top_slices=[0],
        )
        for id_, (verdict, probability, note) in rows.items()
    ]
    write_prediction_report(
        folder / "report.html",
        items,
        ModelInfo(name="max", task="ct", label_encoder=BinaryEncoder((0, 1), 1), thresholds=[0.5]),
        notes=[],
        folder=folder,
        scores_of=lambda id_: np.array([rows[id_][1]]),
    )
    page.goto((folder / "report.html").as_uri())


WARD = {
    "a1": ("negative", 0.4, ""),
    "a10": ("positive", 0.6, ""),
    "ba1": ("positive", 0.7, ""),
    "c": ("positive", 0.9, "It repeats a1."),
    "d": ("indeterminate", 0.01, "The top of the head is missing. Export all of it."),
    "e": ("refused", None, "It is damaged. Copy it again."),
}


def test_scans_without_a_decision_stand_above_the_negatives_and_say_why(page, tmp_path):
    open_worklist(page, tmp_path, WARD)
    assert listed(page) == ["c", "ba1", "a10", "d", "e", "a1"]
    for id_ in "de":
        page.get_by_role("cell", name=id_, exact=True).click()
        assert page.inner_text("#scan-note").endswith(f"must review this scan. {WARD[id_][2]}")
    page.get_by_role("button", name="Probability").click()
    assert listed(page) == ["c", "ba1", "a10", "a1", "d", "e"]
    page.get_by_role("button", name="Result").click()
    assert listed(page) == ["c", "ba1", "a10", "d", "e", "a1"]


def test_an_id_comes_before_other_matches(page, tmp_path):
    open_worklist(page, tmp_path, WARD)
    page.fill("#search", "A1 ")
    assert listed(page) == ["a1", "a10", "ba1", "c"]
    assert page.inner_text("#scan-name") == "a1"


def test_viewer_selection_and_counts_agree_after_any_steps(page, tmp_path):
    open_worklist(page, tmp_path, WARD)
    random, query, verdict = np.random.default_rng(0), "", ""
    for step in random.choice(["search", "filter", "sort", "j", "k"], 60):
        if step == "search":
            page.fill("#search", query := random.choice(["", "a1", "head", "nobody", "damaged"]))
        elif step == "filter":
            verdict = random.choice(["", "positive", "negative", "refused"])
            page.dispatch_event(f"#filters [data-verdict='{verdict}']", "click")
        elif step == "sort":
            page.locator("th").nth(int(random.integers(4))).dispatch_event("click")
        else:
            page.dispatch_event("body", "keydown", {"key": step})
        searched = {
            id_: row[0] for id_, row in WARD.items() if query in f"{id_} {row[0]} {row[2]}".lower()
        }
        expected = [id_ for id_ in searched if verdict in ("", searched[id_])]
        assert sorted(listed(page)) == expected
        kinds = ["positive", "indeterminate", "refused", "negative"]
        counts = [len(searched), *map(list(searched.values()).count, kinds)]
        assert page.locator("#filters b").all_text_contents() == list(map(str, counts))
        selected = page.locator("tr[aria-current] td:first-child").all_text_contents()
        assert page.is_visible("#viewer") == bool(expected)
        assert selected == ([page.inner_text("#scan-name")] if expected else [])
        if selected and (probability := WARD[selected[0]][1]):
            assert page.inner_text("#position").endswith(f"{probability:.2f}")


def test_a_printed_list_is_whole_and_says_that_it_is_filtered(page, tmp_path):
    rows = {f"n{number}": ("negative", 0.1, "") for number in range(300)}
    open_worklist(page, tmp_path, rows | WARD)
    assert page.is_hidden("#showing")
    page.click("#filters [data-verdict=negative]")
    page.pdf()
    page.emulate_media(media="print")
    assert page.is_visible("#showing")
    assert page.inner_text("#showing") == "Filtered: 301 of 306 scans, negative only."
    assert len(listed(page)) == 301


def test_missing_slices_do_not_read_as_repaired(page, tmp_path):
    heads.write_studies(tmp_path / "scans", 1, seed=1, size=64, slices=10)
    (tmp_path / "scans/study-000/004.dcm").unlink()
    predict(brightness_model(), tmp_path / "scans", tmp_path / "predicted")
    check(tmp_path / "scans", tmp_path / "checked")
    for folder in ("predicted", "checked"):
        page.goto((tmp_path / folder / "report.html").as_uri())
        assert "Slices are missing" in page.inner_text("tbody")
        assert "repaired" not in page.inner_text("tbody").lower()
    assert page.inner_text("tbody .badge") == "incomplete"


def test_a_link_opens_its_scan_or_none(page, tmp_path):
    odd = "a+b &c/é#1%"
    rows = {f"n{number}": ("negative", 0.1, "") for number in range(300)}
    open_worklist(page, tmp_path, rows | {odd: ("negative", 0.0, "")} | WARD)
    address = (tmp_path / "report.html").as_uri()
    page.click("#filters [data-verdict=positive]")
    page.goto(address + scan_link(odd))
    page.wait_for_selector("#scan-name:has-text('a+b')")
    page.reload()
    assert page.inner_text("#scan-name") == page.inner_text("tr[aria-current] td") == odd
    page.goto(address + scan_link("nobody"))
    page.reload()
    assert page.is_hidden("#viewer")
    assert "“nobody”, which is not in this list" in page.inner_text("#showing")


def test_an_outline_is_drawn_where_its_mask_is(page, studies, tmp_path):
    scan, model = read_scans(studies)[0], brightness_model()
    result = predict(model, studies, tmp_path).run.scans[scan.id]
    masks = np.zeros((10, 32, 32), bool)
    masks[4, 8:12, 16:28] = True
    stem, instances = result.view.removesuffix(".js"), model.explain(scan).instances
    for name, content in view_files(stem, scan, instances, np.zeros(10), None, [0], masks).items():
        (tmp_path / name).write_bytes(content)
    path = tmp_path / "outlined.html"
    write_prediction_report(
        path, [result], ModelInfo.of(model), folder=tmp_path, notes=[], scores_of=None
    )
    page.goto(path.as_uri() + scan_link(scan.id, 4))
    box = page.eval_on_selector(
        "#outline", "o => (b => [b.x, b.y, b.width, b.height])(o.getBBox())"
    )
    assert np.array(box) * 32 == pytest.approx([16, 8, 12, 4], abs=0.3)
    assert page.locator("#frame").bounding_box() == page.locator("#picture").bounding_box()
    page.keyboard.press("l")
    assert page.is_hidden("#outline")
    page.keyboard.press("ArrowDown")
    assert page.get_attribute("#outline", "d") == ""
