"""TIFF scans: one sinogram, many pages, and numbered frames."""

import numpy as np
import pytest
import tifffile

from nabu_rings import InputError, open_scan

from . import scans
from .test_reading_hdf5 import assert_holds


@pytest.mark.parametrize("name", ["sino.tif", "sino.TIF", "sino.tiff"])
@pytest.mark.parametrize(
    "options", [{}, {"byteorder": ">"}, {"compression": "zlib"}, {"tile": (16, 16)}]
)
def test_one_sinogram(tmp_path, raw, name, options):
    tifffile.imwrite(tmp_path / name, raw.projections[:, 0], **options)
    np.testing.assert_array_equal(open_scan(tmp_path / name).read(), raw.projections[:, :1])


@pytest.mark.parametrize(
    "options",
    [{}, {"bigtiff": True}, {"compression": "zlib"}, {"imagej": True, "truncate": True}],
)
def test_many_pages(tmp_path, raw, options):
    path = tmp_path / "stack.tif"
    tifffile.imwrite(path, raw.projections, **options)
    np.testing.assert_array_equal(open_scan(path, layout="projections").read(), raw.projections)
    np.testing.assert_array_equal(open_scan(path).read(), raw.projections)
    path.write_bytes(path.read_bytes()[:15000])
    with pytest.raises(InputError, match=r"stack\.tif"):
        open_scan(path)


@pytest.mark.parametrize("suffix", ["tif", "TIF", "tiff"])
def test_a_folder_with_its_flats_darks_and_angles(tmp_path, raw, suffix):
    folder = scans.write_tiffs(tmp_path / "scan [1]", raw.projections, f"run7_{{}}.{suffix}")
    scans.write_tiffs(folder, raw.flats.astype(np.float32), f"Flat_{{}}.{suffix}")
    scans.write_tiffs(folder / "darks", raw.darks, f"{{}}.{suffix}")
    (folder / "._run7_1.tif").write_bytes(b"left by macOS")
    np.savetxt(folder / "Angles.TXT", raw.angles)
    assert_holds(open_scan(folder), raw)
    given = {"flats": folder / "Flat_*", "darks": folder / "darks", "angles": folder / "Angles.TXT"}
    assert_holds(open_scan(folder / "run7_*", **given), raw)


def test_2000_unpadded_numbers_and_one_damaged_file(tmp_path):
    tifffile.imwrite(tmp_path / "frame.tif", np.full((1, 4), 0xABCD, "<u2"))
    template = (tmp_path / "frame.tif").read_bytes()
    folder = tmp_path / "scan"
    folder.mkdir()
    for number in range(2000):
        pixels = np.full(4, number, "<u2").tobytes()
        (folder / f"proj_{number}.tif").write_bytes(template.replace(b"\xcd\xab" * 4, pixels))
    np.testing.assert_array_equal(open_scan(folder).read()[:, 0, 0], np.arange(2000))

    for damaged in [template[:-3], template[:40], b"", b"not a TIFF"]:
        (folder / "proj_123.tif").write_bytes(damaged)
        with pytest.raises(InputError, match=r"proj_123\.tif"):
            open_scan(folder)


def test_damaged_compressed_pixels_name_their_file(tmp_path, raw):
    folder = scans.write_tiffs(tmp_path / "scan", raw.projections, compression="zlib")
    damaged = folder / "proj_30.tif"
    damaged.write_bytes(damaged.read_bytes()[:-200] + bytes(200))
    with pytest.raises(InputError, match=r"proj_30\.tif"):
        scans.correct(folder, tmp_path / "out")
    assert not list(tmp_path.glob("out*"))


def test_frames_of_different_types(tmp_path, raw):
    folder = scans.write_tiffs(tmp_path / "scan", raw.projections)
    tifffile.imwrite(folder / "proj_5.tif", raw.projections[5] + np.float32(0.5))
    expected = raw.projections + 0.5 * (np.arange(48) == 5)[:, None, None]
    np.testing.assert_array_equal(open_scan(folder).read(), expected)


def test_folders_that_are_doubtful(tmp_path, raw):
    folder = scans.write_tiffs(tmp_path / "scan", raw.projections)
    (folder / "proj_20.tif").unlink()
    assert "from 19 to 21" in open_scan(folder).warnings[0]
    for image, cause in [
        (raw.projections[20, :4], r"proj_20\.tif has an image of shape \(4, 64\)"),
        (np.zeros((5, 64, 3), np.uint8), r"proj_20\.tif is not a grey-level"),
    ]:
        tifffile.imwrite(folder / "proj_20.tif", image)
        with pytest.raises(InputError, match=cause):
            open_scan(folder)
    scans.write_tiffs(folder, raw.flats, "preview_{}.tif")
    with pytest.raises(InputError, match="several series"):
        open_scan(folder)
    with pytest.raises(InputError, match="no TIFF projections"):
        open_scan(folder / "other_*.tif")


def test_a_whole_scan_given_as_flats_and_darks_lends_only_its_own(tmp_path, raw):
    folder = scans.write_tiffs(tmp_path / "scan", raw.projections)
    scans.write_tiffs(folder, raw.flats, "flat_{}.tif")
    with pytest.raises(InputError, match="no TIFF darks"):
        open_scan(folder, darks=folder)
    scans.write_tiffs(folder, raw.darks, "dark_{}.tif")
    assert_holds(open_scan(folder / "proj*", flats=folder, darks=folder, angles=raw.angles), raw)
    with pytest.raises(InputError, match="both as projections and as flats"):
        open_scan(folder, flats=folder / "*.tif")


@pytest.mark.parametrize(
    ("early", "late"),
    [
        ("flat_before_", "flat_after_"),
        ("Flat_Before/image_", "Flat_After/image_"),
        ("flat_", "postFlat_"),
    ],
)
def test_flats_named_before_and_after_follow_a_fading_beam(tmp_path, early, late):
    beam = np.linspace(1000, 800, 54, dtype=np.float32)[:, None, None] * np.ones((2, 16), "f")
    folder = scans.write_tiffs(tmp_path / "scan", beam[3:-3] / 2)
    for name, flats in [(early, beam[:3]), (late, beam[-3:])]:
        scans.write_tiffs((folder / name).parent, flats, (folder / name).name + "{}.tif")
    scans.correct(folder, folder / "corrected")
    np.testing.assert_allclose(open_scan(folder / "corrected").read(), 0.5, rtol=1e-4)


def test_names_of_samples_and_outputs_are_not_taken_for_roles(tmp_path, raw):
    scans.write_tiffs(tmp_path / "scan/proj", raw.projections, "sinoatrial_node_{}.tif")
    scans.correct(tmp_path / "scan", tmp_path / "scan/corrected")
    np.testing.assert_array_equal(open_scan(tmp_path / "scan").read(), raw.projections)
    scans.write_tiffs(tmp_path / "scan/proj", raw.flats, "other{}.tif")
    with pytest.raises(InputError, match=r"such as '.*sinoatrial_node_\[0-9\]\*"):
        open_scan(tmp_path / "scan")


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "zlib", "rowsperstrip": 7, "predictor": True},
        {"compression": "lzw", "rowsperstrip": 50, "byteorder": ">"},
        {"compression": "zstd", "tile": (16, 32)},
        {"tile": (32, 16)},
    ],
)
def test_any_rows_of_strips_and_tiles(tmp_path, threads, options):
    threads(2)
    values = np.random.default_rng(0).integers(0, 60000, (9, 45, 70)).astype("u2")
    tifffile.imwrite(tmp_path / "a.tif", values, **options)
    scan = open_scan(tmp_path / "a.tif", layout="projections")
    for start, stop in [(0, 45), (6, 8), (7, 33), (44, 45)]:
        np.testing.assert_array_equal(scan.read(start, stop), values[:, start:stop])


def test_files_of_one_size_that_differ_in_their_tags_are_each_parsed(tmp_path):
    values = np.arange(-60, 60, dtype="i2").reshape(10, 3, 4)
    for i, frame in enumerate(values):
        order, kind = "<>"[i % 3 == 1], "iu"[i == 6]
        tifffile.imwrite(
            tmp_path / f"{i}.tif", frame.astype(f"{kind}2"), byteorder=order, metadata=None
        )
    np.testing.assert_array_equal(open_scan(tmp_path).read(), values)
