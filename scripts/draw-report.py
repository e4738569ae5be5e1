"""Take a picture of the first screen of an HTML report. It needs Chromium.

.venv/bin/python scripts/draw-report.py                          redraws docs/report.png from results/example
.venv/bin/python scripts/draw-report.py FOLDER PICTURE [dark]    draws other results
"""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

import specdec_bench
from specdec_bench.reports.render.html.page import page as page_of

ROOT = Path(__file__).parent.parent


def draw(folder: Path | str = ROOT / "results/example", picture: Path | str = ROOT / "docs/report.png", scheme="light"):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1100, "height": 800}, color_scheme=scheme)
        page.set_content(page_of(specdec_bench.load(folder).report()))
        answer = page.locator("#answer").bounding_box()
        height = answer["y"] + answer["height"] + 16
        page.screenshot(path=picture, full_page=True, clip={"x": 0, "y": 0, "width": 1100, "height": height})


if __name__ == "__main__":
    draw(*sys.argv[1:])
