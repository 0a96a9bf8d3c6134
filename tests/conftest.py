"""Fixtures for every test: the back ends, and the real data."""

import os
import sys
from pathlib import Path

import pytest

import nabu_rings
from nabu_rings.cuda import runtime

HAS_GPU = runtime.can_use_cuda_deringer()
CUDA = "cuda" if HAS_GPU else "cuda_on_host"  # test names say which one ran


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_GPU:
        pytest.skip("needs a real GPU")


def _use_cuda(monkeypatch):
    if not HAS_GPU:
        pytest.importorskip("cuda.bindings", reason="CUDA on the host needs NVRTC and g++")
        from .cuda_host import fake_cupy

        monkeypatch.setattr(runtime, "import_cupy", lambda: fake_cupy)
        monkeypatch.setitem(sys.modules, "cupyx.scipy.fft", fake_cupy.cupyx_fft)
    return runtime.import_cupy()


@pytest.fixture(params=[CUDA])
def cupy(monkeypatch):
    """CuPy on a GPU. Elsewhere its stand-in, with the package's CUDA code running on the host."""
    return _use_cuda(monkeypatch)


@pytest.fixture(params=["cpu", CUDA])
def backend(request, monkeypatch):
    """``"cpu"``, then ``"cuda"`` as in the `cupy` fixture."""
    if request.param == "cpu":
        return "cpu"
    _use_cuda(monkeypatch)
    return "cuda"


@pytest.fixture
def threads():
    """`set_num_threads`, undone after the test."""
    yield nabu_rings.set_num_threads
    nabu_rings.set_num_threads(None)


@pytest.fixture(scope="session")
def data_dir():
    folder = os.environ.get("NABU_RINGS_DATA")
    if not folder:
        pytest.skip("set NABU_RINGS_DATA to the folder of real scans")
    return Path(folder).resolve()
