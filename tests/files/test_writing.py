"""Outputs, as other programs read them."""

import json

import h5py
import numpy as np
import pytest

import nabu_rings
from nabu_rings import correct_file, open_scan

from ..pipelines import nabu_runs
from ..synthetic import distance
from . import scans


@pytest.mark.parametrize(
    ("name", "asked", "written"),
    [
        ("out.h5", None, "dxchange"),
        ("out.Nxs", None, "nxtomo"),
        ("out.TIF", None, "tiff"),
        ("out.h5", "nxtomo", "nxtomo"),
        ("out.h5", "hdf5", "hdf5"),
        ("folder", "tiff", "tiff"),
    ],
)
def test_every_format_holds_the_result_and_opens_again(raw, scan_file, name, asked, written):
    output = scan_file.with_name(name)
    scans.assert_close(scans.correct(scan_file, output, format=asked), raw.expected())
    scan = open_scan(output)
    assert (scan.format, scan.shape) == (written, raw.projections.shape)
    np.testing.assert_allclose(scan.angles, raw.angles)
    twice = scans.correct(output, scan_file.with_name("twice.h5"), format="dxchange")
    scans.assert_close(twice, np.exp(-scans.filtered(scans.filtered(raw.attenuation))))


def test_the_record_says_how_it_was_made(scan_file, tmp_path):
    correct_file(scan_file, tmp_path / "out.h5", "vo", backend="cpu", sm_size=5, rows="1:3")
    with h5py.File(tmp_path / "out.h5") as file:
        record = file["nabu_rings"]
        text = {
            name: record[name].asstr()[()] for name in ("version", "method", "options", "source")
        }
        assert record["format_version"][()] == 1
    assert (text["version"], text["method"]) == (nabu_rings.__version__, "vo")
    options = {"snr": 3.0, "la_size": 51, "sm_size": 5, "drop_ratio": 0.1, "dim": 1}
    assert json.loads(text["options"]) == options
    assert json.loads(text["source"]).items() >= {"path": str(scan_file), "rows": [1, 3]}.items()


def test_the_maps_of_auto_are_saved(scan_file, tmp_path):
    done = correct_file(scan_file, tmp_path / "out.h5", backend="cpu")
    assert done.method == "auto" and done.maps["repaired"].any()
    for name in ("offsets", "repaired", "axis", "dead_pixels"):
        saved = scans.read(done.output, f"nabu_rings/maps/{name}")
        np.testing.assert_array_equal(saved, done.maps[name])


def test_viewers_are_led_to_the_frames(scan_file, tmp_path):
    with h5py.File(correct_file(scan_file, tmp_path / "out.nx", "munch").output) as group:
        while "default" in group.attrs:
            group = group[group.attrs["default"]]
        assert group.attrs["NX_class"] == "NXdata"
        assert group[group.attrs["signal"]].shape == (50, 5, 64)


def test_stale_caches_of_nabu_are_warned_of(scan_file, tmp_path):
    (tmp_path / "out_flats.hdf5").touch()
    warnings = correct_file(scan_file, tmp_path / "out.nx", "munch").warnings
    assert any("out_flats.hdf5" in warning for warning in warnings)


@pytest.fixture
def renamed_output(tmp_path, raw):
    """From a scan written by the nxtomo library, which is then deleted."""
    pytest.importorskip("nxtomo")
    source = nabu_runs.write_scan(tmp_path, raw)
    correct_file(source, tmp_path / "out.nx", "munch", backend="cpu")
    source.unlink()
    return (tmp_path / "out.nx").rename(tmp_path / "renamed.nx")


def test_tomoscan_reads_our_nxtomo(renamed_output, raw):
    scan = pytest.importorskip("tomoscan.esrf.scan.nxtomoscan").NXtomoScan(
        str(renamed_output), "entry0000"
    )
    assert (len(scan.darks), len(scan.flats), len(scan.projections)) == (1, 1, 48)
    np.testing.assert_allclose(scan.rotation_angle[2:], raw.angles)
    found = scan.energy, scan.sample_x_pixel_size, scan.sample_detector_distance
    assert found == pytest.approx((20, 6.5e-6, 0.1))


def test_nabu_with_its_defaults_gets_the_corrected_sinograms(renamed_output, raw, monkeypatch):
    pytest.importorskip("nabu")
    config = nabu_runs.settings(renamed_output, renamed_output.parent / "volume", "")
    sinograms, _ = nabu_runs.sinograms_of(config, monkeypatch)
    assert distance(sinograms, scans.filtered(raw.attenuation).swapaxes(0, 1)) < 1e-5


def test_nabu_with_its_defaults_reads_an_nxtomo_made_from_dxchange(scan_file, raw, monkeypatch):
    pytest.importorskip("nabu")
    scans.correct(scan_file, output := scan_file.with_name("out.nx"))
    config = nabu_runs.settings(output, output.with_name("volume"), "")
    sinograms, _ = nabu_runs.sinograms_of(config, monkeypatch)
    assert distance(sinograms, scans.filtered(raw.attenuation).swapaxes(0, 1)) < 1e-5
