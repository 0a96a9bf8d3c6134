"""A lock keeps a second run out, whether or not the file system has locks."""

import errno
import os

import pytest

from nabu_rings import InputError
from nabu_rings.locks import holding

fcntl = pytest.importorskip("fcntl")


@pytest.mark.parametrize("number", [None, errno.ENOLCK, errno.ENOTSUP])
def test_one_holder_at_a_time(tmp_path, monkeypatch, number):
    def flock(*_):
        raise OSError(number, os.strerror(number))

    if number:
        monkeypatch.setattr(fcntl, "flock", flock)
    for _ in range(2):
        with holding(tmp_path / "lock", "first"), pytest.raises(InputError, match=r"^busy"):
            holding(tmp_path / "lock", "busy").__enter__()
    assert {path.name for path in tmp_path.iterdir()} <= {"lock"}
