"""Every HDF5 layout gives the same `Scan`, and a broken one an error that names the file."""

import pickle
from dataclasses import replace

import h5py
import hdf5plugin
import numpy as np
import pytest

from nabu_rings import InputError, OptionError, open_scan
from nabu_rings.io.hdf5 import chunks

from . import scans


def assert_holds(scan, raw):
    rows = range(raw.projections.shape[1])
    assert scan.shape == raw.projections.shape
    np.testing.assert_array_equal(scan.read(), raw.projections)
    np.testing.assert_array_equal(scan.read(1, 3), raw.projections[:, 1:3])
    np.testing.assert_allclose(scan.angles, raw.angles, atol=1e-9)
    for all_series, frames in [(scan.flats, raw.flats), (scan.darks, raw.darks)]:
        found = np.concatenate([series.frames.read(rows) for series in all_series])
        np.testing.assert_array_equal(found, frames)


@pytest.mark.parametrize("group", ["exchange", "exchange1"])
@pytest.mark.parametrize("axes", ["theta:y:x", "y:theta:x"])
def test_dxchange(tmp_path, raw, axes, group):
    scan = open_scan(scans.write_dxchange(tmp_path / "scan.h5", raw, axes, group))
    assert (scan.format, scan.dataset) == ("dxchange", f"/{group}/data")
    assert_holds(pickle.loads(pickle.dumps(scan)), raw)


@pytest.mark.parametrize("dtype", [">u2", "u4", "i4", "f4", ">f8"])
def test_any_type_and_byte_order(tmp_path, raw, dtype):
    stored = replace(raw, projections=raw.projections.astype(dtype))
    assert_holds(open_scan(scans.write_dxchange(tmp_path / "scan.h5", stored)), raw)


@pytest.mark.parametrize("chunks", [(1, 5, 64), (7, 2, 16)])
@pytest.mark.parametrize("codec", [None, "gzip", "lzf", "Bitshuffle", "Blosc2", "Zstd"])
def test_chunked_and_compressed(tmp_path, raw, codec, chunks):
    storage = {"compression": codec}
    if codec and codec[0].isupper():
        storage = dict(getattr(pytest.importorskip("hdf5plugin"), codec)())
    path = scans.write_dxchange(tmp_path / "scan.h5", raw, chunks=chunks, **storage)
    assert_holds(open_scan(path), raw)


def test_a_filter_that_is_not_installed(tmp_path):
    with h5py.File(tmp_path / "scan.h5", "w") as file:
        file.create_dataset("data", (9, 9, 9), "u2", compression=511, allow_unknown_filter=True)
    with pytest.raises(InputError, match=r"scan\.h5 is compressed with HDF5 filter 511"):
        open_scan(tmp_path / "scan.h5")


def test_dxchange_with_numbers_in_place_of_flats_darks_and_angles(tmp_path, raw):
    path = scans.write_hdf5(
        tmp_path / "scan.h5",
        exchange__data=raw.projections,
        process__acquisition__flat_fields__flat_field_value=[20100.0],
        process__acquisition__dark_fields__dark_field_value=[100.0],
        process__acquisition__rotation__rotation_start=[0.0],
        process__acquisition__rotation__rotation_step=[3.75],
    )
    flat, dark = (np.full((1, 5, 64), value) for value in (20100, 100))
    assert_holds(open_scan(path), replace(raw, flats=flat, darks=dark))


@pytest.mark.parametrize("name", ["scan.nx", "SCAN.Nxs", "no suffix", "é [1]*.h5"])
def test_nxtomo_by_any_name(tmp_path, raw, name):
    scan = open_scan(scans.write_nxtomo(tmp_path / name, *scans.in_sequence(raw)))
    assert scan.format == "nxtomo"
    assert scan.pixel_size == pytest.approx(6.5e-6)
    assert_holds(scan, raw)


def test_invalid_and_alignment_frames_are_left_out(tmp_path, raw):
    frames, keys, angles = scans.in_sequence(raw)
    at = [20, len(keys), len(keys)]
    keys, control = np.insert(keys, at, [3, 0, 0]), np.insert(keys, at, [3, -1, -1])
    frames, angles = np.insert(frames, at, 7, axis=0), np.insert(angles, at, 90)
    path = scans.write_nxtomo(tmp_path / "scan.nx", frames, keys, angles)
    scans.write_hdf5(path, entry0000__instrument__detector__image_key_control=control)
    assert_holds(open_scan(path), raw)


@pytest.mark.parametrize("folder", ["", "/dls/i13/data/"])
def test_diamond(tmp_path, raw, folder):
    """Float keys, angles with no unit, and a link that may name where the frames once were."""
    frames, keys, angles = scans.in_sequence(raw)
    scans.write_hdf5(tmp_path / "pco1.hdf", entry__data=frames)
    link = h5py.ExternalLink(f"{folder}pco1.hdf", "/entry/data")
    path = scans.write_nxtomo(tmp_path / "1.nxs", link, keys * 1.0, angles, "entry1/tomo_entry")
    with h5py.File(path, "a") as file:
        del file["entry1/tomo_entry/sample/rotation_angle"].attrs["units"]
    assert_holds(open_scan(path), raw)

    with open(tmp_path / "pco1.hdf", "r+b") as file:
        file.truncate(9000)
    with pytest.raises(InputError, match=r"pco1\.hdf cannot be read"):
        open_scan(path)
    (tmp_path / "pco1.hdf").unlink()
    with pytest.raises(InputError, match=r"pco1\.hdf, which is missing"):
        open_scan(path)


@pytest.mark.parametrize("unit", ["rad", b"Radians", None])
def test_angles_in_radians(tmp_path, raw, unit):
    path = scans.write_dxchange(tmp_path / "scan.h5", replace(raw, angles=np.radians(raw.angles)))
    with h5py.File(path, "a") as file:
        del file["exchange/theta"].attrs["units"]
        file["exchange/theta"].attrs.update({"units": unit} if unit else {})
    assert_holds(open_scan(path), raw)


def test_several_entries(tmp_path, raw):
    other = scans.raw_scan(seed=1)
    path = scans.write_nxtomo(tmp_path / "scan.nx", *scans.in_sequence(raw))
    scans.write_nxtomo(path, *scans.in_sequence(other), entry="entry0001")
    with pytest.raises(InputError, match=r"--dataset.*: /entry0000/.*, /entry0001/"):
        open_scan(path)
    assert_holds(open_scan(path, dataset="entry0001"), other)
    assert_holds(open_scan(f"{path}::{scans.NX_DATA}"), raw)
    with pytest.raises(InputError, match="nothing at /entry7; it has /entry0000"):
        open_scan(path, dataset="entry7")


def test_virtual_dataset_from_another_folder(tmp_path, raw, monkeypatch):
    (tmp_path / "scan").mkdir()
    scans.write_virtual_nxtomo(tmp_path / "scan/scan.nx", raw)
    monkeypatch.chdir(tmp_path)
    scan = open_scan("scan/scan.nx")
    assert {file.name for file in scan.files} == {"scan.nx", "part0.h5", "part1.h5", "part2.h5"}
    assert_holds(scan, raw)


@pytest.mark.parametrize("fault", ["missing", "truncated", "emptied", "short"])
def test_a_bad_virtual_source_is_named(tmp_path, raw, fault):
    path, part = scans.write_virtual_nxtomo(tmp_path / "scan.nx", raw), tmp_path / "part1.h5"
    content = part.read_bytes()
    part.unlink()
    if fault == "truncated":
        part.write_bytes(content[:-100])
    elif fault != "missing":
        scans.write_hdf5(part, **{"data" if fault == "short" else "other": raw.flats})
    with pytest.raises(InputError, match=r"part1\.h5"):
        open_scan(path)


def test_a_group_as_a_virtual_source_is_named(tmp_path, raw):
    path, part = scans.write_virtual_nxtomo(tmp_path / "scan.nx", raw), tmp_path / "part1.h5"
    part.unlink()
    scans.write_hdf5(part, data__frames=raw.flats)
    with pytest.raises(InputError, match=r"part1\.h5 is not a dataset"):
        open_scan(path)


def test_a_damaged_chunk_names_its_file(tmp_path, raw):
    path = scans.write_virtual_nxtomo(tmp_path / "scan.nx", raw, compression="gzip", chunks=True)
    with h5py.File(tmp_path / "part1.h5") as file:
        offset = file["data"].id.get_chunk_info(0).byte_offset
    with open(tmp_path / "part1.h5", "r+b") as file:
        file.seek(offset + 20)
        file.write(bytes(50))
    with pytest.raises(InputError, match=r"part1\.h5 is damaged"):
        scans.correct(path, tmp_path / "out.nx")
    assert not list(tmp_path.glob("out*"))


def test_a_renamed_file_that_maps_itself_is_not_read_as_zeros(tmp_path, raw):
    frames, keys, angles = scans.in_sequence(raw)
    layout = h5py.VirtualLayout(frames.shape, frames.dtype)
    layout[:] = h5py.VirtualSource("scan.nx", "/frames", frames.shape)
    path = scans.write_nxtomo(
        scans.write_hdf5(tmp_path / "scan.nx", frames=frames), layout, keys, angles
    )
    assert_holds(open_scan(path), raw)
    with pytest.raises(InputError, match=r"from scan\.nx, which is missing"):
        open_scan(path.rename(tmp_path / "renamed.nx"))


def test_frames_in_raw_files(tmp_path, raw):
    frames, keys, angles = scans.in_sequence(raw)
    binary = tmp_path / "frames.edf"
    external = [(str(binary), 1024, frames.nbytes)]
    path = scans.write_nxtomo(tmp_path / "scan.nx", frames, keys, angles, external=external)
    assert_holds(open_scan(path), raw)
    binary.write_bytes(binary.read_bytes()[:-2])
    with pytest.raises(InputError, match=r"frames\.edf, which is truncated"):
        open_scan(path)


def test_frames_that_were_never_written_are_reported(tmp_path, raw):
    with h5py.File(tmp_path / "scan.h5", "w") as file:
        data = file.create_dataset("exchange/data", (48, 5, 64), "u2", chunks=(1, 5, 64))
        data[:40] = raw.projections[:40]
    assert "8 of the 48 chunks" in open_scan(tmp_path / "scan.h5").warnings[0]


def test_nabu_sinogram_dump(tmp_path, raw):
    values = raw.attenuation.astype(np.float32)
    layout = h5py.VirtualLayout(values.shape, values.dtype)
    for name, rows in [("top.h5", slice(0, 2)), ("bottom.h5", slice(2, 5))]:
        scans.write_hdf5(tmp_path / name, data=values[:, rows])
        layout[:, rows] = h5py.VirtualSource(name, "data", values[:, rows].shape)
    with h5py.File(tmp_path / "dump.hdf5", "w") as file:
        file.create_virtual_dataset("entry/sinogram/results/data", layout)
    scan = open_scan(tmp_path / "dump.hdf5")
    assert (scan.layout, scan.data_kind) == ("projections", "attenuation")
    np.testing.assert_array_equal(scan.read(), values)


def test_plain_datasets(tmp_path, raw):
    path = scans.write_hdf5(tmp_path / "plain.h5", a__stack=raw.projections, notes=[1, 2])
    assert open_scan(path).shape == (48, 5, 64)
    assert open_scan(path, layout="sinograms").shape == (5, 48, 64)
    assert open_scan(path, angles=raw.angles).layout == "projections"

    scans.write_hdf5(path, b=raw.flats, one=raw.projections[:, 0])
    with pytest.raises(InputError, match=r"/a/stack \(48, 5, 64\), /b \(3, 5, 64\)"):
        open_scan(path)
    np.testing.assert_array_equal(open_scan(path, dataset="one").read(), raw.projections[:, :1])


def test_flats_darks_and_angles_from_other_files(tmp_path, raw, scan_file):
    bare = scans.write_hdf5(tmp_path / "bare.h5", exchange__data=raw.projections)
    side = scans.write_hdf5(tmp_path / "side.h5", f=raw.flats, d=raw.darks, a=raw.angles)
    assert_holds(open_scan(bare, flats=f"{side}::/f", darks=f"{side}::d", angles=f"{side}::a"), raw)
    assert_holds(open_scan(bare, flats=scan_file, darks=scan_file, angles=scan_file), raw)
    assert_holds(open_scan(bare, flats=raw.flats, darks=raw.darks, angles=list(raw.angles)), raw)

    stripped = open_scan(scan_file, flats="none", darks="None", angles="none")
    assert (stripped.flats, stripped.darks, stripped.angles) == ([], [], None)
    with pytest.raises(InputError, match=r"shape \(5, 60\), but the projections have shape"):
        open_scan(bare, flats=raw.flats[..., :60])
    with pytest.raises(InputError, match="47 angles for the 48 projections"):
        open_scan(bare, angles=raw.angles[1:])


def test_files_that_are_no_scans(tmp_path, raw, scan_file):
    contents = {"empty": b"", "neither": b"0,1,2\n", "truncated": scan_file.read_bytes()[:20000]}
    for word, content in contents.items():
        (tmp_path / "bad.h5").write_bytes(content)
        with pytest.raises(InputError, match=rf"bad\.h5 .*{word}"):
            open_scan(tmp_path / "bad.h5")
    with pytest.raises(InputError, match=r"absent\.h5 cannot be read: No such file"):
        open_scan(tmp_path / "absent.h5")
    frames, keys, angles = scans.in_sequence(raw)
    with pytest.raises(InputError, match="55 keys for 56 frames"):
        open_scan(scans.write_nxtomo(tmp_path / "keys.nx", frames, keys[1:], angles))
    with pytest.raises(OptionError, match="always projections"):
        open_scan(
            scans.write_nxtomo(tmp_path / "good.nx", frames, keys, angles), layout="sinograms"
        )


@pytest.mark.parametrize(
    ("shape", "what"),
    [
        ((2**20 + 1, 1, 1), "frames"),
        ((2**40, 1, 1), "frames"),
        ((1, 2**17 + 1, 1), "rows"),
        ((1, 2**40, 1), "rows"),
        ((1, 1, 2**17 + 1), "columns"),
        ((2**20, 1, 2**11), "pixels in a sinogram"),
        ((1, 2**16, 2**16), "pixels in a frame"),
    ],
)
def test_limits(tmp_path, shape, what):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        for name in ("data", "data_white"):
            file.create_dataset(f"exchange/{name}", shape, "u2", chunks=(1, 1, 1))
    with pytest.raises(InputError, match=f"{what}, past the limit"):
        open_scan(tmp_path / "huge.h5")


@pytest.mark.parametrize("dtype", ["<u2", ">i4", "f8"])
@pytest.mark.parametrize(
    "storage",
    [{"compression": "gzip"}, {"compression": "gzip", "shuffle": True}, dict(hdf5plugin.Zstd())],
    ids=["gzip", "shuffle", "zstd"],
)
def test_large_chunks_are_decompressed_as_hdf5_does(tmp_path, threads, dtype, storage):
    threads(2)
    values = np.random.default_rng(0).integers(0, 60000, (9, 150, 250)).astype(dtype)
    with h5py.File(path := tmp_path / "scan.h5", "w") as file:
        data = file.create_dataset("exchange/data", data=values, chunks=(2, 128, 128), **storage)
        part = np.empty((7, 40, 250), "f")
        assert chunks.read(data, np.s_[1:8, 100:140, 0:250], part)
    np.testing.assert_array_equal(part, values[1:8, 100:140])
    np.testing.assert_array_equal(open_scan(path).read(), values)


def test_a_large_chunk_that_is_absent_or_damaged_is_left_to_hdf5(tmp_path):
    with h5py.File(path := tmp_path / "scan.h5", "w") as file:
        settings = {"chunks": (1, 128, 256), "compression": "gzip", "fillvalue": 7}
        file.create_dataset("exchange/data", (2, 128, 256), "u2", **settings)[0] = 5
    assert open_scan(path).read()[:, 0, 0].tolist() == [5, 7]
    with h5py.File(path, "a") as file:
        file["exchange/data"].id.write_direct_chunk((1, 0, 0), b"not a stream")
    with pytest.raises(InputError, match=r"scan\.h5 is damaged"):
        open_scan(path).read()


def test_one_sinogram_takes_the_flats_of_its_row(tmp_path, raw):
    path = scans.write_hdf5(tmp_path / "a.h5", row=raw.projections[:, 0], flats=raw.flats[:, 0])
    (flats,) = open_scan(scans.write_hdf5(path, darks=raw.darks)).flats
    np.testing.assert_array_equal(flats.frames.read(range(1)), raw.flats[:, :1])
