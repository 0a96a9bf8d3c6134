"""The fixtures that give a test CUDA: a GPU where there is one, and the emulation elsewhere."""

import pytest

from nabu_rings import caches
from nabu_rings.cuda import runtime, self_check
from nabu_rings.pipeline import backends

HAS_GPU = runtime.can_use_cuda_deringer()
CUDA = "cuda" if HAS_GPU else "cuda_on_host"  # test names say which one ran
_real_verdict = self_check.verdict


def _use_cuda(monkeypatch):
    """Tests compare with the CPU themselves, so each self-check passes."""
    monkeypatch.setattr(self_check, "verdict", lambda *_, **__: self_check.Verdict(0.0))
    if not HAS_GPU:
        pytest.importorskip("cuda.bindings", reason="CUDA on the host needs NVRTC and g++")
        from . import fake_cupy

        fake_cupy.install(monkeypatch)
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
def emulated(cupy):
    """The emulated CuPy, for tests that count its calls or make it fail."""
    if HAS_GPU:
        pytest.skip("the emulation is not used where there is a GPU")
    return cupy


@pytest.fixture
def self_checked(cupy, monkeypatch, tmp_path):
    """As `cupy`, but self-checks run, on small stacks and with none done before."""
    monkeypatch.setattr(self_check, "verdict", _real_verdict)
    monkeypatch.setattr(self_check, "_verdicts", {})
    monkeypatch.setattr(backends, "_warned", set())
    monkeypatch.setattr(self_check, "SHAPES", [(4, 24, 41)])
    monkeypatch.setenv(caches.ENVIRONMENT_VARIABLE, str(tmp_path / "cache"))
    return cupy
