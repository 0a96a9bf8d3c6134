"""Outputs, as other programs read them."""

import json
import os
from dataclasses import replace

import h5py
import numpy as np
import pytest

import nabu_rings
from nabu_rings import OptionError, correct_file, open_scan
from nabu_rings.io.hdf5 import datasets
from nabu_rings.io.raw import RawImages
from nabu_rings.io.writer import Target
from nabu_rings.pipeline.files.processing import make_processing

from ..pipelines import nabu_runs
from ..synthetic import distance
from . import scans
from .test_safety import interrupt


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
    scans.correct(scan_file, output := scan_file.with_name("out.nx"), pixel_size="2um")
    config = nabu_runs.settings(output, output.with_name("volume"), "")
    sinograms, _ = nabu_runs.sinograms_of(config, monkeypatch)
    assert distance(sinograms, scans.filtered(raw.attenuation).swapaxes(0, 1)) < 1e-5


@pytest.mark.parametrize(
    ("name", "asked", "compression"),
    [
        *(("out.h5", None, compression) for compression in ("none", "gzip", "lz4")),
        ("out.nx", None, "zstd"),
        ("out.h5", "hdf5", "gzip"),
        ("out.tif", None, "gzip"),
        ("out.tif", None, "none"),
        ("folder", "tiff", "zstd"),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "uint16"])
def test_types_and_compressions_resume_and_open_again(
    raw, scan_file, name, asked, compression, dtype, monkeypatch
):
    monkeypatch.setattr(datasets, "TARGET_CHUNK_BYTES", 512)  # several to a frame
    output = scan_file.with_name(name)
    arguments = {"format": asked, "compression": compression, "dtype": dtype}
    interrupt(scan_file, output, max_memory=1, **arguments)
    values = scans.correct(scan_file, output, resume=True, **arguments)
    air = 32768 if dtype == "uint16" else 1
    assert values.dtype == dtype
    np.testing.assert_allclose(values / air, raw.expected(), rtol=2e-5, atol=(air > 1) / air)
    scan = open_scan(output)
    assert (scan.projections.compressed_chunk_shape is None) == (compression == "none")
    found = make_processing(scan, "munch").attenuation(range(5))
    np.testing.assert_allclose(found, -np.log(values / air), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("out.tif", {"compression": "lz4"}, "tiff cannot be compressed with lz4"),
        ("out.tif", {"dtype": "uint16", "data_kind": "attenuation"}, "cannot hold attenuation"),
        ("out.h5", {"dtype": "int8"}, "dtype must be one of"),
        ("out.fitz", {}, r"\.fitz files are not written"),
        ("out.mrc", {"format": "tiff"}, "not written"),
        ("out.h5", {"format": "tiff"}, "cannot be named"),
    ],
)
def test_outputs_that_cannot_be_written(tmp_path, raw, name, arguments, cause):
    source = scans.write_hdf5(tmp_path / "scan.h5", data=raw.attenuation)
    with pytest.raises(OptionError, match=cause):
        correct_file(source, tmp_path / name, "munch", **arguments)


@pytest.mark.parametrize("name", ["out", "out.dat", "bone_1.5um", "scan.v2"])
def test_names_with_no_suffix_or_the_inputs_own_keep_its_format(scan_file, name):
    source = scan_file.rename(scan_file.with_suffix(".dat"))
    assert correct_file(source, source.with_name(name), "munch").format == "dxchange"


@pytest.mark.filterwarnings("error")
def test_the_record_of_a_zarr_store_is_beside_it_and_is_also_found_inside(scan_file, tmp_path):
    zarr, store = pytest.importorskip("zarr"), tmp_path / "out.ome.zarr"
    correct_file(scan_file, store, "mean-subtraction")
    assert [name for name, _ in zarr.open(store, mode="r").members()] == ["0"]
    assert "already" in " ".join(open_scan(store).notes)
    (tmp_path / "out.ome.zarr.nabu_rings.h5").rename(store / "nabu_rings.h5")  # as 0.1.0 wrote it
    assert "already" in " ".join(open_scan(store).notes)
    correct_file(scan_file, store, "mean-subtraction", overwrite=True)
    assert not (store / "nabu_rings.h5").exists()


def test_rows_that_several_machines_write_are_not_widened_to_pages(tmp_path, monkeypatch):
    flags, real_open = [], os.open
    (tmp_path / "a").write_bytes(bytes(24))
    target = Target(RawImages.in_a_row(tmp_path / "a", 0, (2, 3, 4), "u1"), "projections")
    monkeypatch.setattr(os, "open", lambda path, how: flags.append(how) or real_open(path, how))
    for row, each in enumerate([target, target.shared()]):
        each.write(range(row, row + 1), np.full((2, 1, 4), row + 1))
    assert [bool(how & os.O_DSYNC) for how in flags] == [False, True]
    assert target.read(range(2), range(3))[1, :, 0].tolist() == [1, 2, 0]


def test_tomoscan_reads_the_cone_beam_of_an_nxtomo(scan_file, tmp_path):
    scan_class = pytest.importorskip("tomoscan.esrf.scan.nxtomoscan").NXtomoScan
    scan = replace(open_scan(scan_file), pixel_size=2e-6, source_distance=0.1, distance=0.3)
    read = scan_class(str(correct_file(scan, tmp_path / "out.nx", "munch").output), "entry0000")
    sizes = read.sample_x_pixel_size, read.detector_x_pixel_size
    assert sizes == pytest.approx((2e-6, 8e-6))
    assert (read.source_sample_distance, read.sample_detector_distance) == pytest.approx(
        (-0.1, 0.3)
    )


@pytest.mark.parametrize(("name", "angles"), [("out", None), ("out", "0:180"), ("out.h5", None)])
def test_frames_after_a_gap_keep_their_angles(tmp_path, raw, name, angles):
    folder, kept = scans.write_tiffs(tmp_path / "in", raw.projections), np.r_[:20, 25:48]
    for number in range(20, 25):
        (folder / f"proj_{number}.tif").unlink()
    output = correct_file(folder, tmp_path / name, "mean-subtraction", angles=angles).output
    scan = open_scan(output, angles=None if angles else "0:180")
    np.testing.assert_allclose(scan.angles, raw.angles[kept])
    assert output.is_file() or [
        int(file.stem[-5:]) for file in scan.files if file.suffix == ".tif"
    ] == list(kept)
