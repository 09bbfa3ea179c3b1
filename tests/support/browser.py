"""A real browser for the tests of pages, and `bagwise review` in a process of its own."""

import html
import json
import re
import shutil
import subprocess
import sys
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

import pytest

LAPTOP = {"viewport": {"width": 1400, "height": 900}}
TABLET = {"viewport": {"width": 820, "height": 1180}, "has_touch": True, "is_mobile": True}
_LOCAL = ("file:", "data:", "http://127.0.0.1:")


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with playwright.sync_playwright() as driver:
        launched = driver.chromium.launch(executable_path=chromium)
        yield launched
        launched.close()


@pytest.fixture
def page(browser):
    with watched_page(browser, **LAPTOP) as opened:
        yield opened


@contextmanager
def watched_page(browser, **device):
    """Fails on an error in the page, or on a request for anything that is not on this machine."""
    opened, faults = browser.new_page(**device), []

    def on_console(message):
        # The review page reports a refusal or a stopped server itself.
        if message.type == "error" and not message.location["url"].startswith("http:"):
            faults.append(message.text)

    opened.on("console", on_console)
    opened.on("pageerror", lambda error: faults.append(error))
    opened.on("request", lambda r: r.url.startswith(_LOCAL) or faults.append(r.url))
    yield opened
    opened.close()
    assert faults == []


def listed(page):
    return page.locator("tbody tr td:first-child").all_text_contents()


@contextmanager
def review_command(*arguments):
    """Yield the address that `bagwise review` prints, and kill the command afterwards."""
    command = [sys.executable, "-m", "bagwise", "review", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            addresses = (re.search(r"http://\S+", line) for line in process.stdout)
            yield next(filter(None, addresses))[0]
        finally:
            process.kill()


def open_scan(page, scan):
    """Click a scan's row on the review page, and wait for its image."""
    page.get_by_role("cell", name=scan, exact=True).first.click()
    page.wait_for_selector("#viewer:not(.empty)")


def record(page, *keys):
    """Press keys on the review page, and wait until all that they changed is on disk."""
    for key in keys:
        page.keyboard.press(key)
    page.evaluate("readings.saving")


def request(url, *, body=None, headers=None, **query):
    """The status and the content of a GET, or of a POST of `body` as JSON."""
    address = urlsplit(url)
    with closing(HTTPConnection(address.hostname, address.port)) as connection:
        connection.request(
            "GET" if body is None else "POST",
            f"{address.path}?{urlencode(query)}",
            None if body is None else json.dumps(body),
            {"Content-Type": "application/json"} | (headers or {}),
        )
        response = connection.getresponse()
        content = response.read()
    is_json = response.headers.get_content_type() == "application/json"
    return response.status, json.loads(content) if is_json else content


def save_reading(url, scan, **change):
    status, reading = request(f"{url}reading", body={"scan": scan, **change})
    assert status == 200, reading
    return reading


def served_order(url, order=""):
    rows = request(f"{url}worklist", order=order)[1]["rows"]
    return [html.unescape(id_) for id_ in re.findall(r"<td>(.*?)</td>", rows)]
