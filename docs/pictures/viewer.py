"""Take the screenshot of the viewer: ``python docs/pictures/viewer.py``. It needs chromium."""

import io
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

from nabu_rings import view
from nabu_rings.demo.simulation import simulate, write_dxchange

HERE = Path(__file__).absolute().parent

with tempfile.TemporaryDirectory() as folder, chdir(folder), sync_playwright() as driver:
    write_dxchange(simulate(), Path("scan.h5"))
    browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1300, "height": 800})
    with view("scan.h5") as viewer:
        page.goto(viewer.url)
        page.get_by_text("This is what the command gives").wait_for()
        page.wait_for_timeout(3000)
        page.mouse.click(235, 165)
        page.mouse.move(0, 0)
        page.wait_for_timeout(2000)
        Image.open(io.BytesIO(page.screenshot())).save(HERE / "viewer.webp", quality=60)
