"""The compiled pieces, each against NumPy, SciPy or PyWavelets."""

import numpy as np
import pytest
import pywt
from scipy import ndimage

from nabu_rings import VoDeringer
from nabu_rings.cpu import sort, wavelets
from nabu_rings.cpu.networks import WIDEST_NETWORK, median_network
from nabu_rings.methods.vo import Steps


@pytest.mark.parametrize("wname", ["haar", "db2", "db15", "bior4.4", "coif5"])
def test_dwt_matches_pywavelets_at_every_small_size(wname):
    filters = np.array(pywt.Wavelet(wname).filter_bank, np.float32)
    for n in range(1, 70):
        rows = np.random.default_rng(n).random((3, n), np.float32)
        expected = pywt.dwt(rows, wname, "periodization")
        low, high = np.empty((2, 3, (n + 1) // 2), np.float32)
        wavelets.analyse_x(rows, filters[:2], low, high)
        np.testing.assert_allclose((low, high), expected, atol=2e-6)
        rebuilt = np.empty_like(rows)
        wavelets.synthesise_x(low, high, filters[2:], rebuilt)
        np.testing.assert_allclose(rebuilt, rows, atol=2e-6)

        halved, doubled = np.empty(low.T.shape, np.float32), np.empty((n, 3), np.float32)
        wavelets.halve_angles(rows.T.copy(), filters[0], halved)
        np.testing.assert_allclose(halved.T, expected[0], atol=2e-6)
        wavelets.double_angles(halved, filters[2], doubled)
        smooth = pywt.idwt(expected[0], None, wname, "periodization")[:, :n]
        np.testing.assert_allclose(doubled.T, smooth, atol=2e-6)


@pytest.mark.parametrize("n_angles", [*range(1, 20), 63, 64, 65, 129, 513, 1800, 4097, 20011])
def test_column_sort_is_stable_and_undone(n_angles):
    rng = np.random.default_rng(n_angles)
    sino = rng.normal(0, 1e3, (n_angles, 37)).astype(np.float32)
    sino[:, ::2] = rng.integers(-3, 3, sino[:, ::2].shape)
    sino[::3, :5] *= -0.0
    sino[:, 7] = 1 + rng.integers(0, 9, n_angles) * 2.0**-23
    sino[:, 9] *= 1e34
    sino[0, 11], sino[-1, 13] = 1e30, -3e38  # beside these, all other values share one key
    sino[:2, 15] = np.float32([3e38, -3e38])[:n_angles]  # the range overflows
    sino[:, 17] *= 1e-44
    ranked, order = sort.empty_ranked(n_angles, 37), sort.empty_order(n_angles, 37)
    sort.sort_columns(sino, ranked, order)
    np.testing.assert_array_equal(order[:37, :n_angles].T, np.argsort(sino, 0, kind="stable"))
    by_rank = ranked[:, :37].swapaxes(1, 2).reshape(-1, 37)
    np.testing.assert_array_equal(by_rank[:n_angles], np.sort(sino, axis=0))
    sort.unsort_columns(ranked, order, back := np.empty_like(sino))
    np.testing.assert_array_equal(back, sino)


def test_every_median_network_matches_numpy():
    for window in range(1, WIDEST_NETWORK + 1):
        network = median_network(window)
        inputs = np.random.default_rng(window).random((network.n_inputs, 30))
        values = dict(enumerate(inputs))
        for result, kind, a, b in network.operations:
            values[result] = (np.minimum if kind == "min" else np.maximum)(values[a], values[b])
        for i, output in enumerate(network.outputs):
            expected = np.sort(inputs[i : i + window], axis=0)[window // 2]
            np.testing.assert_array_equal(values[output], expected)


@pytest.mark.parametrize(
    ("size", "dim", "n_x"), [(21, 1, 100), (21, 1, 11), (4, 1, 33), (171, 1, 300), (5, 2, 40)]
)
def test_sorting_step_is_a_median_of_the_sorted_columns(size, dim, n_x):
    sino = np.random.default_rng(size).normal(0, 1, (45, n_x)).astype(np.float32)
    order = np.argsort(sino, axis=0, kind="stable")
    smooth = ndimage.median_filter(np.sort(sino, axis=0), (size if dim == 2 else 1, size))
    expected = np.empty_like(sino)
    np.put_along_axis(expected, order, smooth, axis=0)
    deringer = VoDeringer(sino.shape, sm_size=size, dim=dim)
    deringer.steps = Steps(dead=False, large=False)
    np.testing.assert_array_equal(deringer.remove_rings(sino), expected)
