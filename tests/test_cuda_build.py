"""What holds with no GPU: every kernel compiles, and a missing CuPy is explained."""

import subprocess
import sys

import pytest

from nabu_rings.cuda import auto, runtime, slices
from nabu_rings.cuda.sort import network_source

# These are compiled for the oldest GPU. Whatever a test launches is compiled for the newest too.
MACROS = {
    "auto_fit.cu": [auto.MACROS],
    "auto_passes.cu": [auto.MACROS],
    "polar.cu": [slices.MACROS],
    "rows.cu": [{"WIDTH": 1}, {"WIDTH": 4}],
    "profiles.cu": [{"WIDTH": 1}, {"WIDTH": 4}],
    "wavelets.cu": [{"TAPS": 2}, {"TAPS": 30}, {"TAPS": 102}],
    "sort.cu": [{"ITEMS": 15, "INDEX": "unsigned short"}, {"ITEMS": 21, "INDEX": "unsigned"}],
    "detection.cu": [{"INDEX": "unsigned short"}, {"INDEX": "unsigned"}],
    "median.cu": [
        {},
        {"TILE": 16, "NETWORK": network_source(160)},
        {"TILE": 16, "NETWORK": network_source(51), "RUN": 256, "WINDOW": 51},
    ],
}


@pytest.mark.parametrize("file", sorted(path.name for path in runtime.KERNEL_FOLDER.glob("*.cu")))
def test_kernel_compiles_with_nvrtc(file, request):
    pytest.importorskip("cuda.bindings")
    from .cuda_host.kernels import architectures, compile_with_nvrtc

    chosen = architectures()[: None if request.config.getoption("all_architectures") else 1]
    for macros in MACROS.get(file, [{}]):
        source = runtime.kernel_source(file, tuple(macros.items()))
        for architecture in chosen:
            assert compile_with_nvrtc(source, runtime.COMPILER_OPTIONS, architecture) > 0


def test_without_cupy_the_classes_say_what_to_install():
    script = """
import sys
sys.modules["cupy"] = None
import numpy as np, pytest
import nabu_rings, nabu_rings.cuda as cuda
assert cuda.can_use_cuda_deringer() is False
for name in set(cuda.__all__) - {"can_use_cuda_deringer"}:
    with pytest.raises(nabu_rings.BackendError, match="pip install 'cupy-cuda13x"):
        getattr(cuda, name)((8, 8))
with pytest.raises(nabu_rings.BackendError, match="CuPy is not installed"):
    nabu_rings.remove_rings(np.ones((8, 8)), "vo", backend="cuda")
assert (nabu_rings.remove_rings(np.ones((8, 8)), "vo", backend="auto") == 1).all()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("outcome", [0, RuntimeError("cudaErrorInsufficientDriver")])
def test_without_a_device_cuda_is_not_offered(cupy, monkeypatch, outcome):
    def count_devices():
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceCount", count_devices)
    assert not runtime.can_use_cuda_deringer()
    assert "nvidia-smi" in runtime.why_no_cuda()
