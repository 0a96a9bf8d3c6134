"""The viewer in a real browser, used with the mouse."""

import io
import shlex
from contextlib import contextmanager

import numpy as np
from PIL import Image
from scipy.stats import spearmanr

from nabu_rings import open_scan

from ..report.test_browser import NAME, browser, pytestmark  # noqa: F401
from .conftest import settled, wait_for

# The place on the screen of a point in a plot's own coordinates.
TO_SCREEN = """([name, x, y]) => {
    const view = Bokeh.index.find_one(Bokeh.documents[0].get_model_by_name(name));
    const box = view.canvas_view.el.getBoundingClientRect();
    return [box.x + view.frame.x_scale.compute(x), box.y + view.frame.y_scale.compute(y)];
}"""
IMAGE_SHAPE = """name =>
    Bokeh.documents[0].get_model_by_name(name).renderers[0].data_source.data.image[0]?.shape"""


@contextmanager
def opened(browser, viewer):  # noqa: F811
    """Afterwards, checks that the page asked no other server for anything and had no error."""
    context = browser.new_context(viewport={"width": 1300, "height": 860})
    context.grant_permissions(["clipboard-read", "clipboard-write"])
    page, requests, errors = context.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda line: line.type == "error" and errors.append(line.text))
    page.set_default_timeout(60_000)
    page.goto(viewer.url)
    page.get_by_text("This is what the command gives").wait_for()
    yield page, lambda seconds: page.wait_for_timeout(1000 * seconds)
    context.close()
    own = f"http://127.0.0.1:{viewer.port}/", "data:", "blob:"
    assert [url for url in requests if not url.startswith(own)] == []
    assert not errors


def test_finding_a_ring_mending_it_and_copying_the_command(browser, viewing, scan_file, cli):  # noqa: F811
    viewer = viewing(scan_file.rename(NAME))
    session = viewer._session
    with opened(browser, viewer) as (page, sleep):
        assert NAME in page.get_by_text("150 angles").inner_text()
        page.get_by_role("button", name="Sinogram").click()
        wait_for(lambda: page.evaluate(IMAGE_SHAPE, "After") == [150, 128], sleep)
        column = abs(session.rows.removed[20]).argmax()
        page.mouse.click(*page.evaluate(TO_SCREEN, ["Before", column + 0.6, 70]))
        page.get_by_text(f"Row 20, column {column}:").wait_for()

        page.get_by_role("button", name="Mend as defect").click()
        wait_for(lambda: session.settings.masks, sleep)
        page.get_by_role("button", name="Undo").click()
        wait_for(lambda: not session.settings.masks, sleep)
        page.locator('[title^="Box Select"]').first.click()
        sleep(0.5)
        page.mouse.move(*page.evaluate(TO_SCREEN, ["Removed", 60, 20]))
        page.mouse.down()
        page.mouse.move(*page.evaluate(TO_SCREEN, ["Removed", 65, 25]), steps=3)
        page.mouse.up()
        page.get_by_text("Row 20, column 60 to 65:").wait_for()
        page.get_by_role("checkbox").check()
        page.get_by_role("button", name="Protect as sample").click()
        wait_for(lambda: session.settings.masks, sleep)

        page.get_by_label("Options").fill("sharpness=3")
        page.keyboard.press("Enter")
        page.get_by_text("no option 'sharpness'").wait_for()
        page.locator("input").first.fill("7")
        page.keyboard.press("Enter")
        wait_for(lambda: session.place.row == 7, sleep)
        before, after = settled(session, sleep).versions
        page.get_by_role("button", name="Copy command").click()
        cli(*shlex.split(page.evaluate("navigator.clipboard.readText()"))[1:])
        written = -np.log(open_scan("corrected.h5").read(7, 8)[:, 0])
        np.testing.assert_allclose(after, written, atol=2e-6)
        assert np.array_equal(after[:, 60:66], before[:, 60:66])


def test_zooming_into_a_real_scan_shows_each_pixel_in_its_place(browser, viewing, data_dir):  # noqa: F811
    viewer = viewing(data_dir / "tooth.h5")
    with opened(browser, viewer) as (page, sleep):
        page.mouse.move(*page.evaluate(TO_SCREEN, ["After", 0, 0]))
        for _ in range(6):
            page.mouse.wheel(0, -200)
        wait_for(lambda: (page.evaluate(IMAGE_SHAPE, "Before") or [999])[0] < 100, sleep)
        page.mouse.move(0, 0)
        sleep(0.5)
        screen = np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("L"), float)

        picture = settled(viewer._session)
        before, after = picture.versions
        near = len(before) // 2 + np.arange(-8, 9)
        places = picture.origin[0] + picture.step[0] * near[[0, -1]]
        for name, image in [("Before", before), ("After", after), ("Removed", before - after)]:
            ends = [page.evaluate(TO_SCREEN, [name, place, place]) for place in places]
            x, y = np.linspace(*ends, len(near)).T.astype(int)
            shown, values = screen[np.ix_(y, x)], image[np.ix_(near, near)]
            grey = (shown > 0) & (shown < 255)  # the others are outside the window of values
            assert grey.mean() > 0.5
            assert spearmanr(shown[grey], values[grey])[0] > 0.99  # the grey scale is not linear
