"""Flat-field, -log and back, against NumPy's."""

from dataclasses import replace

import h5py
import numpy as np
import pytest

from nabu_rings import InputError, NonFiniteWarning, correct_file
from nabu_rings.pipeline.table import METHODS

from ..synthetic import NOISE
from . import scans


@pytest.mark.parametrize("axes", ["theta:y:x", "y:theta:x"])
@pytest.mark.parametrize("method", METHODS)
def test_a_file_gives_what_the_array_gives(tmp_path, method, axes, backend):
    raw = scans.raw_scan(n_z=2)
    source = scans.write_dxchange(tmp_path / "scan.h5", raw, axes)
    result = scans.correct(source, tmp_path / "out.h5", method, backend)
    if method == "auto":  # its solver amplifies rounding, so it is held to the noise
        assert np.std(np.log(result / raw.expected(method, angles=raw.angles))) < 0.05 * NOISE
    elif method == "vo":  # rounding can swap the ranks of nearly equal values
        assert np.linalg.norm(result / raw.expected(method) - 1) < 5e-4 * result.size**0.5
    else:
        scans.assert_close(result, raw.expected(method))


def test_a_bright_dark_is_outvoted(tmp_path, raw):
    raw.darks[2] = raw.flats[0]
    source = scans.write_dxchange(tmp_path / "scan.h5", raw)
    scans.assert_close(scans.correct(source, tmp_path / "out.h5"), raw.expected())


def test_flats_follow_a_fading_beam(tmp_path, backend):
    keys = np.repeat([2, 1, 0, 1, 0, 1], [2, 3, 20, 3, 30, 3])
    beam = np.where(keys == 2, 0, np.linspace(30000, 15000, len(keys)))
    frames = np.rint(100 + beam[:, None, None] * np.ones((2, 32))).astype(np.uint16)
    source = scans.write_nxtomo(tmp_path / "scan.nx", frames, keys, 3.0 * np.cumsum(keys == 0))
    air = scans.correct(source, tmp_path / "out.nx", backend=backend)
    np.testing.assert_allclose(air, np.ones((50, 2, 32)), atol=1e-4)


def test_dead_pixels_and_counts_below_the_dark_are_filled_and_counted(tmp_path, raw, backend):
    expected = raw.expected()
    raw.flats[:, 1, 28] = raw.darks[:, 1, 28] = 100
    raw.projections[5:8, 3, 2] = 0
    source = scans.write_dxchange(tmp_path / "scan.h5", raw)
    with pytest.warns(NonFiniteWarning, match="3 "):
        done = correct_file(source, tmp_path / "out.h5", "munch", backend=backend)
    assert (done.n_dead_pixels, done.n_filled) == (1, 3)
    assert np.argwhere(done.maps["dead_pixels"]).tolist() == [[1, 28]]
    np.testing.assert_allclose(scans.read(done.output), expected, rtol=0.1)


@pytest.mark.parametrize("method", METHODS)
def test_transmission_stays_positive_in_the_dark_beside_a_bright_stripe(tmp_path, method):
    transmission = np.random.default_rng(0).uniform(0.0008, 0.0012, (40, 2, 64)).astype("f")
    transmission[:, :, 30] = 0.9
    source = scans.write_hdf5(tmp_path / "scan.h5", exchange__data=transmission)
    result = scans.correct(source, tmp_path / "out.h5", method, data_kind="transmission")
    assert np.isfinite(result).all() and result.min() > 0


@pytest.mark.parametrize("kind", ["transmission", "attenuation"])
def test_normalised_data_is_not_treated_twice(tmp_path, raw, kind):
    # As in real scans, there is air at the sides.
    attenuation = (raw.attenuation - 0.2).astype("f")
    stored = attenuation if kind == "attenuation" else np.exp(-attenuation)
    source = scans.write_dxchange(tmp_path / "scan.h5", replace(raw, projections=stored))
    done = correct_file(source, tmp_path / "out.h5", "munch", backend="cpu")
    assert any(f"taken as {kind}" in note for note in done.notes)
    scans.assert_close(scans.read(done.output), np.exp(-scans.filtered(attenuation)))


def test_a_plain_dataset_keeps_its_path_layout_and_units(tmp_path, raw):
    counts = raw.projections.swapaxes(0, 1)
    source = scans.write_hdf5(tmp_path / "scan.h5", my__stack=counts)
    expected = np.exp(-scans.filtered(-np.log(raw.projections.astype("d")))).swapaxes(0, 1)
    scans.correct(source, tmp_path / "out.h5")
    scans.assert_close(scans.read(tmp_path / "out.h5", "my/stack"), expected)
    as_given = scans.correct(source, tmp_path / "linear.h5", data_kind="attenuation")
    scans.assert_close(as_given, scans.filtered(raw.projections).swapaxes(0, 1))


def test_flats_and_darks_from_a_second_file(tmp_path, raw, scan_file):
    bare = scans.write_dxchange(tmp_path / "bare.h5", replace(raw, flats=None, darks=None))
    notes = correct_file(bare, tmp_path / "without.h5", "munch", backend="cpu").notes
    assert any("no flats and no darks" in note for note in notes)
    result = scans.correct(bare, tmp_path / "out.h5", flats=scan_file, darks=scan_file)
    scans.assert_close(result, raw.expected())


def test_flats_and_darks_the_wrong_way_round_are_refused(tmp_path, raw):
    source = scans.write_dxchange(tmp_path / "s.h5", replace(raw, flats=raw.darks, darks=raw.flats))
    with pytest.raises(InputError, match="no brighter than its darks"):
        scans.correct(source, tmp_path / "out.h5")


@pytest.mark.parametrize("axes", ["theta:y:x", "y:theta:x"])
def test_frames_are_filtered_in_angle_order_and_written_in_their_own(tmp_path, raw, axes, backend):
    order = np.arange(48).reshape(-1, 4).T.ravel()
    shuffled = replace(raw, projections=raw.projections[order], angles=raw.angles[order])
    source = scans.write_dxchange(tmp_path / "scan.h5", shuffled, axes)
    result = scans.correct(source, tmp_path / "out.h5", backend=backend)
    scans.assert_close(result, raw.expected()[order])
    np.testing.assert_array_equal(
        scans.read(tmp_path / "out.h5", "exchange/theta"), shuffled.angles
    )


def test_uneven_angles_are_carried_through(tmp_path, raw):
    angles = np.linspace(0, 13.4, 48) ** 2
    source = scans.write_dxchange(tmp_path / "scan.h5", replace(raw, angles=angles))
    scans.assert_close(scans.correct(source, tmp_path / "out.h5"), raw.expected())
    with h5py.File(tmp_path / "out.h5") as file:
        np.testing.assert_array_equal(file["exchange/theta"], angles)
