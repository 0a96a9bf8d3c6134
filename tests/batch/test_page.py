"""The page of a batch in a real browser."""

from nabu_rings import correct_files

from ..files import scans
from ..report.test_browser import NAME, browser, pytestmark  # noqa: F401


def test_the_page(browser, tmp_path):  # noqa: F811
    (tmp_path / "in").mkdir()
    for seed, name in enumerate([NAME, "javascript:z #.h5"]):
        raw = scans.raw_scan(seed=seed)
        raw.flats[:, 1, 7] = 0
        raw.projections[20 : 20 + seed] = 0  # a blank frame is a cause for doubt
        scans.write_dxchange(tmp_path / "in" / name, raw)
    (tmp_path / "in/zz.h5").write_text("<b>cut</b>")
    correct_files(tmp_path / "in", tmp_path / "out", "munch", backend="cpu", report=True)

    page, requests, errors = browser.new_page(offline=True), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.goto(address := (tmp_path / "out/index.html").as_uri())
    assert page.title() == "Ring removal: out"
    assert page.locator(".name").all_inner_texts() == ["zz.h5", "javascript:z #.h5", NAME]
    assert page.locator(".state").all_inner_texts() == ["failed", "doubtful", "corrected"]
    widths = page.evaluate("[...document.images].map((image) => image.naturalWidth)")
    assert widths == [176] * 8 + [1260]
    assert page.locator(".detector td").all_inner_texts()[:3] == ["1", "7", "2 scans"]
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.fill("#filter", "DOUBT")
    assert page.locator("article:visible").count() == 1
    assert ([url for url in requests if url[:5] != "data:"], errors) == ([address], [])
    page.locator("article:visible a").click()
    assert page.title() == "Ring removal: javascript:z #.h5"
    page.close()
