"""`auto` in slabs, in batches and on each back end."""

import tracemalloc

import numpy as np
import pytest

from nabu_rings import AutoDeringer, OptionError, remove_rings
from nabu_rings.cuda import CudaAutoDeringer, auto_operations
from nabu_rings.methods.auto.operations import WHOLE_COLUMN, Operations

from ..synthetic import NOISE, striped_sinograms


@pytest.mark.parametrize("n_z", [1, 7, 17, 24, 43])
def test_any_rows_with_their_halo_are_those_of_the_whole_stack(n_z):
    sinos = striped_sinograms((n_z, 24, 48))
    deringer = AutoDeringer(sinos.shape, data_kind="attenuation")
    whole = deringer.remove_rings(sinos.copy())
    for start, stop in np.sort(np.random.default_rng(n_z).integers(0, n_z, (6, 2))) + [0, 1]:  # noqa: RUF005
        first, last = deringer.rows_needed(start, stop, n_z)
        assert start - first <= 15 and last - stop <= 15
        slab = deringer.remove_rings(sinos[first:last].copy())
        np.testing.assert_array_equal(slab[start - first : stop - first], whole[start:stop])


def test_the_number_of_threads_changes_nothing(threads):
    sinos, results = striped_sinograms((43, 24, 48)), []
    for count in (1, 3):
        threads(count)
        results.append(remove_rings(sinos, backend="cpu"))
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("kind", ["attenuation", "transmission"])
@pytest.mark.parametrize("shape", [(1, 400, 600), (16, 40, 600), (40, 400, 1200)])
def test_scratch_memory_is_within_what_it_states(shape, kind, threads):
    threads(1)
    sinos = striped_sinograms(shape)
    deringer = AutoDeringer(shape, data_kind=kind)
    deringer.remove_rings(sinos[:1].copy())  # compiling takes memory too
    tracemalloc.start()
    deringer.remove_rings(sinos)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < deringer.scratch_bytes(len(sinos))


@pytest.mark.parametrize("angles", [[0, 1], "many", [np.nan] * 24, np.zeros((24, 1))])
def test_angles_that_do_not_fit_are_refused(angles):
    with pytest.raises(OptionError, match="angles must"):
        AutoDeringer((24, 48), angles)


@pytest.mark.parametrize(("n_z", "degrees"), [(1, None), (19, 360)])
def test_cuda_agrees_with_the_cpu_to_a_small_fraction_of_the_noise(cupy, n_z, degrees):
    sinos = striped_sinograms((n_z, 48, 56))
    angles = degrees and np.linspace(0, degrees, 48, endpoint=False)
    cpu, cuda = AutoDeringer(sinos.shape, angles), CudaAutoDeringer(sinos.shape, angles)
    result = cuda.remove_rings(cupy.asarray(sinos)).get()
    assert np.std(result - cpu.remove_rings(sinos)) < 0.05 * NOISE
    np.testing.assert_array_equal(cuda.repaired, cpu.repaired)
    np.testing.assert_allclose(cuda.axis, cpu.axis, atol=0.01)


@pytest.mark.gpu
def test_cuda_agrees_with_the_cpu_at_full_size_and_in_several_batches(cupy):
    sinos = striped_sinograms((72, 900, 2560))
    result = remove_rings(cupy.asarray(sinos)).get()
    assert np.std(result - remove_rings(sinos, backend="cpu")) < 0.05 * NOISE


@pytest.mark.parametrize("shared_bytes", [2**15, 0], ids=["shared memory", "lines too long for it"])
def test_each_band_operation_on_cuda_is_the_cpus(cupy, monkeypatch, shared_bytes):
    monkeypatch.setattr(auto_operations, "largest_shared_bytes", lambda: shared_bytes)
    rng = np.random.default_rng(0)
    maps, weight, odd = (rng.random(s, "f") for s in [(2, 2, 5, 21), *[(2, 3, 6, 5, 21)] * 2])
    for name, arguments in {
        "smooth_each": (maps, [(5, 3), (0, WHOLE_COLUMN)]),
        "split": (maps[0], 3, 6),
        "merge": (weight,),
        "weigh_bands": (maps, weight, odd, np.array([17, 25])),
        "squared_changes": (weight[0],),
    }.items():
        uploaded = [cupy.asarray(a) if isinstance(a, np.ndarray) else a for a in arguments]
        result = getattr(auto_operations.CudaOperations(), name)(*uploaded).get()
        np.testing.assert_allclose(result, getattr(Operations(), name)(*arguments), atol=1e-5)


def test_bands_sum_to_the_map_and_merging_is_the_adjoint_of_splitting():
    rng, ops = np.random.default_rng(0), Operations()
    maps, other = rng.random((2, 5, 21), "f"), rng.random((2, 3, 6, 5, 21), "f")
    bands = ops.split(maps, 3, 6)
    np.testing.assert_allclose(bands.sum(axis=(1, 2)), maps, atol=1e-6)
    assert np.vdot(bands, other) == pytest.approx(np.vdot(maps, ops.merge(other)), rel=1e-5)
