"""Forks, threads that outlive the main one, and a damaged cache of compiled code."""

import logging
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path

import numba
import numpy as np
import pytest

from nabu_rings import caches, remove_rings
from nabu_rings.cpu import jit
from nabu_rings.cuda import runtime


def increment(value):
    return value + 1


def compile_increment():
    return jit._build(increment, (numba.int64,))


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """The folder of an installation's compiled code. The user's is `user`, beside it."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "installed"))
    monkeypatch.setenv(caches.ENVIRONMENT_VARIABLE, str(tmp_path / "user"))
    jit._log_once.cache_clear()
    return tmp_path / "installed"


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda data: data[:40], lambda data: data[:500] + bytes(500) + data[1000:]],
    ids=["empty", "cut", "zeroed"],
)
def test_a_damaged_cache_is_written_again(cache, damage):
    compile_increment()
    (path,) = cache.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert (built := compile_increment())(1) == 2 and not built.stats.cache_hits
    assert compile_increment().stats.cache_hits


def test_a_cache_that_cannot_be_written_gives_way_to_the_users(cache):
    cache.touch()  # a file in its place stops even root
    compile_increment()
    assert compile_increment().stats.cache_hits and any(caches.user_folder().iterdir())


def test_with_no_cache_the_user_is_warned_and_gets_the_result(cache, caplog):
    cache.touch(), caches.user_folder().touch()
    assert compile_increment()(1) == 2
    assert caches.ENVIRONMENT_VARIABLE in caplog.text


def test_a_warm_cache_is_only_read_and_says_nothing(cache, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "nabu_rings")
    compile_increment()
    assert "compiling" in caplog.text
    caplog.clear(), jit._log_once.cache_clear()
    monkeypatch.setattr(caches, "try_to_write", None)
    assert compile_increment().stats.cache_hits and not caplog.text


def test_an_edit_to_an_imported_helper_is_noticed(tmp_path, monkeypatch):
    def digest():
        jit._source_digest.cache_clear()
        return jit._source_digest(tmp_path / "a.py")

    monkeypatch.setattr(jit, "__file__", str(tmp_path / "jit.py"))
    for name, text in {"a": "from .b import B", "b": "from .c import C", "c": "", "d": ""}.items():
        (tmp_path / f"{name}.py").write_text(text)
    before = digest()
    (tmp_path / "d.py").write_text("D = 1")
    assert digest() == before
    (tmp_path / "c.py").write_text("C = 1")
    assert digest() != before


def test_an_edit_to_a_constant_from_elsewhere_is_noticed(monkeypatch):
    def name_with(value):
        monkeypatch.setitem(globals(), "LIMIT", value)
        return jit.CodeCache(increment, ()).file_name

    assert name_with(1.0) == name_with(1.0) != name_with(2.0)


def test_the_vector_width_follows_the_processor_that_is_compiled_for():
    script = """
import numba.core.codegen
numba.core.codegen.get_host_cpu_features = lambda: "+avx512f"
from nabu_rings.cpu.simd import REGISTER
print(REGISTER)
"""
    generic = os.environ | {"NUMBA_CPU_NAME": "generic"}
    root = Path(__file__).parents[1]
    assert subprocess.check_output([sys.executable, "-c", script], env=generic, cwd=root) == b"8\n"


def test_a_failed_import_of_cupy_is_not_tried_again(monkeypatch):
    tried = []

    def import_module(name):
        tried.append(name)
        raise ModuleNotFoundError(name=name)

    monkeypatch.setattr(runtime, "import_module", import_module)
    runtime._import_once.cache_clear()
    try:
        assert not any(runtime.can_use_cuda_deringer() for _ in range(3))
    finally:
        runtime._import_once.cache_clear()
    assert tried == ["cupy"]


def test_a_folder_named_cupy_is_not_taken_for_the_package(tmp_path, monkeypatch):
    (tmp_path / "cupy").mkdir()
    folder = module_from_spec(PathFinder.find_spec("cupy", [str(tmp_path)]))
    monkeypatch.setattr(runtime, "import_module", lambda name: folder)
    monkeypatch.setattr(runtime, "_import_once", runtime._import_once.__wrapped__)
    assert runtime.why_no_gpu().startswith("CuPy is not installed")
    np.testing.assert_allclose(remove_rings(np.ones((8, 8)), "wavelets-median"), 1, atol=1e-5)


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_during_a_compilation_does_not_hang(cache, monkeypatch):
    started, build = threading.Event(), jit._build

    def build_slowly(*arguments):
        started.set()
        time.sleep(0.1)
        return build(*arguments)

    monkeypatch.setattr(jit, "_build", build_slowly)
    function = jit.compiled(numba.int64)(increment)
    (thread := threading.Thread(target=function, args=[1])).start()
    started.wait()
    (child := multiprocessing.get_context("fork").Process(target=function, args=[1])).start()
    child.join(30)
    status = child.exitcode
    child.kill()
    thread.join()
    assert status == 0


def test_a_thread_may_outlive_the_main_thread():
    script = """
import threading
from nabu_rings.threads import parallel_for, set_num_threads

def work():
    threading.main_thread().join()
    set_num_threads(2)
    print(parallel_for(lambda start, stop: stop - start, 5))

threading.Thread(target=work).start()
"""
    root = Path(__file__).parents[1]
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=root)
    assert (done.stdout, done.stderr) == ("[2, 3]\n", "")
