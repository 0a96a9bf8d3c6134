import time
from contextlib import ExitStack

import pytest

from nabu_rings import view

from ..report.conftest import cli, scan_file, simulation  # noqa: F401

pytest.importorskip("bokeh")


def wait_for(is_true, sleep=time.sleep):
    deadline = time.monotonic() + 120
    while not is_true():
        assert time.monotonic() < deadline
        sleep(0.02)


def settled(session, sleep=time.sleep):
    """Waits for the exact and whole picture of what was asked for last, and returns it."""

    def is_done():
        assert not session.error
        return session.is_exact and session.shown[1] == session.place and session.shown[2].done == 1

    wait_for(is_done, sleep)
    return session.shown[2]


@pytest.fixture
def viewing(tmp_path, monkeypatch):
    """Starts viewers in the test's folder, and closes them afterwards."""
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:
        yield lambda *given, **options: stack.enter_context(view(*given, backend="cpu", **options))
