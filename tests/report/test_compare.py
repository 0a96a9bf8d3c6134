import io
import os
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
import tifffile
from PIL import Image

from nabu_rings import Comparison, OptionError, compare, open_scan, remove_rings
from nabu_rings.api.compare import plan_trials
from nabu_rings.api.subject import Subject
from nabu_rings.io.frames import Frames
from nabu_rings.pictures.drawing import Sheet
from nabu_rings.pipeline.table import METHODS
from nabu_rings.report import comparison as figure
from nabu_rings.report.geometry import Geometry
from nabu_rings.report.slices import reconstruct
from nabu_rings.report.views import Row

QUICK = ("--method", "mean-subtraction")


@pytest.fixture
def drawn(monkeypatch):
    """What each figure was drawn from, the texts in it, and the places of its images."""
    calls, as_file = [], Comparison.figure

    def spy(comparison, format):
        calls.append(SimpleNamespace(comparison=comparison, texts=[], corners=[]))
        return as_file(comparison, format)

    def text(sheet, left, top, text, *others, own=Sheet.text, **looks):
        calls[-1].texts.append(text)
        own(sheet, left, top, text, *others, **looks)

    def image(sheet, left, top, colours, own=Sheet.image):
        calls[-1].corners += [(left, top)] * (colours.shape[1] == figure.PANEL)
        own(sheet, left, top, colours)

    monkeypatch.setattr(Comparison, "figure", spy)
    monkeypatch.setattr(Sheet, "text", text)
    monkeypatch.setattr(Sheet, "image", image)
    return calls


def test_each_column_is_what_its_command_writes(cli, scan_file, drawn):
    flags = ["--option", "levels=3", "--option", "filter_cutoff=(0, 9)", "--darks", "90"]
    printed = cli("compare", "scan.h5", "figure.png", "--row", 19, *flags)
    comparison = drawn[0].comparison
    commands = [text[3:] for text in drawn[0].texts if "nabu-rings correct" in text]
    assert {result.method for result in comparison.results} == set(METHODS)
    for result, command in zip(comparison.results, commands, strict=True):
        assert command in printed
        cli(*shlex.split(command)[1:], "--overwrite")
        written = -np.log(open_scan("corrected.h5").read(19, 20)[:, 0])
        np.testing.assert_allclose(result.sinogram, written, atol=2e-4)
        assert abs(result.sinogram - comparison.uncorrected).max() > 0.01


def test_the_saved_figure_shows_rings_before_and_fewer_after(cli, scan_file, simulation, drawn):
    cli("compare", scan_file, "figure.png", "--method", "auto")
    comparison = drawn[0].comparison
    assert comparison.geometry.axis == pytest.approx(simulation.axis, abs=0.3)
    versions = [simulation.perfect[:, 20], comparison.uncorrected]
    perfect = Row(20, versions, comparison.geometry).panels(figure.PANEL)["centre"].images[0]
    expected = comparison.shown.panels(figure.PANEL)["centre"].scale(perfect)
    greys = np.asarray(Image.open("figure.png").convert("L")) / 255
    assert len(drawn[0].corners) == 7
    before, after = (
        np.std(greys[top:, left:][: figure.PANEL, : figure.PANEL] - expected)
        for left, top in drawn[0].corners[4:6]
    )
    assert after < before / 2


def test_an_array_prints_briefly_and_shows_its_figure(simulation):
    sinograms = simulation.striped[:, :3].swapaxes(0, 1)
    seen = compare(sinograms, methods="munch", angles=simulation.angles, data_kind="attenuation")
    np.testing.assert_allclose(
        seen.results[0].sinogram, remove_rings(sinograms[1], "munch"), atol=1e-5
    )
    assert len(repr(seen)) < 120 and "munch" in repr(seen)
    assert Image.open(io.BytesIO(seen._repr_png_())).width > 2 * figure.PANEL


def test_a_volume_in_a_file_or_an_array(cli, simulation):
    geometry = Geometry(simulation.angles, simulation.axis, 128)
    volume = np.array([reconstruct(simulation.striped[:, z], geometry, 120, 120) for z in range(3)])
    tifffile.imwrite("recon.tif", volume[:, 10:], photometric="minisblack")
    printed = cli("compare", "recon.tif", "figure.png", "--slices", "--option", "strength=0.5")
    cli(*shlex.split(printed.split("nabu-rings")[1].splitlines()[0]))
    [result] = compare(volume[:, 10:], strength=0.5).results
    np.testing.assert_allclose(result.sinogram, tifffile.imread("corrected.tif")[1], atol=1e-7)
    assert not np.array_equal(result.sinogram, volume[1, 10:])


def test_values_are_combined_for_the_methods_that_have_them(scan_file):
    subject = Subject(scan_file, sigma=[1, 2], levels=[3, 4], snr=2)
    trials = plan_trials(subject, ["munch", "vo", "auto"])
    assert [(method, *options.values()) for method, options in trials] == [
        *[("munch", sigma, levels) for sigma in (1, 2) for levels in (3, 4)],
        ("vo", 2),
        ("auto",),
    ]
    assert plan_trials(Subject(scan_file, protect=[]), ["auto"]) == [("auto", {"protect": []})]
    with pytest.raises(OptionError, match="24 results at most"):
        compare(scan_file, None, "munch", sigma=[*range(1, 1000)], levels=[*range(1, 1000)])


@pytest.mark.parametrize(("method", "max_rows"), [("vo", 1), ("auto", 16)])
def test_only_the_rows_needed_are_read(scan_file, monkeypatch, method, max_rows):
    monkeypatch.setattr(sys.modules[plan_trials.__module__], "FITTED_VALUES", 0)  # as if large
    read, sizes = Frames.read, []

    def spy(frames, rows, *buffer):
        sizes.append(len(rows) * (len(frames) == 150))
        return read(frames, rows, *buffer)

    def survey(subject, own=Subject.survey):
        own(subject)  # it samples the scan, and of so small a one it takes all
        monkeypatch.setattr(Frames, "read", spy)

    monkeypatch.setattr(Subject, "survey", survey)
    notes = compare(scan_file, None, method, row=3).notes
    assert any("preview" in note for note in notes) == (method == "auto")
    assert 0 < sum(sizes) <= max_rows


def test_the_back_ends_agree(scan_file, backend):
    result, expected = (
        compare(scan_file, None, "munch", backend=name) for name in (backend, "cpu")
    )
    assert result.backend == backend
    np.testing.assert_allclose(result.results[0].sinogram, expected.results[0].sinogram, atol=1e-4)


def test_axis_and_span_are_taken_as_given(cli, scan_file, drawn):
    cli("compare", scan_file, "figure.SVG", "--axis", 40.5, "--span", 360, *QUICK)
    geometry = drawn[0].comparison.geometry
    assert (geometry.axis, geometry.angles[75]) == (40.5, 180)
    assert "<svg" in Path("figure.SVG").read_text()
    assert drawn[0].comparison.figure("pdf").startswith(b"%PDF")


@pytest.mark.parametrize("shape", [(8, 8), (9, 301)])
def test_a_blank_sinogram_gives_a_figure_and_a_warning(cli, drawn, shape):
    tifffile.imwrite("blank.tif", np.zeros(shape, "f"))
    assert "--axis" in cli("compare", "blank.tif", "figure.png", *QUICK)
    assert any("axis was not found" in text for text in drawn[0].texts)


@pytest.mark.skipif(os.name != "posix", reason="other systems refuse such a name")
def test_an_odd_name_stays_text(cli, scan_file, drawn):
    name = "-$\\frac$ 样品; touch x'.h5"
    scan_file.rename(name)
    printed = cli("compare", *QUICK, "--", name, "figure.png")
    assert f"{name}, row 20" in drawn[0].texts
    [command] = [line.split("sinogram:")[1] for line in printed.splitlines() if "sinogram:" in line]
    assert shlex.split(command)[2] == f"./{name}"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["scan.h5", "figure.png", "--row", "40"], "from 0 to 39"),
        (["scan.h5", "figure.png", "--axis", "128"], "axis must be a number from 0 to 127"),
        (["scan.h5", "figure.png", "--span", "nan"], "span must be"),
        (["scan.h5", "figure.png", "--option", "sigmaa=1"], "did you mean 'sigma'"),
        (["scan.h5", "figure.png", "--option", "sigma=0"], "sigma must be"),
        (["scan.h5", "figure.png", "--method", "vo", "--option", "sigma=1"], "no option 'sigma'"),
        (["scan.h5", "scan.h5", "--overwrite"], "must end in .png"),
        (["scan.h5", "link.png", "--overwrite"], "is the input"),
        (["scan.h5", "old.png"], "give --overwrite"),
        (["scan.h5", "missing/figure.png"], "does not exist"),
        (["tiny.h5", "figure.png"], "at least 8 angles"),
    ],
)
def test_bad_requests_are_refused_and_nothing_is_touched(cli, scan_file, words, message):
    os.link(scan_file, "link.png")
    Path("old.png").write_text("kept")
    with h5py.File("tiny.h5", "w") as file:
        file["data"] = np.ones((3, 50))
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in cli("compare", *words, status=2)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_failed_save_keeps_the_old_figure(cli, scan_file, monkeypatch):
    def fail(path, content):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fail)
    Path("old.png").write_text("kept")
    assert "No space left" in cli("compare", scan_file, "old.png", "--overwrite", *QUICK, status=2)
    assert sorted(os.listdir()) == ["old.png", "scan.h5"]
    assert Path("old.png").read_text() == "kept"
