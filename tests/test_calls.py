"""The public calls: layouts, views, types and threads must not change the result."""

import doctest
import importlib
import os
import pkgutil
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nabu_rings
from nabu_rings import InputError, MunchDeringer, OptionError, VoDeringer, remove_rings
from nabu_rings.pipeline.table import METHODS, make_deringer

from .synthetic import distance, striped_sinograms

SINOS = striped_sinograms((3, 40, 70))
SINOS.flags.writeable = False

VIEWS = {
    "cropped": lambda xp: xp.zeros((4, 42, 77), np.float32)[1:, 1:-1, 3:-4],
    "of projections": lambda xp: xp.zeros((40, 3, 70), np.float32).swapaxes(0, 1),
    "every other": lambda xp: xp.zeros((6, 80, 140), np.float32)[::2, ::2, ::2],
    "reversed": lambda xp: xp.zeros((3, 40, 70), np.float32)[::-1, ::-1],
    "x outermost": lambda xp: xp.zeros((70, 40, 3), np.float32).T,
    "float64": lambda xp: xp.zeros((3, 40, 70), np.float64),
}


@pytest.fixture(params=METHODS)
def method(request):
    return request.param


@pytest.mark.parametrize("view", VIEWS)
def test_views_are_corrected_in_place_and_nothing_beside_them(method, backend, view):
    deringer = make_deringer(method, SINOS.shape, {}, backend)
    xp, to_host = deringer.backend.xp, deringer.backend.to_host
    data = VIEWS[view](xp)
    data[...] = xp.asarray(SINOS)
    assert deringer.remove_rings(data) is data
    result = to_host(data)
    assert distance(result, remove_rings(SINOS, method, backend=backend)) < 1e-6
    if data.base is not None:
        assert np.count_nonzero(to_host(data.base)) == np.count_nonzero(result)


def test_the_four_calls_agree_and_take_any_number_of_sinograms(method, backend):
    deringer = make_deringer(method, (17, 40, 70), {}, backend)
    expected = deringer.remove_rings(SINOS, output=np.empty(SINOS.shape, np.float32))
    np.testing.assert_array_equal(deringer.remove_rings_sinograms(SINOS.copy()), expected)
    radios = deringer.remove_rings_radios(SINOS.swapaxes(0, 1).copy())
    assert distance(radios.swapaxes(0, 1), expected) < 1e-6
    one = deringer.remove_rings_sinogram(SINOS[1].copy())
    np.testing.assert_array_equal(one, deringer.remove_rings(SINOS[1:2].copy())[0])
    assert deringer.remove_rings(SINOS[:0].copy()).shape == (0, 40, 70)


def test_an_output_may_overlap_the_input(method, backend):
    deringer = make_deringer(method, SINOS.shape, {}, backend)
    memory = deringer.backend.xp.asarray(np.concatenate([SINOS, SINOS[:1]]))
    result = deringer.backend.to_host(deringer.remove_rings(memory[:3], output=memory[1:]))
    assert distance(result, remove_rings(SINOS, method, backend=backend)) < 1e-6


@pytest.mark.parametrize("dtype", ["u2", ">u2", "i4", "f2", ">f4", "f8"])
def test_the_function_returns_float32_and_leaves_its_input(method, dtype):
    data = np.rint(SINOS * 1000).astype(dtype)
    before = data.copy()
    result = remove_rings(data, method, backend="cpu")
    assert result.dtype == np.float32
    np.testing.assert_array_equal(data, before)
    assert distance(result, remove_rings(data.astype(np.float32), method, backend="cpu")) < 1e-6


@pytest.mark.parametrize("n_z", [1, 2, 7])
def test_the_thread_count_does_not_change_the_result(method, threads, n_z):
    sinos, results = striped_sinograms((n_z, 60, 150)), []
    for count in (1, 2, 5):
        threads(count)
        results.append(remove_rings(sinos, method, backend="cpu"))
    np.testing.assert_array_equal(results[1:], [results[0]] * 2)


def test_one_deringer_serves_several_threads(method):
    deringer = make_deringer(method, SINOS.shape, {})
    stacks = [striped_sinograms(SINOS.shape, seed) for seed in range(8)]
    expected = [deringer.remove_rings(sinos.copy()) for sinos in stacks]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(deringer.remove_rings, stacks)), expected)


def test_the_thread_count_is_set_by_call_or_environment(monkeypatch, threads):
    monkeypatch.delenv("NABU_RINGS_THREADS", raising=False)
    assert nabu_rings.get_num_threads() == len(os.sched_getaffinity(0))
    monkeypatch.setenv("NABU_RINGS_THREADS", "3")
    assert nabu_rings.get_num_threads() == 3
    monkeypatch.setenv("NABU_RINGS_THREADS", "all")
    with pytest.raises(OptionError, match="NABU_RINGS_THREADS"):
        nabu_rings.get_num_threads()
    threads(5)
    assert nabu_rings.get_num_threads() == 5
    with pytest.raises(OptionError, match="threads"):
        threads(0)


@pytest.mark.parametrize("n_z", [1, 12])
def test_scratch_bytes_bounds_what_is_allocated(method, threads, n_z):
    threads(2)
    sinos = striped_sinograms((n_z, 400, 512))
    deringer = make_deringer(method, sinos.shape, {})
    deringer.remove_rings(sinos.copy())  # compiling allocates too
    tracemalloc.start()
    deringer.remove_rings(sinos)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= deringer.scratch_bytes(n_z)


def test_munch_takes_the_older_order_of_arguments():
    old, new = MunchDeringer(2.0, SINOS.shape, 3), MunchDeringer(SINOS.shape, 2.0, 3)
    np.testing.assert_array_equal(old.remove_rings(SINOS.copy()), new.remove_rings(SINOS.copy()))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: remove_rings(SINOS, "vo2"), "method must be.*'vo'"),
        (lambda: remove_rings(SINOS, layout="radios"), "layout must be"),
        (lambda: remove_rings(SINOS, backend="gpu"), "backend must be"),
        (lambda: remove_rings(SINOS[0, 0]), "2 or 3 dimensions"),
        (lambda: remove_rings(SINOS[None]), "2 or 3 dimensions"),
        (lambda: remove_rings(SINOS[:, :0]), "number of angles"),
        (lambda: remove_rings(SINOS.astype(complex)), "complex128"),
        (lambda: remove_rings([[1, 2], [3]]), "not an array"),
        (lambda: VoDeringer((40, 71)).remove_rings(SINOS.copy()), "71 columns"),
        (lambda: VoDeringer((40, 70)).remove_rings(SINOS.tolist()), "NumPy array"),
        (lambda: VoDeringer(40), "sinos_shape"),
        (lambda: VoDeringer((2**21, 8)), "number of angles"),
        (lambda: VoDeringer((2**20, 2**17)), "past the limit"),
    ],
)
def test_a_wrong_call_names_its_cause(call, message):
    with pytest.raises((InputError, OptionError), match=message):
        call()


def test_the_docstrings_examples_run():
    found = pkgutil.walk_packages(nabu_rings.__path__, "nabu_rings.")
    names = [module.name for module in found if not module.name.endswith(("__main__", "httomo"))]
    results = [doctest.testmod(importlib.import_module(n), extraglobs={"np": np}) for n in names]
    assert sum(result.attempted for result in results) > 10
    assert sum(result.failed for result in results) == 0
