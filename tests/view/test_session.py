"""What the viewer computes, with no browser."""

import shlex
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile

from nabu_rings import DetectorModel, InputError, OptionError, open_scan, remove_rings  # noqa: F401
from nabu_rings.report.geometry import Geometry
from nabu_rings.report.slices import reconstruct
from nabu_rings.viewer import pictures
from nabu_rings.viewer.pointing import Box, Selection, select
from nabu_rings.viewer.saving import Saver

from ..report.test_slices import HALF, WHOLE, projections, truth
from .conftest import settled

AXIS = 101.5
AS_IT_IS = {"data_kind": "attenuation"}


def mark(session, name, rows, columns):
    session.change(session.settings.marking(name, Selection(rows, columns), session.subject))


def test_what_is_shown_is_what_the_command_writes(viewing, scan_file, cli):
    session = viewing("scan.h5", darks=90, max_memory="40MB")._session
    saver = Saver(session)
    mark(session, "protect", range(40), range(30, 34))
    assert "--option protect=30:34" in saver.command()
    mark(session, "bad_pixels", range(19, 21), range(32, 36))
    session.set_strength(0.8)
    session.look_at(kind="Sinogram")
    before, after = settled(session).versions
    assert saver.command() is None
    saver.save("my marks")
    cli(*shlex.split(saver.command())[1:])
    written = -np.log(open_scan("corrected.h5").read())
    np.testing.assert_allclose(after, written[:, 20], atol=2e-6)
    assert np.array_equal(after[:, 30:32], before[:, 30:32])
    assert abs(after - before)[:, 32:36].std(axis=0).min() > 0.001

    model = DetectorModel.load("my marks/detector.h5")
    np.testing.assert_allclose(
        -np.log(model.apply(open_scan("scan.h5").read())), written, atol=2e-6
    )

    session.look_at(kind="Projection", frame=77)
    np.testing.assert_allclose(settled(session).versions[1], written[77], atol=2e-6)


@pytest.mark.parametrize("method", ["auto", "munch"])
def test_an_array_gets_a_python_call(viewing, simulation, method):
    data, angles = np.exp(-simulation.striped[:, :6]), simulation.angles
    session = viewing(data, method, layout="projections", angles=angles)._session
    session.look_at(kind="Sinogram")
    shown = settled(session).versions[1]
    called = eval(Saver(session).command())
    np.testing.assert_allclose(shown, -np.log(called[:, 3]), atol=1e-3)


@pytest.mark.parametrize("angles", [HALF, HALF + 100, WHOLE], ids=["half", "turned", "whole"])
def test_a_click_on_a_ring_finds_its_column(viewing, angles):
    sinogram = projections(angles, AXIS) / 50
    sinogram[:, [50, 171]] += 0.1
    session = viewing(sinogram, "titarenko", angles=angles, **AS_IT_IS)._session
    picture = settled(session)
    removed = np.nan_to_num(abs(picture.versions[0] - picture.versions[1]))
    y, x = (picture.origin[0] + picture.step[0] * np.indices(removed.shape)).reshape(2, -1)
    for column in (50, 171):
        on_ring = np.flatnonzero(abs(np.hypot(y, x) - abs(column - AXIS)) < 2)
        strongest = on_ring[np.argsort(-removed.flat[on_ring])[:60]]
        clicks = [Box(x[i] + 1, x[i] + 1, y[i], y[i], slack=2.5) for i in strongest]
        found = [select(session.rows, session.place, click, 0) for click in clicks]
        assert np.mean([each.columns == range(column, column + 1) for each in found]) > 0.9
        assert 203 - column in [each.mirrored[0] for each in found]


def test_paganins_filter_is_that_of_the_whole_frames(viewing, simulation):
    data = simulation.striped[::5]
    flags = {"layout": "projections", "max_memory": "1MB"}
    session = viewing(data, "mean-subtraction", **flags, **AS_IT_IS)._session
    mirrored = np.pad(np.exp(-data), ((0, 0), (0, 40), (0, 128)), "symmetric")
    squares = np.fft.fftfreq(80)[:, None] ** 2 + np.fft.fftfreq(256) ** 2
    expected = -np.log(np.fft.ifft2(np.fft.fft2(mirrored) / (1 + (6 * np.pi) ** 2 * squares)).real)
    session.look_at(kind="Sinogram", row=5, paganin=3)
    np.testing.assert_allclose(settled(session).versions[0], expected[:, 5, :128], atol=1e-3)
    session.look_at(kind="Projection", frame=4)
    np.testing.assert_allclose(settled(session).versions[0], expected[4, :40, :128], atol=1e-4)


@pytest.mark.parametrize("width", [512, 64])
def test_the_vertical_slice_is_the_sample(viewing, monkeypatch, width):
    monkeypatch.setattr(pictures, "VERTICAL_WIDTH", width)
    heights = np.array([1, 0.5, 0.25])[:, None]
    data = heights[..., None] * projections(HALF, AXIS) / 50
    session = viewing(data, "titarenko", angles=HALF, **AS_IT_IS)._session
    session.look_at(kind="Vertical slice")
    picture = settled(session)
    size = picture.versions[0].shape[1]
    expected = heights * truth(size * picture.step[1], size)[size // 2]
    np.testing.assert_allclose(50 * picture.versions[0], expected, atol=0.03)


def test_a_new_strength_shows_at_once_and_a_drag_is_one_step(viewing, simulation):
    session = viewing(simulation.striped[:, :4], layout="projections", **AS_IT_IS)._session
    first, whole = session.settings, settled(session).versions[1]
    defects = session.rows.model.defects
    session.set_strength(0.9)
    session.set_strength(0.5)
    at_once = session.shown[2].versions[1]
    np.testing.assert_allclose(at_once, settled(session).versions[1], atol=2e-5)
    assert np.nanmax(abs(at_once - whole)) > 1e-3
    assert session.rows.model.defects is defects
    session.undo()
    assert session.settings is first


def test_a_wrong_setting_is_named_and_not_taken(viewing, scan_file):
    session = viewing(scan_file, "munch")._session
    good = session.settings
    for wrong, words in [({"options": {"sigma": -1}}, "sigma must"), ({"axis": "x"}, "axis must")]:
        with pytest.raises(OptionError, match=words):
            session.change(replace(good, **wrong))
        assert (session.settings, session.history) == (good, [])


def test_blank_frames_are_left_out(viewing, scan_file):
    with h5py.File(scan_file, "r+") as file:
        file["exchange/data"][140:] = 0
    session = viewing(scan_file, "munch")._session
    assert np.isfinite(settled(session).versions[1]).any()
    session.look_at(kind="Sinogram")
    assert settled(session).versions[1].shape == (140, 128)


def test_saving_replaces_only_its_own_files(viewing, simulation):
    Path("frames").mkdir()
    for i, frame in enumerate(simulation.striped[::5]):
        tifffile.imwrite(f"frames/proj_{i:03}.tif", frame)
    session = viewing("frames", "munch", layout="projections", **AS_IT_IS)._session
    saver = Saver(session)
    mark(session, "protect", range(3), range(5))
    for inside in ("frames", "frames/new"):
        with pytest.raises(InputError, match="part of the input"):
            saver.save(inside)
    saver.save("marks")
    mark(session, "protect", range(3), range(7))
    saver.save("marks")
    assert tifffile.imread("marks/protect.tif").sum() == 21
    Path("marks/protect.tif").write_text("the user's own")
    with pytest.raises(InputError, match="not from this viewer"):
        saver.save("marks")
    assert Path("marks/protect.tif").read_text() == "the user's own"
    assert len(list(Path("frames").iterdir())) == 30


def test_a_volume(viewing, simulation, cli):
    geometry = Geometry(simulation.angles, simulation.axis, 128)
    volume = np.array([reconstruct(simulation.striped[:, z], geometry, 120, 120) for z in range(4)])
    tifffile.imwrite("recon.tif", volume, photometric="minisblack")
    session = viewing("recon.tif")._session
    saver = Saver(session)
    ring = select(session.rows, session.place, Box(90, 90, 60, 60, slack=3), 0)
    session.change(
        replace(session.settings.marking("protect", ring, session.subject), axis=(60, 60))
    )
    session.set_strength(0.5)
    before, after = settled(session).versions
    on_ring = abs(np.hypot(*np.indices((120, 120)) - 60) - 30) < 2
    assert np.array_equal(after[on_ring], before[on_ring])
    assert not np.array_equal(after, before)
    saver.save("marks")
    cli(*shlex.split(saver.command())[1:])
    written = tifffile.imread("corrected.tif")
    np.testing.assert_allclose(after, written[2], atol=1e-7)
    session.look_at(kind="Vertical slice")
    np.testing.assert_allclose(settled(session).versions[1], written[:, 60], atol=1e-7)
