"""Zarr, OME-Zarr, NumPy files and time series, written and read back with their own libraries."""

import sys

import numpy as np
import pytest

from nabu_rings import BackendError, InputError, OptionError, correct_file, open_scan
from nabu_rings.io.formats import find_reader

from ..files import scans
from ..files.test_safety import interrupt

zarr = pytest.importorskip("zarr", "3")


def correct(source, output, **arguments):
    return correct_file(source, output, "munch", backend="cpu", **arguments)


def write_exchange(path, raw, **storage):
    group = zarr.open_group(path, zarr_format=storage.pop("zarr_format", 3))
    for name, values in [("", raw.projections), ("_white", raw.flats), ("_dark", raw.darks)]:
        group.create_array(f"exchange/data{name}", data=values, **storage)
    group.create_array("exchange/theta", data=np.radians(raw.angles))
    return path


def write_ome(path, values, names, zarr_format):
    """Two levels, of which the second takes every other pixel."""
    axes = [{"name": name, "unit": "micrometer"} for name in names]
    steps = [{"type": "scale", "scale": [1] * (len(names) - 1) + [2.5]}]
    levels = [{"path": f"s{i}", "coordinateTransformations": steps} for i in range(2)]
    about = {"multiscales": [{"axes": axes, "datasets": levels}]}
    attributes = about if zarr_format == 2 else {"ome": about}
    group = zarr.create_group(path, zarr_format=zarr_format, attributes=attributes)
    group.create_array("s0", data=values)
    group.create_array("s1", data=values[..., ::2, ::2])
    return path


@pytest.mark.parametrize(
    "storage",
    [{"zarr_format": 2, "chunks": (20, 2, 40)}, {"chunks": (12, 2, 64), "shards": (24, 4, 64)}],
)
def test_zarr_with_flats_is_corrected_and_copied(tmp_path, raw, slab_height, storage):
    source = write_exchange(tmp_path / "in.zarr", raw, **storage)
    slab_height(2)
    correct(source, tmp_path / "out.zarr", compression="zstd")
    written = zarr.open_array(tmp_path / "out.zarr")
    scans.assert_close(written[:], raw.expected())
    np.testing.assert_allclose(written.attrs["theta"], raw.angles)

    correct(source, tmp_path / "copy.zarr", like_input=True)
    before, after = (zarr.open_group(p)["exchange"] for p in (source, tmp_path / "copy.zarr"))
    assert after["data"].metadata == before["data"].metadata
    np.testing.assert_array_equal(after["data_white"][:], raw.flats)
    dark = np.median(raw.darks, axis=0)
    counts = dark + raw.expected() * (np.median(raw.flats, axis=0) - dark)
    np.testing.assert_allclose(after["data"][:], counts, atol=1.1)


@pytest.mark.parametrize(("names", "zarr_format"), [("tczyx", 2), ("tyx", 3)])
def test_a_copy_of_ome_zarr_has_no_rings_in_its_smaller_level(tmp_path, raw, names, zarr_format):
    values = raw.attenuation.astype(np.float32)[:, :4]
    stored = values[:, None, None] if len(names) == 5 else values
    scan = open_scan(write_ome(tmp_path / "in.zarr", stored, names, zarr_format))
    assert (scan.format, scan.shape) == ("ome-zarr", values.shape)
    assert scan.pixel_size == pytest.approx(2.5e-6)
    correct(scan, tmp_path / "out.zarr", like_input=True, data_kind="attenuation")
    group, expected = zarr.open_group(tmp_path / "out.zarr"), scans.filtered(values)
    np.testing.assert_allclose(group["s0"][:].squeeze(), expected, atol=1e-5)
    means = expected.reshape(48, 2, 2, 32, 2).mean(axis=(2, 4))
    np.testing.assert_allclose(group["s1"][:].squeeze(), means, atol=1e-5)


def test_ome_zarr_is_resumed_and_opens_again(scan_file, tmp_path, raw, monkeypatch):
    monkeypatch.setattr("nabu_rings.io.zarr.SMALLEST_LEVEL", 32)
    output, given = tmp_path / "out.ome.zarr", {"max_memory": 1, "pixel_size": "2um"}
    interrupt(scan_file, output, **given)
    assert (
        "resuming: 2 of 5 rows are done" in correct(scan_file, output, resume=True, **given).notes
    )
    group = zarr.open_group(output)
    scans.assert_close(group["0"][:], raw.expected())
    scans.assert_close(group["1"][:, 2], raw.expected()[:, 4].reshape(48, 32, 2).mean(axis=2))
    (image,) = group.attrs["ome"]["multiscales"]
    assert image["datasets"][1]["coordinateTransformations"][0]["scale"] == [1, 4, 4]
    again = open_scan(output)
    assert (again.layout, again.data_kind) == ("projections", "transmission")
    np.testing.assert_array_equal(again.angles, raw.angles)


def test_flats_inside_a_copied_array_stay(tmp_path, raw):
    frames = np.concatenate([raw.flats, raw.projections])
    zarr.create_array(tmp_path / "in.zarr", data=frames, chunks=(10, 5, 64))
    correct(tmp_path / "in.zarr", tmp_path / "out.zarr", flats="0:3", like_input=True)
    written, flat = zarr.open_array(tmp_path / "out.zarr")[:], np.median(raw.flats, axis=0)
    np.testing.assert_array_equal(written[:3], raw.flats)
    expected = flat * np.exp(-scans.filtered(-np.log(raw.projections / flat)))
    np.testing.assert_allclose(written[3:], expected, atol=1.1)


def test_damaged_zarr_is_named(tmp_path, raw):
    source = write_exchange(tmp_path / "in.zarr", raw, chunks=(24, 5, 64))
    (source / "exchange/data/c/1/0/0").unlink()
    assert "1 of the 2 chunks" in open_scan(source).warnings[0]
    (source / "exchange/data/c/0/0/0").write_bytes(b"cut")
    with pytest.raises(InputError, match="exchange/data cannot be read as Zarr"):
        open_scan(source).read()
    (source / "zarr.json").write_text("{")
    with pytest.raises(InputError, match="cannot be read as Zarr"):
        open_scan(source)


def test_a_missing_package_is_named_with_its_extra(scan_file, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "zarr", None)
    with pytest.raises(BackendError, match=r"nabu_rings\[zarr\]"):
        correct(scan_file, tmp_path / "out.zarr")
    assert list(tmp_path.iterdir()) == [scan_file]


@pytest.mark.parametrize("store", [np.asarray, np.asfortranarray, lambda a: a.astype(">u2")])
def test_npy(tmp_path, raw, slab_height, store):
    slab_height(2)
    given = {name: tmp_path / f"{name}.npy" for name in ("flats", "darks", "angles")}
    for name, path in given.items():
        np.save(path, getattr(raw, name))
    np.save(source := tmp_path / "in.npy", store(raw.projections))
    correct(source, tmp_path / "out.npy", **given)
    scans.assert_close(np.load(tmp_path / "out.npy"), raw.expected())
    np.testing.assert_array_equal(open_scan(tmp_path / "out.npy").angles, raw.angles)
    source.write_bytes(source.read_bytes()[:-1])
    with pytest.raises(InputError, match="truncated"):
        open_scan(source)


@pytest.mark.parametrize("name", ["series.npy", "series.zarr", "series.h5"])
def test_each_time_point_is_a_scan(tmp_path, raw, name):
    path, series = tmp_path / name, np.stack([raw.projections + t for t in range(3)])
    flats, angles = np.stack([raw.flats + t for t in range(3)]), raw.angles + np.c_[0:540:180]
    if name.endswith("npy"):
        np.save(path, series)
    elif name.endswith("zarr"):
        write_exchange(path, scans.Raw(series, flats, raw.darks, angles), chunks="auto")
        zarr.open_array(path / "exchange/theta").attrs["units"] = "rad"
    else:
        scans.write_dxchange(path, scans.Raw(series, flats, raw.darks, angles), compression="gzip")
    with pytest.raises(InputError, match=r"holds 3 scans.*\[2\]"):
        open_scan(path)
    scan = open_scan(path, dataset=find_reader(path).datasets(path)[2], layout="projections")
    np.testing.assert_array_equal(scan.read(1, 3), series[2, :, 1:3])
    if not name.endswith("npy"):
        np.testing.assert_allclose(scan.angles, angles[2])
        np.testing.assert_array_equal(scan.flats[0].frames.read(range(5)), flats[2])
        assert len(scan.darks[0].frames) == 5
        assert correct(scan, tmp_path / "out.h5").format == "dxchange"


@pytest.mark.parametrize("name", ["out.fits", "out.edf", "out.txrm", "out.png"])
def test_an_unknown_suffix_is_refused(scan_file, tmp_path, name):
    with pytest.raises(OptionError, match=r"files are not written.*\.zarr"):
        correct(scan_file, tmp_path / name)


def test_the_limit_must_hold_what_zarr_retains(tmp_path):
    """The slabs and the decompression alone would fit in it."""
    zarr.create_array(tmp_path / "a.zarr", shape=(64, 512, 1024), chunks=(64, 64, 64), dtype="u2")
    choices = {"layout": "projections", "data_kind": "attenuation", "max_memory": "42.5MB"}
    with pytest.raises(OptionError, match="needs at least"):
        correct(tmp_path / "a.zarr", tmp_path / "b.zarr", **choices)


@pytest.mark.parametrize("fill_value", [0, np.nan])
def test_a_lost_chunk_of_floats_is_refused_and_one_of_air_is_not(tmp_path, raw, fill_value):
    values = raw.attenuation.astype("f4")
    values[:30, :2] = fill_value  # zarr does not store these in the first 24 frames
    path, chunks = tmp_path / "a.zarr", (12, 2, 64)
    zarr.create_array(path, data=values, chunks=chunks, fill_value=fill_value)
    assert not (path / "c/1/0/0").exists()
    np.testing.assert_array_equal(open_scan(path).read(), values)
    (path / "c/2/1/0").unlink()
    with pytest.raises(InputError, match="lack chunks that others have"):
        open_scan(path)
