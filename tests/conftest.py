"""Fixtures for every test: the back ends, and the real data."""

import os
import signal
from pathlib import Path

import pytest

import nabu_rings
from nabu_rings import caches
from nabu_rings.pipeline import plans

from .cuda_host.fixtures import HAS_GPU, backend, cupy, emulated, self_checked  # noqa: F401


def pytest_addoption(parser):
    parser.addoption(
        "--all-architectures",
        action="store_true",
        help="compile the kernels for every GPU from sm_70 to sm_90, not only the oldest",
    )


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_GPU:
        pytest.skip("needs a real GPU")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(caches.ENVIRONMENT_VARIABLE, str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _usual_ctrl_c():
    """Restores Python's handler of Ctrl-C, which a shell's background job starts without."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture(autouse=True)
def _no_kept_plans():
    vars(plans._this_thread).clear()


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
