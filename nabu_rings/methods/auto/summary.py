"""The first stage, measuring: a scan is reduced to a few dozen weighted means of its frames.

Zingers must not pass for stripes or for noise. So they are clipped in the bins, and the noisiest
group of frames is left out of the noise. Each row is measured on its own.
"""

import os
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...errors import InputError
from ...threads import parallel_map
from ..backend import Array
from .operations import Operations
from .sampling import AngularSampling
from .zingers import sample_spikes

CLIP = 2  # a value counts as at most this many times its pixel's noise beyond its two neighbours
NOISE_PER_SIGMA = 1.66  # for white noise
N_SIGNATURE = 16  # values of each row, by which a scan is recognised


class Part(NamedTuple):
    """The measurement of some `rows` of a scan.

    `sums` is (z, sum, x). `noise` (z, x) is the squared mean root of the second differences.
    `spikes` lists the bright and the dark ones in some frames.
    """

    rows: range
    sums: np.ndarray
    noise: np.ndarray
    spikes: np.ndarray
    signature: np.ndarray
    is_finite: bool = True


def measure(ops: Operations, sampling: AngularSampling, sinos: Array, rows: range) -> Part:
    """Reduce the sinograms of `rows`."""
    groups = ops.sum_frames(sinos, sampling.noise_sums, None)
    with np.errstate(all="ignore"):
        noise = ((groups.sum(axis=1) - groups.max(axis=1)) / (groups.shape[1] - 1)) ** 2
        sums = ops.sum_frames(sinos, sampling.sums, CLIP * noise)
        spikes = sample_spikes(ops, sinos, sampling.order, noise) + np.array(
            [rows.start, 0, 0, 0], np.int32
        )
    signature = signature_of(ops, sinos, sampling.order)
    is_finite = all(
        parallel_map(lambda row: bool(abs(row[: sampling.n_bins]).max() < 1e18), list(sums))
    )
    return Part(rows, sums, noise, spikes, signature, is_finite)


def signature_of(ops: Operations, sinos: Array, order: np.ndarray) -> np.ndarray:
    """Return a few values of each row, spread over the frames in `order` and over the columns."""
    places = (np.arange(N_SIGNATURE) + 0.5) / N_SIGNATURE
    frames, columns = order[(places * len(order)).astype(int)], places * sinos.shape[2]
    return ops.download(sinos[:, ops.upload(frames), ops.upload(columns.astype(int))])


class Summary:
    """All that the fit needs of a scan. Add the parts from `AutoDeringer.measure`, in any order.

    With a `folder`, the sums are kept in a temporary file there, and not in memory.
    """

    def __init__(self, deringer: Any, folder: str | os.PathLike[str] | None = None) -> None:
        self.sampling, (n_z, _, n_x) = deringer.sampling, deringer.sinos_shape
        self.shape = n_z, n_x
        self.noise = np.zeros(self.shape, np.float32)
        self.spikes: list[np.ndarray] = []
        self.signature = np.zeros((n_z, N_SIGNATURE), np.float32)
        self._rows: dict[int, np.ndarray | None] = {}
        self._lock = threading.Lock()
        self._file = None if folder is None else tempfile.TemporaryFile(dir=Path(folder))  # noqa: SIM115
        self._row_shape = (0 if self.sampling is None else self.sampling.n_sums, n_x)

    def add(self, part: Part) -> None:
        """Take in the measurement of some rows."""
        rows = slice(part.rows.start, part.rows.stop)
        self.noise[rows], self.signature[rows] = part.noise, part.signature
        self.spikes.append(part.spikes)
        with self._lock:
            if self._file is not None:
                self._file.seek(part.rows.start * part.sums[:1].nbytes)
                self._file.write(np.ascontiguousarray(part.sums).data)
            for z, sums in zip(part.rows, part.sums, strict=True):
                self._rows[z] = sums if self._file is None else None

    def require_all_rows(self) -> None:
        if missing := self.shape[0] - len(self._rows):
            raise InputError(f"{missing} of the detector's {self.shape[0]} rows were not measured")

    def some_bins(self, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        """Return up to so many rows, spread evenly, and their bins."""
        rows = np.arange(0, self.shape[0], -(-self.shape[0] // n_rows))
        return rows, self.read(rows, range(self.sampling.n_bins))

    def read(self, rows: Any, which: Sequence[int] | None = None) -> np.ndarray:
        """Return a copy of the sums of some rows, (z, sum, x): those in `which`, or else all."""
        which = range(self._row_shape[0]) if which is None else which
        out = np.empty((len(rows), len(which), self.shape[1]), np.float32)
        for z, sums in zip(rows, out, strict=True):
            if (held := self._rows[z]) is None:
                assert self._file is not None
                held = np.empty(self._row_shape, np.float32)
                with self._lock:
                    self._file.seek(int(z) * held.nbytes)
                    self._file.readinto(held.data)
            held.take(which, axis=0, out=sums, mode="clip")
        return out

    def close(self) -> None:
        """Delete the temporary file, if there is one."""
        if self._file is not None:
            self._file.close()

    __del__ = close
