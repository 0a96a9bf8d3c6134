"""Broken installations and other GPU libraries, imitated: a right image or a clear error."""

import os
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from nabu_rings import BackendError, BackendWarning, remove_rings
from nabu_rings.cuda import CudaSinoMeanDeringer, driver, operations, runtime, transfer
from nabu_rings.pipeline import backends, table

from .synthetic import distance, striped_sinograms

METHOD = "mean-subtraction"
SINOS = striped_sinograms((6, 24, 48))
SINOS.flags.writeable = False


@pytest.fixture(autouse=True)
def _gains_on_a_gpu(monkeypatch):
    """These tests use the method that is quickest to emulate, and need it sent to the GPU."""
    monkeypatch.setitem(table.METHODS, METHOD, replace(table.METHODS[METHOD], memory_bound=False))


def on_cpu():
    return remove_rings(SINOS, METHOD, backend="cpu")


class Foreign:
    """Another library's array."""

    def __init__(self, array):
        self.shape, self.__cuda_array_interface__ = array.shape, array.__cuda_array_interface__


class Driver:
    """libcuda with one V100, whose primary context has the handle 1."""

    def __init__(self, context, is_primary_active=True):
        self.n_retained = 0
        self.cuCtxGetCurrent = self.answer(context)
        self.cuDriverGetVersion, self.cuDeviceGetCount = self.answer(13010), self.answer(1)
        self.cuDeviceGet = self.cuCtxGetDevice = self.answer(0)
        self.cuInit = lambda flags: 0
        self.cuDeviceGetAttribute = lambda out, name, _: self.answer({75: 7, 76: 0}[name])(out)
        self.cuDevicePrimaryCtxGetState = lambda _, __, out: self.answer(is_primary_active)(out)

    @staticmethod
    def answer(value):
        return lambda out, *_: setattr(out._obj, "value", value) or 0

    def cuDevicePrimaryCtxRetain(self, out, device):
        self.n_retained += 1
        return self.answer(1)(out)

    def cuDevicePrimaryCtxRelease_v2(self, device):
        self.n_retained -= 1


class WithoutCublas(SimpleNamespace):
    @property
    def cublas(self):
        raise ImportError('Failure finding "libcublasLt.so.13"')


def fail_to_import():
    raise ImportError("numpy.core.multiarray failed to import")


FAULTS = {
    "libcublasLt.*ctk": lambda cp: (cp, "cuda", WithoutCublas(**vars(cp.cuda))),
    "13.6.0 is too old": lambda cp: (cp, "__version__", "13.6.0"),
    "capability 7.0.*cupy-cuda12x": lambda cp: (cp.cuda.Device, "compute_capability", "70"),
    "fails to import .*multiarray": lambda cp: (runtime, "import_cupy", fail_to_import),
    "pycuda.autoprimaryctx": lambda cp: (driver, "_library", lambda: Driver(context=2)),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_gpu_that_cannot_work_is_not_chosen(emulated, monkeypatch, cause):
    device = emulated.asarray(SINOS)
    monkeypatch.setattr(backends, "_warned", set())
    monkeypatch.setattr(runtime, "_why_no_toolkit", runtime._why_no_toolkit.__wrapped__)
    monkeypatch.setattr(driver, "_library", lambda: Driver(context=1))
    monkeypatch.setitem(sys.modules, "pycuda.driver", SimpleNamespace())
    assert runtime.can_use_cuda_deringer()
    monkeypatch.setattr(*FAULTS[cause](emulated))
    assert not runtime.can_use_cuda_deringer()
    with pytest.warns(BackendWarning, match=cause):
        np.testing.assert_array_equal(remove_rings(SINOS, METHOD), on_cpu())
    for call in [
        lambda: remove_rings(SINOS, METHOD, backend="cuda"),
        lambda: remove_rings(device, METHOD),
        lambda: CudaSinoMeanDeringer(SINOS.shape),
    ]:
        with pytest.raises(BackendError, match=cause):
            call()


@pytest.mark.parametrize(
    ("context", "is_active", "is_other"),
    [(None, False, False), (1, True, False), (2, True, True), (2, False, True)],
)
def test_the_driver_is_asked_and_left_as_it_was(monkeypatch, context, is_active, is_other):
    library = Driver(context, is_active)
    monkeypatch.setattr(driver, "_library", lambda: library)
    assert (driver.cuda_version(), driver.architectures()) == ((13, 1), [70])
    assert (driver.has_other_context(), library.n_retained) == (is_other, 0)


@pytest.mark.parametrize("step", [1, -1])
def test_overlapping_views_of_another_library_are_noticed(cupy, step):
    memory = cupy.zeros((7, 24, 48), np.float32)[::step]
    memory[:-1] = cupy.asarray(SINOS)
    remove_rings(Foreign(memory[:-1]), METHOD, out=Foreign(memory[1:]))
    assert distance(memory[1:].get(), on_cpu()) < 1e-5


@pytest.mark.parametrize("own_stream", [False, True])
@pytest.mark.parametrize("tensor", ["data", "out"])
def test_work_waits_for_pytorch_s_stream(emulated, monkeypatch, tensor, own_stream):
    class Tensor(Foreign):
        pass

    theirs = emulated.cuda.Stream()
    current = SimpleNamespace(current_stream=lambda _: SimpleNamespace(cuda_stream=theirs.ptr))
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(Tensor=Tensor, cuda=current))
    arrays = {name: emulated.empty(SINOS.shape, np.float32) for name in ("data", "out")}
    for name, array in arrays.items():
        array.set(SINOS, stream=theirs if name == tensor else None)
    given = arrays | {tensor: Tensor(arrays[tensor])}
    options = {"stream": emulated.cuda.Stream()} if own_stream else {}
    remove_rings(method=METHOD, cuda_options=options, **given)
    theirs.synchronize()
    assert distance(arrays["out"].get(), on_cpu()) < 1e-5


@pytest.mark.parametrize("module", ["cupy_backends.cuda.api", "nvmath.bindings.cufft", "cuda.core"])
def test_a_failure_after_writing_has_begun_is_an_error_and_no_retry(emulated, monkeypatch, module):
    error = type("CUDARuntimeError", (RuntimeError,), {"__module__": module})
    calls, remove = [], operations.remove_stripes

    def fail_at_the_last_chunk(*arguments):
        if len(calls) == len(SINOS) - 1:
            raise error("cudaErrorLaunchFailure")
        calls.append(remove(*arguments))

    monkeypatch.setattr(operations, "remove_stripes", fail_at_the_last_chunk)
    monkeypatch.setattr(transfer, "CHUNK_BYTES", SINOS[0].nbytes)
    data = SINOS.copy()
    with pytest.raises(BackendError, match=r"cudaErrorLaunchFailure.*incomplete"):
        remove_rings(data, METHOD, out=data)
    assert distance(data[0], on_cpu()[0]) < 1e-5 and np.array_equal(data[-1], SINOS[-1])


def test_kernels_compile_where_cupy_s_cache_cannot_be_written(emulated, monkeypatch):
    build = emulated.RawModule

    def build_and_save(**source):
        if os.environ["CUPY_CACHE_IN_MEMORY"] != "1":
            raise OSError(28, "No space left on device")
        return build(**source)

    monkeypatch.setenv("CUPY_CACHE_IN_MEMORY", "0")
    monkeypatch.setattr(emulated, "RawModule", build_and_save)
    runtime._kernel.cache_clear()
    assert distance(remove_rings(SINOS, METHOD, backend="cuda"), on_cpu()) < 1e-5
