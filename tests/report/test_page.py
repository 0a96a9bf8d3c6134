"""What the report says. test_browser.py has how it behaves."""

import html
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile

from nabu_rings import open_scan
from nabu_rings.demo.simulation import simulate, wide, write_dxchange
from nabu_rings.pictures.detector_map import strongest
from nabu_rings.pipeline.files.safety import writing
from nabu_rings.report import page

QUICK = ("--method", "mean-subtraction")


@pytest.fixture
def shown(monkeypatch):
    """The arrays behind the pictures: the detector map, and each row's pair of sinograms."""
    arrays, maps_png, section = {}, page.maps_png, page._section

    def map_spy(maps, first_row):
        arrays["map"] = maps["offsets"]
        return maps_png(maps, first_row)

    def section_spy(row):
        arrays[row.index] = row.versions
        return section(row)

    monkeypatch.setattr(page, "IMAGE_SIZE", 48)
    monkeypatch.setattr(page, "maps_png", map_spy)
    monkeypatch.setattr(page, "_section", section_spy)
    return arrays


def words_of(path):
    text = re.sub(
        r"<(style|script)>.*?</\1>|<[^>]*>", " ", Path(path).read_text("utf-8"), flags=re.S
    )
    return " ".join(html.unescape(text).split())


def write_input(kind, attenuation):
    """Returns its name and flags."""
    counts = np.rint(50_000 * np.exp(-attenuation)).astype("uint16")
    if kind == "tiff of counts":
        tifffile.imwrite("in.tif", counts.swapaxes(0, 1), photometric="minisblack")
        return ["in.tif", "--angles", "0:180"]
    with h5py.File("in.h5", "w") as file:
        if kind == "plain attenuation":
            file["my/data"] = attenuation.swapaxes(0, 1)
            return ["in.h5", "--data-kind", "attenuation", "--angles", "0:180"]
        order = np.arange(len(counts)).reshape(-1, 2).T.ravel()
        file["exchange/data"], file["exchange/theta"] = counts[order], order * 180 / len(order)
        file["exchange/data_white"] = np.full((2, *counts.shape[1:]), 50_000, "uint16")
    return ["in.h5"]


@pytest.mark.parametrize(
    ("kind", "output"),
    [
        ("interlaced dxchange", "out.h5"),
        ("interlaced dxchange", "frames --format tiff"),
        ("tiff of counts", "out.tif"),
        ("tiff of counts", "out.nx"),
        ("plain attenuation", "out.h5"),
        ("plain attenuation", "out.nx"),
    ],
)
def test_the_pictures_are_of_the_stripe_that_was_removed(cli, shown, kind, output):
    attenuation = np.linspace(0.2, 0.8, 40, dtype="f")[:, None, None] * np.ones((40, 12, 64), "f")
    attenuation[:, 6, 30] += 0.1
    name, *flags = write_input(kind, attenuation)
    flags += ["--rows", "2:10", "--max-memory", "100kB", "--option", "filter_cutoff=(0,10)"]
    cli("correct", name, *output.split(), "--report", "r.html", *QUICK, *flags)

    expected = np.zeros((8, 64))
    expected[4, 30] = 0.1
    np.testing.assert_allclose(shown["map"], expected, atol=0.006)
    assert set(shown) == {"map", 4, 6, 8}
    before, after = shown[6]
    np.testing.assert_allclose(before - after, expected[[4] * 40], atol=0.006)
    assert np.all(np.diff(before[:, 0]) > 0)


def test_the_map_finds_what_auto_says_it_took(cli, scan_file, shown):
    cli("correct", scan_file, "out.h5", "--report", "r.html")
    with h5py.File("out.h5") as file:
        offsets, repaired = (
            file[f"nabu_rings/maps/{name}"][()] for name in ("offsets", "repaired")
        )
    assert np.corrcoef(shown["map"][~repaired], offsets[~repaired])[0, 1] > 0.98
    assert f"{repaired.sum()} faulty pixel(s) replaced" in words_of("r.html")


def test_it_has_the_counts_warnings_and_settings(cli, scan_file, shown, backend):
    with h5py.File(scan_file, "r+") as file:
        file["exchange/data"][10:17, 3, 50] = 0
    flags = ["--method", "munch", "--option", "sigma=1.5", "--rows", "0:14", "--backend", backend]
    cli("correct", scan_file, "out.nx", "--report", "r.html", *flags)
    words = words_of("r.html")
    for expected in [
        "1 dead pixel(s)",
        "7 NaN, infinite or too dark",
        "Warning: the pixel size is unknown",
        "sigma=1.5, levels=2",
        f"munch on the {backend.upper()} back end",
        "flat-field with the median of 10 flats",
        "Rows 0 to 13",
    ]:
        assert expected in words
    assert re.search(r"\d [kMG]B/s 1.1 MB in", words)


def test_wide_rings_that_are_left_are_marked(cli, shown):
    scan_file = Path("wide.h5")
    write_dxchange(simulate((200, 16, 400), [wide]), scan_file)
    cli("correct", scan_file, "out.h5", "--report", "left.html", "--method", "titarenko")
    cli("correct", scan_file, "out.h5", "--report", "gone.html", "--overwrite")
    assert "Warning: row 8 has wide rings of" in words_of("left.html")
    assert "has wide rings" not in words_of("gone.html")


@pytest.mark.parametrize("shape", [(60, 80), (5, 3, 40), (1, 1, 1)])
def test_tiny_and_blank_scans_get_a_report(cli, shown, shape):
    with h5py.File("in.h5", "w") as file:
        file["data"] = np.ones(shape, "f")
    cli("correct", "in.h5", "out.h5", "--report", "r.html", *QUICK)
    assert ("too few angles" in words_of("r.html")) == (len(shape) == 3)
    assert abs(shown["map"]).max() < 1e-6


@pytest.mark.parametrize(
    ("output", "report", "message"),
    [
        ("out.h5", "scan.h5", "must end in .html"),
        ("out.h5", "old.html", "give --overwrite"),
        ("out.h5", "missing/r.html", "does not exist"),
        ("same.htm", "same.htm", "would be the output"),
    ],
)
def test_a_bad_place_is_refused_before_the_run(cli, scan_file, output, report, message):
    Path("old.html").write_text("kept")
    assert message in cli("correct", scan_file, output, "--report", report, status=2)
    assert sorted(os.listdir()) == ["old.html", "scan.h5"]


def test_the_report_does_not_change_the_output(cli, scan_file, shown):
    cli("correct", scan_file, "with.h5", "--report", "r.html", *QUICK)
    cli("correct", scan_file, "without.h5", *QUICK)
    assert np.array_equal(open_scan("with.h5").read(), open_scan("without.h5").read())


def test_a_large_map_keeps_single_pixels():
    image = np.random.default_rng(0).normal(0, 0.01, (1000, 2560))
    image[999, 2559], image[0, 7] = 5, -3
    small = strongest(image, 300, 1100)
    assert (small.shape, small[-1, -1], small.min()) == ((300, 1100), 5, -3)


def test_pages_that_are_written_at_once_in_one_folder_stay_apart(tmp_path):
    all_have_written = threading.Barrier(4, timeout=10)

    def write(name):
        with writing(tmp_path / name) as unfinished:
            unfinished.write_text(name)
            all_have_written.wait()

    names = [f"{i}.html" for i in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, names))
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {n: n for n in names}
