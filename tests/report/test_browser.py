"""The report in a real browser, opened from its file as a user would."""

import io
import os
import shutil

import h5py
import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from nabu_rings.cli import main
from nabu_rings.demo.simulation import write_dxchange

NAME = "<img src=x onerror=document.title=1> {{7*7}} &amp; é.h5"
ENTRY = "<script>document.title=2<"  # an HDF5 group, so that the path goes on with "/script>"
NO_NETWORK = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

pytestmark = pytest.mark.skipif(os.name != "posix", reason="other systems refuse the file's name")


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    found = filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"]))
    if not (program := next(found, None)):
        pytest.skip("no chromium on the PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=NO_NETWORK)
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def report(browser, simulation, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    write_dxchange(simulation, folder / NAME)
    with h5py.File(folder / NAME, "r+") as file:
        file[f"{ENTRY}/script>"] = simulation.striped
    words = ["correct", folder / NAME, folder / "out.h5", "--report", folder / "report.html"]
    words += ["--dataset", f"/{ENTRY}/script>", "--layout", "projections"]
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return (folder / "report.html").as_uri()


@pytest.fixture
def page(browser, report):
    """Afterwards, checks that it asked for nothing else and logged no error."""
    page, requests, errors = browser.new_page(offline=True), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.goto(report)
    yield page
    page.close()
    assert [url for url in requests if not url.startswith("data:")] == [report]
    assert not errors


def greys(element):
    return np.asarray(Image.open(io.BytesIO(element.screenshot())).convert("L"), float)


def test_names_and_metadata_stay_text(page):
    assert page.title() == page.inner_text("h1") == f"Ring removal: {NAME}"
    assert f"/{ENTRY}/script>" in page.inner_text("table")
    assert page.locator("script").count() == 1
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 100)")


def test_dragging_shows_rings_and_then_none(page):
    zoom = page.locator("section:visible .slider").nth(1)
    zoom.scroll_into_view_if_needed()
    box = zoom.bounding_box()
    middle = box["x"] + box["width"] / 2, box["y"] + 100

    def roughness_when_dragged_to(x):
        page.mouse.move(*middle)
        page.mouse.down()
        page.mouse.move(x, middle[1], steps=2)
        page.mouse.up()
        return np.mean(np.diff(greys(zoom)[60:-60, 60:-60], axis=0) ** 2)

    before = roughness_when_dragged_to(box["x"] + box["width"])
    assert {slider.input_value() for slider in page.locator("input").all()} == {"100"}
    assert roughness_when_dragged_to(box["x"]) < 0.7 * before


def test_rows_and_keys(page):
    def visible_rows():
        return [
            section.get_attribute("data-row") for section in page.locator("section:visible").all()
        ]

    assert visible_rows() == ["20"]
    page.get_by_role("button", name="Row 30").click()
    assert visible_rows() == ["30"]
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowRight")
    assert page.evaluate("document.documentElement.style.getPropertyValue('--split')") == "51%"


def test_it_fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
