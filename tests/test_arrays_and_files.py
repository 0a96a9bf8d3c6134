"""An array and a file with the same values give the same result, for every method."""

import warnings

import h5py
import numpy as np
import pytest

from nabu_rings import DataKindWarning, NonFiniteWarning, correct_file, open_scan, remove_rings
from nabu_rings.pipeline import RingsStage
from nabu_rings.pipeline.table import BUILT_IN_NAMES

from .synthetic import striped_sinograms

SHAPE = (5, 60, 72)
AIR = {"attenuation": None, "transmission": 1, "counts": 20000}
GOLDEN = np.arange(SHAPE[1]) * 137.50776


def scan_of(kind):
    """Sinograms in the order of the golden angles. Intensities have a zero and a negative value."""
    ranks = np.argsort(np.argsort(GOLDEN % 360))
    sinos = striped_sinograms(SHAPE)[:, ranks]
    if AIR[kind]:
        sinos = AIR[kind] * np.exp(-sinos)
        sinos[1, 7, 30], sinos[3, 20, 41] = 0, -0.1
    return sinos


@pytest.mark.parametrize("kind", AIR)
@pytest.mark.parametrize("method", BUILT_IN_NAMES)
def test_array_and_file_are_equal_to_rounding(tmp_path, method, kind):
    sinos = scan_of(kind)
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file["data"] = sinos
    given = {"data_kind": kind, "angles": GOLDEN, "backend": "cpu"}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", NonFiniteWarning)
        done = correct_file(tmp_path / "in.h5", tmp_path / "out.h5", method, **given)
        result = remove_rings(sinos, method, **given)
    counted = [str(w.message).split()[0] for w in caught if w.category is NonFiniteWarning]
    assert (done.n_filled, counted) == ((2, ["2", "2"]) if AIR[kind] else (0, []))
    from_file = open_scan(tmp_path / "out.h5").read().swapaxes(0, 1)
    assert np.std(result - sinos) > 0.003 * (AIR[kind] or 1)
    np.testing.assert_allclose(result, from_file, atol=2e-5 * (AIR[kind] or 1), rtol=0)


@pytest.mark.parametrize("on_device", [False, True])
def test_cuda_converts_and_sorts_as_the_cpu_does(cupy, on_device):
    sinos = scan_of("counts")
    given = {"method": "mean-subtraction", "data_kind": "counts", "angles": GOLDEN}
    with pytest.warns(NonFiniteWarning, match="^2 "):
        expected = remove_rings(sinos, backend="cpu", **given)
    with pytest.warns(NonFiniteWarning, match="^2 "):
        result = remove_rings(cupy.asarray(sinos) if on_device else sinos, backend="cuda", **given)
    np.testing.assert_allclose(cupy.asnumpy(result), expected, rtol=1e-5)


@pytest.mark.filterwarnings("ignore::nabu_rings.NonFiniteWarning")
def test_chunks_of_counts_agree_with_the_whole_stack():
    import dask.array as da

    sinos = scan_of("counts") * np.linspace(1, 2, SHAPE[0], dtype="f")[:, None, None]
    given = {"method": "vo", "data_kind": "counts", "backend": "cpu"}
    lazy = remove_rings(da.from_array(sinos, (2, -1, -1)), **given)
    np.testing.assert_array_equal(lazy.compute(), remove_rings(sinos, **given))
    stage, chunks = RingsStage(air_level=3e4, **given), sinos.copy()
    stage(chunks[:2]), stage(chunks[2:])
    np.testing.assert_array_equal(chunks, remove_rings(sinos, air_level=3e4, **given))


def test_without_a_kind_transmission_is_filtered_as_it_is_with_one_warning():
    transmission = np.random.default_rng(0).normal(1, 0.01, SHAPE).astype("f")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        as_it_is = remove_rings(transmission, "munch", backend="cpu", data_kind="attenuation")
        remove_rings(transmission, "vo", backend="cpu")
        remove_rings(transmission - 1, "munch", backend="cpu")
    with pytest.warns(DataKindWarning, match="data_kind='transmission'") as caught:
        np.testing.assert_array_equal(remove_rings(transmission, "munch", backend="cpu"), as_it_is)
        stage = RingsStage("munch", backend="cpu")
        stage(transmission[:2]), stage(transmission[2:])
    assert [warning.filename for warning in caught] == [__file__] * 2


def few_photons(seed=0):
    """Counts of 50 in air, and of one on average behind the middle of the sample."""
    mean = 50 ** np.clip((abs(np.arange(96) - 48) - 14) / 16, 0, 1)
    return np.random.default_rng(seed).poisson(mean, (4, 200, 96)).astype("f")


@pytest.mark.parametrize("method", ["munch", "mean-division"])
def test_a_photon_counters_zeros_are_measurements(method, backend):
    counts = few_photons()
    counts[2, 50, 5] = 0  # in air, so the pixel failed
    with pytest.warns(NonFiniteWarning, match=r"^\d\d? "):
        result = remove_rings(counts, method, backend=backend, data_kind="counts")
    assert result[..., 36:60].mean() == pytest.approx(counts[..., 36:60].mean(), rel=0.03)
    assert result[2, 50, 5] > 30


@pytest.mark.parametrize("blank", [0, np.nan])
def test_blank_frames_of_an_array_stay_and_change_no_other(blank, backend):
    counts = 20000 * np.exp(-striped_sinograms(SHAPE))
    counts[:, 50:] = blank
    given = {"backend": backend, "data_kind": "counts", "air_level": 20000}
    result = remove_rings(counts, "mean-subtraction", **given)
    np.testing.assert_array_equal(result[:, 50:], counts[:, 50:])
    expected = remove_rings(counts[:, :50], "mean-subtraction", **given)
    np.testing.assert_array_equal(result[:, :50], expected)
