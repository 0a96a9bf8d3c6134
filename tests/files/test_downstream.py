"""Reconstruction programs get the same sinograms from our output as from the raw scan.

dxchange, httomo and tomocupy are not in the test extra. Their tests run where they are installed.
"""

import h5py
import numpy as np
import pytest

from nabu_rings import correct_file

from ..pipelines import nabu_runs
from ..synthetic import smooth_sinograms
from . import plug_ins, scans

KINDS = [{}, {"dtype": "uint16", "compression": "gzip"}, {"like_input": True}]
TRUTH = smooth_sinograms((4, 48, 64)).swapaxes(0, 1) - 0.2


def clean_scan(beam):
    """No stripes. `beam` scales 3 flats and then the projections."""
    counts = 20000 * np.asarray(beam)[:, None, None] * np.ones((51, 4, 64))
    counts[3:] *= np.exp(-TRUTH)
    frames = np.rint(100 + counts).astype("u2")
    return scans.Raw(frames[3:], frames[:3], np.full((5, 4, 64), 100, "u2"), np.arange(48) * 3.75)


@pytest.fixture(autouse=True)
def with_plug_ins(monkeypatch):
    plug_ins.register(monkeypatch)


def corrected(source, kind):
    """Unless `kind` names a method, with one that changes nothing: any error is the file's."""
    arguments = kind if "method" in kind else kind | {"method": "column-mean", "share": 0}
    return correct_file(source, source.with_stem("out"), backend="cpu", **arguments).output


def assert_is_the_truth(projections, flats, darks):
    dark = np.mean(darks, axis=0)
    found = -np.log((projections - dark) / (np.mean(flats, axis=0) - dark))
    np.testing.assert_allclose(found, TRUTH, atol=1e-3)


@pytest.mark.parametrize("kind", [*KINDS, {"method": "auto"}], ids=str)
def test_nabu_with_a_falling_ring_current(tmp_path, monkeypatch, kind):
    pytest.importorskip("nabu")
    current = np.linspace(200, 160, 56)
    source = nabu_runs.write_scan(tmp_path, clean_scan(current[5:] / 200))
    with h5py.File(source, "a") as file:
        file.create_dataset("entry0000/control/data", data=current).attrs["units"] = "mA"
    raw, ours = (
        nabu_runs.sinograms_of(nabu_runs.settings(path, tmp_path / path.stem, ""), monkeypatch)[0]
        for path in (source, corrected(source, kind))
    )
    np.testing.assert_allclose(raw, TRUTH.swapaxes(0, 1), atol=1e-3)
    assert abs(ours - raw)[..., :4].max() < 0.01  # air
    assert "method" in kind or abs(ours - raw).max() < 1e-3


def test_nabu_reads_the_output_of_a_diamond_scan(data_dir, tmp_path, monkeypatch):
    pytest.importorskip("nabu")
    source = data_dir / "k11_diad/k11-18014.nxs"
    output = correct_file(source, tmp_path / "out.nx", "mean-subtraction", rows="4:6").output
    lacking = {"overwrite_metadata": "pixel_size = 2 um"}  # as the warning advises
    config = nabu_runs.settings(output, tmp_path / "v", "", dataset=lacking)
    found, _ = nabu_runs.sinograms_of(config, monkeypatch)
    np.testing.assert_allclose(found, -np.log(scans.read(output)).swapaxes(0, 1), atol=1e-5)


@pytest.fixture
def aps_scan(tmp_path):
    path = scans.write_dxchange(tmp_path / "scan.h5", clean_scan(np.ones(51)))
    return scans.write_hdf5(path, process__acquisition__dark_fields__dark_field_value=[100.0])


def test_there_are_enough_flats_and_darks_for_tomocupy_and_dxchange(aps_scan):
    output = corrected(aps_scan, {})
    assert len(scans.read(output, "exchange/data_white")) >= 3
    assert len(scans.read(output, "exchange/data_dark")) >= 2


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_dxchange(aps_scan, kind):
    dxchange = pytest.importorskip("dxchange")
    *frames, radians = dxchange.read_aps_tomoscan_hdf5(str(corrected(aps_scan, kind)))
    assert_is_the_truth(*frames)
    np.testing.assert_allclose(np.degrees(radians), np.arange(48) * 3.75)


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_tomocupy_with_linear_flats(aps_scan, kind):
    reading = pytest.importorskip("tomocupy.dataio.reader")
    steps = pytest.importorskip("tomocupy.processing.proc_functions")
    settings = {"file_name": corrected(aps_scan, kind), "dark_file_name": None, "binning": 0}
    settings |= {"flat_file_name": None, "reconstruction_type": "full", "lamino_angle": 0}
    settings |= {f"start_{name}": 0 for name in ("row", "proj", "column")}
    settings |= {f"end_{name}": -1 for name in ("row", "proj", "column")}
    settings |= {"nsino_per_chunk": 2, "nproj_per_chunk": 8, "rotation_axis": -1, "nsino": "0.5"}
    settings |= {"file_type": "standard", "dtype": "float32", "blocked_views": "none"}
    settings |= {"flat_linear": "True", "bright_ratio": 1, "beam_hardening_method": "none"}
    vars(reading.args).update(settings)
    data, flats, darks = map(steps.cp.asarray, reading.Reader().read_data_parallel(2))
    transmission = steps.ProcFunctions().darkflat_correction(data, darks, flats)
    np.testing.assert_allclose(-np.log(np.array(transmission.tolist())), TRUTH, atol=1e-3)


def load_with_httomo(path, **config):
    loading = pytest.importorskip("httomo.loaders.standard_tomo_loader")
    from httomo.transform_loader_params import parse_config, parse_preview

    data, keys, angles, darks, flats = parse_config(path, config)
    with h5py.File(path) as file:
        preview = parse_preview(None, file[data.data_path].shape)
    arguments = data.data_path, keys, darks, flats, angles, preview, 0, loading.MPI.COMM_SELF
    loader = loading.StandardTomoLoader(path, *arguments)
    block, others = loader.read_block(0, loader.global_shape[0]), loader.aux_data
    return block.data, others.get_flats(), others.get_darks(), block.angles_radians


@pytest.mark.parametrize("kind", KINDS[:2], ids=str)
def test_httomo(tmp_path, kind):
    source = scans.write_nxtomo(tmp_path / "scan.nx", *scans.in_sequence(clean_scan(np.ones(51))))
    config = dict.fromkeys(["data_path", "image_key_path", "rotation_angles"], "auto")
    assert_is_the_truth(*load_with_httomo(corrected(source, kind), **config)[:3])


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_httomo_with_the_paths_of_its_loader_for_diamond_k11(data_dir, tmp_path, kind):
    config = {"data_path": "/entry/imaging/data"}
    config["image_key_path"] = "/entry/instrument/imaging/image_key"
    config["rotation_angles"] = {"data_path": "/entry/imaging_sum/gts_theta_value"}
    source = data_dir / "k11_diad/k11-18014.nxs"
    raw = load_with_httomo(source, **config)
    output = correct_file(source, tmp_path / "out.nxs", "mean-subtraction", **kind).output
    ours = load_with_httomo(output, **config)
    before, after = (
        (data - darks.mean(axis=0)) / (flats.mean(axis=0) - darks.mean(axis=0))
        for data, flats, darks, _ in (raw, ours)
    )
    assert abs(after.mean() / before.mean() - 1) < 0.01
    assert np.corrcoef(before.ravel(), after.ravel())[0, 1] > 0.9
    np.testing.assert_allclose(ours[3], raw[3])
