"""The work on one slab of detector rows: read, correct, write. Runners decide when and where."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..io.frames import slab_in
from ..io.raw import RawImages
from .job import Job
from .preparation import CpuPreparation, References, prepare, read_references


@dataclass(frozen=True)
class Slab:
    """`rows` are corrected and written. `loaded` adds the halo that the method needs."""

    rows: range
    loaded: range

    @property
    def inner(self) -> slice:
        return slice(self.rows.start - self.loaded.start, self.rows.stop - self.loaded.start)


@dataclass
class SlabResult:
    """What was found in `rows`. `checksum` is of the values written."""

    rows: range
    n_filled: int
    maps: dict[str, np.ndarray]
    checksum: int = 0


class SlabWorker:
    """Holds the method's plan. `read`, `correct` and `write` can run in three threads at once.

    The buffers are 1-D arrays from `buffers`; without one, a call makes its own.
    """

    def __init__(self, job: Job) -> None:
        self.job = job
        self.deringer = job.make_deringer()
        settings = job.recipe.order, job.recipe.take_log
        self.preparation: Any
        if job.backend == "cuda":
            from ..cuda.preparation import CudaPreparation

            with self.deringer.backend.activate():
                self.preparation = CudaPreparation(*settings)
        else:
            self.preparation = CpuPreparation(*settings)

    def slab(self, start: int, stop: int) -> Slab:
        loaded = self.deringer.rows_needed(start, stop, self.job.scan.shape[1])
        return Slab(range(start, stop), range(*loaded))

    def buffers(self, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        """For `read` and for `correct`, of slabs that load up to `n_rows`."""
        n_angles, _, n_x = self.job.scan.shape
        size = n_angles * n_rows * n_x
        with self.deringer.backend.activate():
            raw = self.preparation.host_buffer(size, self.job.scan.projections.dtype)
            return raw, self.preparation.host_buffer(size, np.float32)

    def read(self, slab: Slab, buffer: np.ndarray | None = None) -> tuple[np.ndarray, References]:
        references = read_references(self.job.scan, self.job.recipe, slab.loaded)
        return self.job.scan.projections.read(slab.loaded, buffer), references

    def correct(
        self, slab: Slab, raw: np.ndarray, references: References, buffer: np.ndarray | None = None
    ) -> tuple[np.ndarray, SlabResult]:
        """The values to write, as ``(n_angles, len(slab.rows), n_x)`` in filtering order."""
        buffer = np.empty(raw.size, np.float32) if buffer is None else buffer
        out = slab_in(buffer, raw.shape, self.job.output.layout)
        attenuation, n_filled = prepare(
            self.preparation, self.deringer.backend, raw, references, out
        )
        # It is given finite values, so it has none to fill and count.
        outcome = self.deringer.apply(attenuation, layout="projections")
        with self.deringer.backend.activate():
            self.preparation.finish(attenuation, self.job.recipe.output_level, out)
        maps = outcome.maps | (
            {"dead_pixels": references.dead} if self.job.recipe.use_flats else {}
        )
        maps = {name: values[slab.inner].copy() for name, values in maps.items()}
        return out[:, slab.inner], SlabResult(slab.rows, int(n_filled[slab.inner].sum()), maps)

    def write(self, values: np.ndarray, result: SlabResult, target: RawImages) -> SlabResult:
        """Put the values in their place in the output, in the input's order."""
        order = self.job.recipe.order
        first = result.rows.start - self.job.output.rows.start
        if self.job.output.layout == "projections":
            target.write(order.tolist(), first, values)
        else:
            is_in_order = np.all(np.diff(order) == 1)
            back = slice(None) if is_in_order else np.argsort(order)
            sinos = (sino[back] for sino in values.swapaxes(0, 1))
            target.write(range(first, first + len(result.rows)), 0, sinos)
        result.checksum = checksum(values)
        return result

    def run(self, slab: Slab, target: RawImages) -> SlabResult:
        """All three steps, one after the other."""
        return self.write(*self.correct(slab, *self.read(slab)), target)


def checksum(values: np.ndarray) -> int:
    """The sum of the bits. It is there to notice pages that never reached the disk."""
    return int(values.view(np.uint32).sum(dtype=np.uint32))
