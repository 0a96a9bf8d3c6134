"""The work on one slab of rows: read, compute, write. Runners decide when and where."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...io.frames import slab_in
from ...io.writer import Output, Target
from ...methods.base import Deringer
from .step import Slab, SlabResult, Step


@dataclass(frozen=True, eq=False)
class Pass:
    """One pass over the slabs: it corrects them for `output`, or with none it measures them.

    A measurement is for a fit of `n_scans` scans, and its results take up `held_bytes`.
    """

    step: Step
    output: Output | None = None
    target: Target | None = None
    n_scans: int = 1
    held_bytes: int = 0


class SlabWorker:
    """The method, planned for one pass. `read`, `compute` and `write` can run at once, in threads.

    `plans` keeps the planned method between passes: give the same dictionary to a series of scans.
    """

    def __init__(self, work: Pass, plans: dict[str, Deringer] | None = None) -> None:
        self.work, self.step = work, work.step
        plans, key = {} if plans is None else plans, self.step.plan_key()
        if key not in plans:
            plans.clear()  # a plan can hold much memory, so only the last is kept
            plans[key] = self.step.make_deringer()
        self.deringer = plans[key]
        self.margin = self.step.margin(self.deringer) if work.output else 0

    def slab(self, start: int, stop: int) -> Slab:
        rows = range(start, stop)
        return self.step.slab(self.deringer, rows) if self.margin else Slab(rows, rows)

    def buffers(self, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        """Allocate the 1-D buffers of `read` and `compute`, for slabs that load up to `n_rows`."""
        backend, frames = self.deringer.backend, self.step.frames
        size = len(frames) * n_rows * frames.shape[2]
        with backend.activate():
            return backend.host_buffer(size, frames.dtype), backend.host_buffer(size, np.float32)

    def read(self, slab: Slab, buffer: np.ndarray) -> Any:
        return self.step.read(slab.loaded, buffer)

    def compute(self, slab: Slab, loaded: Any, buffer: np.ndarray) -> tuple[np.ndarray, SlabResult]:
        """Return the values to write, as ``(n_frames, len(slab.rows), n_x)``, and the result."""
        frames, output = self.step.frames, self.work.output
        shape = len(frames), len(slab.loaded), frames.shape[2]
        out = slab_in(buffer, shape, output.layout if output else frames.layout)
        if output is None:
            return out, self.step.measure(self.deringer, slab, loaded, out)
        return out[:, slab.inner], self.step.correct(self.deringer, slab, loaded, out, output)

    def write(self, values: np.ndarray, result: SlabResult) -> SlabResult:
        if self.work.output and self.work.target:
            result.checksum = checksum(values)
            self.work.target.write(self.work.output.own_rows(result.rows), values)
        return result


def checksum(values: np.ndarray) -> int:
    """Sum the bits of the values as float32, to notice pages that never reached the disk."""
    return int(values.astype(np.float32, copy=False).view(np.uint32).sum(dtype=np.uint32))
