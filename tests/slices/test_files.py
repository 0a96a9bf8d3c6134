"""``nabu-rings slices``, ``batch --slices``, and ``correct`` on what is not a scan."""

import base64
import io
import re
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
from click.testing import CliRunner
from PIL import Image
from skimage.transform import radon

from nabu_rings import InputError, correct_slices, open_scan, remove_rings_from_slices
from nabu_rings.cli import main
from nabu_rings.demo.simulation import simulate
from nabu_rings.io.opening import open_stack
from nabu_rings.io.volumes.opening import open_volume
from nabu_rings.pipeline.files.volumes import refuse_slices

from .volumes import MIDDLE, NOISE, disc, gain, ringed, rings, sample

# Tall enough for several slabs.
VOLUME = np.concatenate([ringed(), ringed()[::-1], ringed()])[:, 10:, :-20]
COUNTS = np.rint(30000 + 4000 * VOLUME).astype(np.uint16)


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def expected(volume, **options):
    return remove_rings_from_slices(volume, backend="cpu", out=np.empty_like(volume), **options)


def write_folder(folder, volume, name="sample"):
    folder.mkdir(parents=True)
    for z, image in enumerate(volume):
        tifffile.imwrite(folder / f"{name}_{z + 7:04}.tif", image, description=f"height {z}")
    return folder


@pytest.fixture
def small_slabs(slab_height):
    slab_height(5)


@pytest.fixture
def stack(tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", COUNTS, imagej=True, metadata={"spacing": 2.5})
    return tmp_path / "in.tif"


def test_a_folder_keeps_its_names_type_tags_and_other_files(tmp_path, small_slabs):
    source = write_folder(tmp_path / "in", COUNTS)
    (source / "sample.log").write_text("filter = ramp")
    result = run("slices", source, tmp_path / "out", "--backend", "cpu")
    y, x = map(float, re.search(r"Y,X = ([\d.]+),([\d.]+)", result.output).groups())
    assert result.exit_code == 0 and (y, x) == pytest.approx((MIDDLE - 10, MIDDLE), abs=0.25)
    assert (tmp_path / "out/sample.log").read_text() == "filter = ramp"
    for z, image in enumerate(expected(COUNTS)):
        with tifffile.TiffFile(tmp_path / f"out/sample_{z + 7:04}.tif") as file:
            np.testing.assert_array_equal(file.asarray(), image, strict=True)
            assert file.pages[0].description == f"height {z}"


def test_hdf5_keeps_its_tree_chunks_and_nans(tmp_path, small_slabs, backend):
    volume = np.where(VOLUME == 0, np.nan, VOLUME)[:8]
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file.create_dataset("exchange/data", data=volume, chunks=(2, 50, 50), compression="gzip")
        file["exchange/theta"], file["exchange/data"].attrs["units"] = np.arange(900), "1/cm"
    correct_slices(tmp_path / "in.h5", tmp_path / "out.h5", backend=backend)
    with h5py.File(tmp_path / "out.h5") as file:
        data = file["exchange/data"]
        assert (data.chunks, data.compression, data.attrs["units"]) == ((2, 50, 50), "gzip", "1/cm")
        assert len(file["exchange/theta"]) == 900
        np.testing.assert_allclose(data, expected(volume), atol=(backend == "cuda") * NOISE / 2)


def test_zarr_keeps_its_type_and_attributes(tmp_path):
    zarr = pytest.importorskip("zarr")
    volume = (COUNTS.astype(int) - 20000).astype(np.int16)
    array = zarr.open(tmp_path / "in.zarr", mode="w", shape=volume.shape, dtype=volume.dtype)
    array[:], array.attrs["voxel"] = volume, 1.5
    correct_slices(tmp_path / "in.zarr", tmp_path / "out.zarr", backend="cpu")
    written = zarr.open(tmp_path / "out.zarr", mode="r")
    np.testing.assert_array_equal(written[:], expected(volume), strict=True)
    assert written.attrs["voxel"] == 1.5


@pytest.mark.parametrize("volume", [VOLUME[0].astype(float), COUNTS[:3].astype(np.int32)])
def test_npy_keeps_its_type_and_shape(tmp_path, volume):
    np.save(tmp_path / "in.npy", volume)
    correct_slices(tmp_path / "in.npy", tmp_path / "out.npy", backend="cpu")
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), expected(volume), strict=True)


def test_the_flags_reach_the_method(stack, tmp_path, small_slabs):
    mask = np.zeros(COUNTS.shape, np.uint8)
    mask[6:12, 30:60] = 255
    tifffile.imwrite(tmp_path / "mask.tif", mask)
    flags = "--centre", "70,80:70.5,80", "--strength", 0.5, "--protect", tmp_path / "mask.tif"
    assert run("slices", stack, tmp_path / "out.tif", "--backend", "cpu", *flags).exit_code == 0
    options = {"centre": [(70, 80), (70.5, 80)], "strength": 0.5, "protect": mask > 0}
    with tifffile.TiffFile(tmp_path / "out.tif") as file:
        assert (file.asarray() == expected(COUNTS, **options)).all()
        assert file.imagej_metadata["spacing"] == 2.5


def test_an_interrupted_run_is_resumed_but_not_with_another_centre(stack, tmp_path, small_slabs):
    def interrupt(stage, done, total):
        if done:
            raise KeyboardInterrupt

    output = tmp_path / "out.tif"
    with pytest.raises(KeyboardInterrupt):
        correct_slices(stack, output, backend="cpu", progress=interrupt)
    assert not output.exists()
    with pytest.raises(InputError, match="options"):
        correct_slices(stack, output, (3, 4), backend="cpu", resume=True)
    done = correct_slices(stack, output, backend="cpu", resume=True)
    assert "resuming" in done.notes[-1] and (tifffile.imread(output) == expected(COUNTS)).all()


def test_a_cluster_gives_the_same_values(stack, tmp_path, small_slabs):
    distributed = pytest.importorskip("distributed")
    settings = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=2, processes=False, **settings) as cluster:
        correct_slices(stack, tmp_path / "out.tif", backend="cpu", scheduler=cluster)
    assert (tifffile.imread(tmp_path / "out.tif") == expected(COUNTS)).all()


def test_the_report_shows_the_input_and_the_output(stack, tmp_path):
    correct_slices(stack, tmp_path / "out.tif", report=tmp_path / "page.html")
    text = (tmp_path / "page.html").read_text("utf-8")
    assert "Slice 9" in text and "detector" not in re.sub(r"base64,[^\"]*", "", text)
    before, after = (
        np.array(Image.open(io.BytesIO(base64.b64decode(found))), float)
        for when in ("before", "after")
        for found in re.findall(rf'base64,([^"]*)" alt="Centre[^"]*, {when}"', text)[:1]
    )
    assert abs(np.diff(after)).mean() < 0.8 * abs(np.diff(before)).mean()


def test_a_batch_corrects_volumes_and_skips_them_the_second_time(stack, tmp_path):
    write_folder(tmp_path / "all/one/recon", COUNTS)
    stack.rename(tmp_path / "all/two.tif")
    arguments = "batch", "--slices", tmp_path / "all", "-o", tmp_path / "out", "--backend", "cpu"
    assert run(*arguments, "--dry-run").output.count("18 slices of 150 x 140") == 2
    assert "2 corrected" in run(*arguments, "--option", "strength=0.5").output
    for name in ("one/recon", "two.tif"):
        values = open_scan(tmp_path / "out" / name, layout="sinograms").read().swapaxes(0, 1)
        assert (values == expected(COUNTS, strength=0.5)).all()
    assert "2 skipped" in run(*arguments, "--option", "strength=0.5").output
    assert "--rows is for scans" in run(*arguments, "--rows", "0:2").output


def test_the_examples_of_the_manual_remove_the_rings(tmp_path, monkeypatch):
    text = (Path(__file__).parents[2] / "docs/slices.md").read_text("utf-8")
    commands, code = (
        re.search(rf"```{kind}\n(.*?)```", text, re.S)[1] for kind in ("sh", "python")
    )
    monkeypatch.chdir(tmp_path)
    for folder in ("recon", "volumes/one"):
        write_folder(Path(folder), VOLUME[:8])
    for line in commands.splitlines():
        assert run(*line.split()[1:]).exit_code == 0
    exec(code, names := {"volume": VOLUME[:8]})
    results = [tifffile.imread(f"{name}/*.tif") for name in ("clean", "cleaned/one", "from_python")]
    for result in [*results, names["clean"]]:
        assert gain(result[:6], sample()[:, 10:, :-20], rings()[:, 10:, :-20]) > 6


def test_a_scan_with_flats_is_not_taken_for_slices(tmp_path):
    source = write_folder(tmp_path / "in", COUNTS)
    tifffile.imwrite(source / "flat_0.tif", COUNTS[0])
    result = run("slices", source, tmp_path / "out")
    assert result.exit_code == 2 and "nabu-rings correct" in result.output
    (source / "flat_0.tif").rename(tmp_path / "flat_0.tif")
    assert open_volume(source).shape[0] == len(COUNTS)  # the flat may be the scan's, beside it
    np.savetxt(tmp_path / "angles.txt", np.linspace(0, 180, len(COUNTS)))
    with pytest.raises(InputError, match="holds projections"):
        open_volume(source)


@pytest.mark.parametrize(
    "kind", ["counts", "attenuation", "inside the sample", "sinograms", "round", "round log"]
)
def test_projections_with_no_flats_are_not_taken_for_slices(tmp_path, kind):
    counts = simulate((40, 96, 96)).striped
    views = {"attenuation": -np.log(counts.clip(1) / 1e4), "inside the sample": counts[..., 32:64]}
    views["round"] = counts * (np.hypot(*(np.indices((96, 96)) - 47.5)) < 48)
    views["round log"] = views["attenuation"] * (views["round"] > 0)
    images = (views | {"sinograms": counts.swapaxes(0, 1)}).get(kind, counts)
    result = run("slices", write_folder(tmp_path / "in", images), tmp_path / "out")
    assert result.exit_code == 2 and not (tmp_path / "out").exists()
    assert "nabu-rings correct" in result.output and "--centre" in result.output


@pytest.mark.parametrize("name", ["neutron.tif", "i12_blob.npy", "stitched.npy", "savu_tiff/tiffs"])
def test_real_projections_are_not_taken_for_slices(data_dir, tmp_path, name):
    with pytest.raises(InputError, match="projections"):
        correct_slices(data_dir / name, tmp_path / Path(name).name)


@pytest.mark.parametrize("sign", ["round mask", "air on all sides", "named"])
def test_slices_with_no_rings_are_taken(tmp_path, sign):
    name = "tooth_rec" if sign == "named" else "tooth"
    source = write_folder(tmp_path / "in", SLICES[sign].astype(np.float32), name)
    assert run("slices", source, tmp_path / "out").exit_code == 0


def noise(shape):
    return np.random.default_rng(0).normal(0, NOISE, shape)


SLICES = {
    "round mask": sample(shapes=np.ones((160, 160))),
    "air on all sides": disc(80, 80, 60) - disc(80, 80, 50) + noise((6, 160, 160)),
    "rings": ringed()[:, 50:130, 40:125],
    "named": noise((6, 64, 64)),
}


@pytest.mark.parametrize("sign", SLICES)
def test_correct_refuses_slices_unless_given_a_layout(tmp_path, sign):
    name = "tooth_rec" if sign == "named" else "tooth"
    source = write_folder(tmp_path / "in", SLICES[sign].astype(np.float32), name)
    result = run("correct", source, tmp_path / "out")
    assert result.exit_code == 2 and not (tmp_path / "out").exists()
    assert sign in result.output and "nabu-rings slices" in result.output
    flags = "--layout", "sinograms", "--method", "mean-subtraction", "--data-kind", "attenuation"
    assert run("correct", source, tmp_path / "out", *flags).exit_code == 0


def test_correct_refuses_what_slices_wrote(stack, tmp_path):
    correct_slices(stack, tmp_path / "out.tif")
    assert "its record says so" in run("correct", tmp_path / "out.tif", tmp_path / "b.tif").output


@pytest.mark.parametrize("view", ["sinograms", "projections", "projections in a round field"])
@pytest.mark.parametrize("kind", ["attenuation", "counts"])
def test_scans_of_a_small_sample_are_not_taken_for_slices(tmp_path, view, kind):
    sinogram = radon(disc(70, 95, 20) + disc(100, 70, 6), np.arange(0, 180, 4)).T / 50
    heights = np.hanning(60).clip(0, 0.5)[:, None, None]
    scan = np.pad(heights, ((50, 50), (0, 0), (0, 0))) * sinogram + rings()[0, 80] / 5
    scan = np.repeat(scan[70:90], 4, axis=1) if view == "sinograms" else scan.swapaxes(0, 1)
    scan = scan + noise(scan.shape)
    scan = 1000 * np.exp(-scan) if kind == "counts" else scan
    scan *= disc(80, 80, 78) > 0 if "round" in view else 1
    np.save(tmp_path / "scan.npy", scan.astype(np.float32))
    assert refuse_slices(open_stack(tmp_path / "scan.npy")) is None


@pytest.mark.parametrize("name", ["neutron.tif", "i12_blob.npy", "stitched.npy", "savu_tiff/tiffs"])
def test_real_scans_are_not_taken_for_slices(data_dir, name):
    scan = open_scan(data_dir / name, flats="none", darks="none", angles="none")
    assert refuse_slices(scan) is None
