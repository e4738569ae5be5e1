"""The HTML report in a real Chromium."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.bench import cli
from tests.reports.conftest import HOSTILE

pytestmark = pytest.mark.slow


def test_the_page_works_offline_in_light_and_dark_and_names_stay_text(folder, tmp_path):
    file = tmp_path / "report.html"
    assert cli("report", folder, "-o", file).returncode == 0
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(offline=True)
        events = []
        for kind in ("request", "dialog", "pageerror", "console"):
            page.on(kind, lambda event: events.append(event))
        page.goto(file.as_uri())
        assert [event.url for event in events] == [file.as_uri()]
        assert "concurrency 1\tuse" in page.inner_text("#answer")
        verdict = page.get_by_text("concurrency 1: use mtp with draft length 3")
        assert not verdict.is_visible()
        page.click("nav a >> nth=0")
        verdict.wait_for()
        assert HOSTILE in page.inner_text("#answer") and not page.locator("img, script").count()
        assert page.locator("#answer svg").count() == 2 and page.locator("figure svg").count() == 4 + 2 * 4
        assert page.locator("svg text", has_text="=cmd|<img").count() == 2
        for scheme, ink in (("light", "rgb(27, 31, 36)"), ("dark", "rgb(228, 232, 238)")):
            page.emulate_media(color_scheme=scheme)
            assert page.locator("svg text").first.evaluate("text => getComputedStyle(text).fill") == ink
        page.set_viewport_size({"width": 390, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
