import re
from pathlib import Path

import pytest

from nabu_rings import diagnosis
from nabu_rings.cuda import driver, runtime
from nabu_rings.pipeline import table


@pytest.fixture
def one_method(monkeypatch):
    monkeypatch.setattr(table, "METHODS", {"munch": table.METHODS["munch"]})


def pretend(monkeypatch, version, cupys, reason, gpus=(80,)):
    monkeypatch.setattr(driver, "cuda_version", lambda: version)
    monkeypatch.setattr(driver, "architectures", lambda: gpus)
    monkeypatch.setattr(diagnosis, "installed_cupys", lambda: cupys)
    monkeypatch.setattr(runtime, "why_no_cuda", lambda: reason)


def test_every_method_is_checked_on_both_back_ends(cli, self_checked):
    printed = cli("doctor")
    for topic in ["numpy", "CPU", "CUDA", "CUDA device 0", "flat-field on cuda", "slices on cuda"]:
        assert re.search(rf"^ok +{topic} ", printed, re.M)
    assert "cufft" in printed
    for method in table.METHODS:
        assert re.search(rf"^ok +{method} on cpu +removes", printed, re.M)
        assert re.search(rf"^ok +{method} on cuda +differs from the CPU by ", printed, re.M)


def test_warming_saves_every_compiled_function(cli, one_method):
    count = re.search(r"^ok +compiled code +(\d+) functions", cli("doctor", "--warm"), re.M)[1]
    sources = Path(diagnosis.__file__).parent.rglob("*.py")
    n_defined = sum(
        len(re.findall("^@compiled", path.read_text("utf-8"), re.M)) for path in sources
    )
    assert int(count) >= n_defined + len(diagnosis.MEDIAN_WINDOWS)


def test_warming_with_nowhere_to_save_is_a_fault(cli, one_method, monkeypatch):
    monkeypatch.setattr(diagnosis, "compile_everything", lambda: [Path("cache"), None])
    assert "set NABU_RINGS_CACHE_DIR" in cli("doctor", "--warm", status=1)


def test_a_wrong_gpu_result_is_a_fault(cli, self_checked, one_method, monkeypatch):
    from nabu_rings.cuda import CudaMunchDeringer

    monkeypatch.setattr(CudaMunchDeringer, "_mix_details", lambda _, rows: 0 * rows)
    printed = cli("doctor", status=1)
    assert "To fix: munch on cuda." in printed
    assert "--backend cpu" in printed


NO_CUPY = f"CuPy is not installed: {runtime.INSTALL_HINT}"
TOO_OLD = "no CUDA device can be used (cudaErrorInsufficientDriver): check the driver"


@pytest.mark.parametrize(
    ("version", "cupys", "reason", "status", "advice"),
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
    cli, one_method, monkeypatch, version, cupys, reason, status, advice
):
    pretend(monkeypatch, version, cupys, reason)
    printed = cli("doctor", status=status)
    assert any(advice in line for line in printed.splitlines() if "->" in line)
    assert "munch on cpu" in printed
    assert "munch on cuda" not in printed


def test_a_v100_is_advised_cuda_12_whatever_its_driver_runs(cli, one_method, monkeypatch):
    pretend(monkeypatch, (13, 0), [], NO_CUPY, gpus=[90, 70])
    assert "pip install --upgrade 'cupy-cuda12x[ctk]'" in cli("doctor")


def test_a_plug_in_needs_no_cuda_class_but_must_load(cli, cupy, monkeypatch):
    monkeypatch.setattr(table, "METHODS", {})
    table.register_method("plain", "nabu_rings:VoDeringer")
    assert re.search(r"^ok +plain on cuda +it has no CUDA class", cli("doctor"), re.M)
    table.register_method("broken", "no_such_package:Class")
    table.register_method("half", table.Method("nabu_rings:VoDeringer", "no_such_kernels:Class"))
    printed = cli("doctor", status=1)
    assert "no_such_package" in printed and "no_such_kernels" in printed
    assert "To fix: broken on cpu, half on cuda." in printed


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
