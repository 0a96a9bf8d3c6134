import re

import pytest

from nabu_rings import diagnosis
from nabu_rings.cuda import runtime
from nabu_rings.pipeline import table


@pytest.fixture
def one_method(monkeypatch):
    monkeypatch.setattr(table, "METHODS", {"munch": table.METHODS["munch"]})


def pretend(monkeypatch, driver, cupys, reason):
    monkeypatch.setattr(diagnosis, "driver_cuda_version", lambda: driver)
    monkeypatch.setattr(diagnosis, "installed_cupys", lambda: cupys)
    monkeypatch.setattr(runtime, "why_no_cuda", lambda: reason)


def test_every_method_is_checked_on_both_back_ends(cli, cupy):
    printed = cli("doctor")
    for topic in ["numpy", "CPU", "CUDA", "CUDA device 0"]:
        assert re.search(rf"^ok +{topic} ", printed, re.M)
    assert "cufft" in printed
    for method in table.METHODS:
        assert re.search(rf"^ok +{method} on cpu +removes", printed, re.M)
        assert re.search(rf"^ok +{method} on cuda +differs from the CPU by", printed, re.M)


def test_a_wrong_gpu_result_is_a_fault(cli, cupy, one_method, monkeypatch):
    from nabu_rings.cuda import CudaMunchDeringer

    monkeypatch.setattr(CudaMunchDeringer, "remove_rings", lambda self, sinos: sinos)
    printed = cli("doctor", status=1)
    assert "To mend: munch on cuda." in printed
    assert "--backend cpu" in printed


NO_CUPY = f"CuPy is not installed: {runtime.INSTALL_HINT}"
TOO_OLD = "no CUDA device can be used (cudaErrorInsufficientDriver): check the driver"


@pytest.mark.parametrize(
    ("driver", "cupys", "reason", "status", "advice"),
    [
        (None, [], NO_CUPY, 0, "install NVIDIA's driver"),
        (None, ["cupy-cuda13x"], TOO_OLD, 0, "install NVIDIA's driver"),
        ((12, 4), [], NO_CUPY, 0, "pip install --upgrade 'cupy-cuda12x[ctk]'"),
        ((13, 1), [], NO_CUPY, 0, "pip install --upgrade 'cupy-cuda13x[ctk]'"),
        ((11, 8), [], NO_CUPY, 0, "update NVIDIA's driver"),
        ((12, 4), ["cupy-cuda13x"], TOO_OLD, 1, "uninstall cupy-cuda13x, then pip install"),
        ((13, 0), ["cupy", "cupy-cuda13x"], None, 1, "uninstall cupy cupy-cuda13x, then"),
        ((13, 0), ["cupy-cuda13x"], "no CUDA device is visible: check X", 0, "check X"),
    ],
)
def test_it_says_what_to_install(
    cli, one_method, monkeypatch, driver, cupys, reason, status, advice
):
    pretend(monkeypatch, driver, cupys, reason)
    printed = cli("doctor", status=status)
    assert any(advice in line for line in printed.splitlines() if "->" in line)
    assert "munch on cpu" in printed
    assert "munch on cuda" not in printed


def test_a_broken_package_is_named(cli, monkeypatch, tmp_path):
    (tmp_path / "built_for_another_numpy.py").write_text("raise ValueError('dtype size changed')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(diagnosis.REQUIRED, "h5py", "built_for_another_numpy")
    printed = cli("doctor", status=1)
    assert "dtype size changed" in printed
    assert "--force-reinstall h5py" in printed


def test_a_bad_thread_count_is_named(cli, one_method, monkeypatch):
    pretend(monkeypatch, None, [], NO_CUPY)
    monkeypatch.setenv("NABU_RINGS_THREADS", "many")
    assert "NABU_RINGS_THREADS must be a whole number" in cli("doctor", status=1)
