"""Stacks that do not state their layout, and values that are packed or absent."""

from contextlib import nullcontext, suppress

import h5py
import numpy as np
import pytest
import tifffile

from nabu_rings import InputError, correct_file, open_scan

from . import scans


def projections(n_angles, n_z, seed, stripes=0.02, share=1.0, noise=0.01, tilt=1.0):
    """Attenuation of some leaning rods, by a detector with a `share` of faulty pixels."""
    rng, (theta, z, x) = np.random.default_rng(seed), np.ogrid[:n_angles, :n_z, -1:1:96j]
    values = rng.normal(0, noise, (n_angles, n_z, 96))
    for radius, far, phase, lean in rng.uniform([0.1, 0, 0, -0.3], [0.3, 0.4, 6, 0.3], (4, 4)):
        middle = (far + tilt * lean * z / n_z) * np.cos(np.pi * theta / n_angles + phase)
        values += np.sqrt(np.maximum(radius**2 - (x - middle) ** 2, 0))
    return (values + rng.normal(0, stripes, (n_z, 96)) * (rng.random((n_z, 96)) < share)).astype(
        "f"
    )


@pytest.mark.parametrize("shape", [(240, 64), (64, 64), (60, 150), (20, 40), (48, 5), (12, 3)])
@pytest.mark.parametrize("name", ["a.tif", "a.npy", "a.h5"])
def test_a_striped_stack_needs_no_layout(tmp_path, shape, name):
    values, path = projections(*shape, 0), tmp_path / name
    for stored in (values, values.swapaxes(0, 1).copy()):
        path.unlink(missing_ok=True)
        if name == "a.h5":
            scans.write_hdf5(path, data=stored)
        elif name == "a.npy":
            np.save(path, stored)
        else:
            tifffile.imwrite(path, stored, photometric="minisblack")
        np.testing.assert_array_equal(open_scan(path).read(), values)


def test_the_layout_is_right_or_refused():
    rng, n_right = np.random.default_rng(0), 0
    for seed in range(60):
        sizes = rng.integers(32, 130, 2)
        traits = [rng.choice(own) for own in ([0, 0.002, 0.02], [0.02, 1], [0, 0.01], [0, 1])]
        values = projections(*sizes, seed, *traits)
        for layout, stored in [("projections", values), ("sinograms", values.swapaxes(0, 1))]:
            with suppress(InputError):
                assert open_scan(stored).layout == layout, (sizes, traits)
                n_right += 1
    assert n_right > 10


def test_a_stack_with_no_sign_of_its_layout_is_refused(tmp_path):
    np.save(path := tmp_path / "a.npy", np.random.default_rng(0).poisson(900, (90, 64, 32)))
    with pytest.raises(InputError, match=r"--layout projections.*--layout sinograms"):
        open_scan(path)
    assert open_scan(path, angles=np.arange(64)).shape == (64, 90, 32)
    assert open_scan(path, flats=np.full((64, 32), 1000)).shape == (90, 64, 32)
    assert open_scan(path.rename(tmp_path / "sinograms.npy")).shape == (64, 90, 32)


@pytest.mark.parametrize(
    "attributes",
    [
        {"scale_factor": 1e-4, "add_offset": -0.1},
        {"scaling_factor": 1e-4, "offset": -1000},
        {"scale": 1e4, "offset": 1000, "dim0": "angle"},
    ],
    ids=["netCDF", "NeXus", "CIL"],
)
@pytest.mark.parametrize("kind", ["plain", "series", "zarr"])
def test_packed_values_are_unpacked(tmp_path, attributes, kind):
    values = projections(48, 5, 0, noise=0.003, stripes=0.01)
    stored, dataset = np.rint((values + 0.1) / 1e-4).astype("u2"), None
    if kind == "zarr":
        zarr = pytest.importorskip("zarr", "3")
        zarr.create_array(path := tmp_path / "a.zarr", data=stored, attributes=attributes)
    else:
        stored, dataset = (
            (np.stack([stored] * 2), "data[1]") if kind == "series" else (stored, None)
        )
        with h5py.File(path := tmp_path / "a.h5", "w") as file:
            file.create_dataset("data", data=stored).attrs.update(attributes)
    scan = open_scan(path, dataset=dataset)
    np.testing.assert_allclose(scan.read(), values, atol=6e-5)
    done = correct_file(scan, tmp_path / f"out{path.suffix}", "munch", backend="cpu")
    np.testing.assert_allclose(open_scan(done.output).read(), scans.filtered(values), atol=2e-4)


def test_a_stated_fill_value_is_nan(tmp_path):
    stored = np.arange(96, dtype="i2").reshape(12, 2, 4)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("data", data=stored).attrs["_FillValue"] = 7
    expected = np.where(stored == 7, np.nan, stored)
    np.testing.assert_array_equal(open_scan(tmp_path / "a.h5").read(), expected)


def test_a_stack_called_air_is_not_taken_for_flats(tmp_path):
    wet, air = projections(30, 5, 0), projections(30, 5, 1)
    tifffile.imwrite(tmp_path / "wet.tif", wet)
    tifffile.imwrite(tmp_path / "air.tif", air)
    for path in (tmp_path / "wet.tif", scans.write_hdf5(tmp_path / "a.h5", wet=wet, air=air)):
        with pytest.raises(InputError, match=r"air.* as long as a scan"):
            open_scan(path)
        np.testing.assert_array_equal(open_scan(path, flats="none").read(), wet)


def test_numbered_stacks_are_joined_only_if_one_goes_on_from_the_other(tmp_path):
    values = projections(60, 5, 0)
    scans.write_tiffs(tmp_path, np.split(values, 2))
    np.savetxt(tmp_path / "angles.txt", 3 * np.arange(60))
    np.testing.assert_array_equal(open_scan(tmp_path).read(), values)
    scans.write_tiffs(tmp_path, [values[::2], values[1::2]])
    with pytest.raises(InputError, match=r"separate scans.*--layout projections"):
        open_scan(tmp_path)
    assert open_scan(tmp_path, layout="projections").angles[-1] == 177


@pytest.mark.parametrize("kind", ["h5", "zarr"])
def test_chunks_may_be_absent_for_whole_frames_or_in_all_of_them(tmp_path, raw, kind):
    def write(name, *parts):
        path, storage = tmp_path / f"{name}.{kind}", {"dtype": "u2", "chunks": (8, 1, 64)}
        with h5py.File(path, "w") if kind == "h5" else nullcontext() as file:
            create = file.create_dataset if file else pytest.importorskip("zarr", "3").create_array
            array = create("data" if file else path, shape=raw.projections.shape, **storage)
            for part in parts:
                array[part] = raw.projections[part]
        return path

    assert "never written" in open_scan(write("gap", np.s_[:40, :2], np.s_[:40, 3:])).warnings[0]
    with pytest.raises(InputError, match="lack chunks that others have"):
        open_scan(write("hole", np.s_[:, :2], np.s_[8:, 2:]))


def counts(*arguments):
    return (20000 * np.exp(-projections(*arguments))).astype("u2")


def test_only_flats_are_refused_in_the_middle_of_a_scan():
    for level, n_frames in [(100, 5), (20000, 1)]:  # a loss of the beam, and a flash
        frames = np.insert(counts(90, 3, 0), [45] * n_frames, level, axis=0)
        assert open_scan(frames).shape == frames.shape
    with pytest.raises(InputError, match=r"give --flats 45:50$"):
        open_scan(np.insert(counts(90, 3, 0), [45] * 5, 20000, axis=0), angles="0:180")


def test_a_folder_of_sinograms_is_not_taken_for_projections(tmp_path):
    values = counts(120, 40, 0)
    assert open_scan(scans.write_tiffs(tmp_path / "a", values, "img_{}.tif")).shape == values.shape
    with pytest.raises(InputError, match="--layout sinograms"):
        open_scan(scans.write_tiffs(tmp_path / "b", values.swapaxes(0, 1), "img_{}.tif"))


def test_a_short_scan_is_not_taken_for_flats(tmp_path):
    wet = scans.write_tiffs(tmp_path / "wet", counts(90, 3, 0))
    scans.write_tiffs(tmp_path / "ref", counts(20, 3, 1))
    with pytest.raises(InputError, match=r"ref/.* a sample that turns"):
        open_scan(wet)
    scans.write_tiffs(tmp_path / "ref", np.random.default_rng(0).poisson(50, (20, 3, 96)))
    assert len(open_scan(wet).flats[0].frames) == 20


def test_a_virtual_dataset_with_a_hole_is_refused(tmp_path, raw):
    scans.write_hdf5(tmp_path / "part.h5", data=raw.projections[:24, :2])
    layout = h5py.VirtualLayout(raw.projections.shape, "u2")
    for i, part in enumerate([np.s_[:24, :2], np.s_[:24, 3:], np.s_[24:, :2], np.s_[24:, 3:]]):
        layout[part] = h5py.VirtualSource("part.h5", "data", (24, 2, 64))
        with h5py.File(tmp_path / f"{i}.h5", "w") as file:
            file.create_virtual_dataset("exchange/data", layout)
    assert "mapped to no file" in open_scan(tmp_path / "3.h5").warnings[0]
    with pytest.raises(InputError, match="lack chunks"):
        open_scan(tmp_path / "2.h5")
