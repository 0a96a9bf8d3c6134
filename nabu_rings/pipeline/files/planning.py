"""A pass over the rows, cut into slabs that fit the memory and follow the file's chunks."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from rich.filesize import decimal

from ...errors import OptionError, flag
from ...io.frames import Frames, slab_in
from ...io.writer import Output
from ...methods.base import Deringer
from ...threads import get_num_threads
from ..flatfield.survey import MAX_EIGEN_FLATS
from .step import Slab, SlabResult

# Smaller slabs take many small reads. Larger ones gain nothing, and leave less to overlap.
SLAB_BYTES = 2**25, 2**29
TARGET_SLABS = 12
# A slab is written as one piece of each frame, and a disk takes smaller pieces slowly.
PIECE_BYTES = 2**17
ROWS_PER_MARGIN_ROW = 16
# Up to this many times, decompressing a chunk again is cheaper than a copy on disk.
MAX_DECOMPRESSIONS = 1.5
# A slab this small runs whatever the limit, since Python's own memory varies by as much.
SMALL_MEMORY = 32 * 10**6
DEVICE_SHARE = 0.8
# The model of the defects and the maps of the output, for each pixel of the detector.
MODEL_PIXEL_BYTES = 100


@dataclass(frozen=True, eq=False)
class Pass:
    """One pass of a `Step`: it corrects the slabs for `output`, or with none it measures them.

    `n_scans` are then fitted on this machine, if the step needs it, and the results take up
    `held_bytes`. Runners call `compute` and `write` at once, in threads.
    """

    step: Any
    output: Output | None = None
    target: Any = None
    n_scans: int = 1
    held_bytes: int = 0

    def margin(self, deringer: Deringer) -> int:
        """Return the most rows that `slab` adds on one side."""
        return (self.step.defects or deringer).margin if self.output else 0

    def efficient_rows(self, deringer: Deringer) -> int:
        """Return the least height that wastes little on margins, and gives the disk long pieces."""
        (n_frames, _, n_x), margin = self.step.frames.shape, self.margin(deringer)
        is_in_pieces = self.output is not None and self.output.layout == "projections"
        in_piece = is_in_pieces * PIECE_BYTES // (4 * n_x)
        most = max(SLAB_BYTES[1] // (4 * n_frames * n_x), 4 * margin)
        return min(max(ROWS_PER_MARGIN_ROW * margin, in_piece), most)

    def slab(self, deringer: Deringer, rows: range) -> Slab:
        return self.step.slab(deringer, rows) if self.output else Slab(rows, rows)

    def compute(self, slab: Slab, deringer: Deringer, loaded: Any, buffer: np.ndarray) -> Any:
        """Return the values to write, as ``(n_frames, len(slab.rows), n_x)``, and the result."""
        frames, output = self.step.frames, self.output
        shape = len(frames), len(slab.loaded), frames.shape[2]
        out = slab_in(buffer, shape, (output or frames).layout)
        if output is None:
            return out, self.step.measure(deringer, slab.rows, loaded, out)
        return out[:, slab.inner], self.step.correct(deringer, slab, loaded, out, output)

    def write(self, values: np.ndarray, result: SlabResult) -> SlabResult:
        if self.output:
            result.checksum = checksum(values)
            self.target.write(self.output.own_rows(result.rows), values)
        return result


def checksum(values: np.ndarray) -> int:
    """Sum the bits of the values as float32, to notice pages that never reached the disk."""
    return int(values.astype(np.float32, copy=False).view(np.uint32).sum(dtype=np.uint32))


class Plan(NamedTuple):
    """The slabs of a pass. The plan never changes the corrected values."""

    slabs: list[Slab]
    overlaps: bool = False  # whether a second set of buffers lets reads and writes run alongside
    unpacked: range = range(0)  # the rows of compressed frames that are first copied to the disk
    n_bytes: int = 0  # the host memory that it needs


def plan_slabs(
    work: Pass, deringer: Deringer, limit: int, todo: list[range], max_rows: int | None = None
) -> Plan:
    """Plan the rows `todo` within `limit` bytes. `max_rows` bounds those that a slab corrects."""
    if not todo:
        return Plan([])
    step, n_threads, tallest = work.step, get_num_threads(), max(map(len, todo))
    n_frames, n_z, n_x = step.frames.shape
    margin = 2 * work.margin(deringer)
    with deringer.backend.activate():
        device_limit = DEVICE_SHARE * deringer.backend.free_bytes()

    def n_bytes(n_rows: int, overlaps: bool) -> tuple[int, int]:
        return _slab_bytes(work, deringer, min(n_rows + margin, n_z), overlaps)

    def most_rows(wanted: int, overlaps: bool) -> int:
        needs = ((n, *n_bytes(n, overlaps)) for n in range(wanted, 1, -1))
        return next((n for n, host, device in needs if host <= limit and device <= device_limit), 1)

    least = max(n_bytes(1, False)[0], fit_bytes(step, deringer, work.n_scans))
    if least > max(limit, SMALL_MEMORY):
        raise OptionError(
            f"{step.method} needs at least {decimal(int(1.02 * least))} of memory for this scan,"
            f" and the limit is {decimal(limit)}: raise {flag('max_memory')}"
        )
    low, high = (size // (4 * n_frames * n_x) for size in SLAB_BYTES)
    efficient = max(n_threads, work.efficient_rows(deringer))
    chunk_rows = (step.frames.compressed_chunk_shape or (1, 1))[1]
    even = sum(map(len, todo)) // TARGET_SLABS
    wanted = min(max(min(max(even, low), high), efficient, chunk_rows), max_rows or n_z, tallest)
    n_rows = most_rows(wanted, True)
    overlaps = n_bytes(n_rows, True)[0] <= limit and 2 * n_rows >= min(wanted, efficient)
    n_rows = n_rows if overlaps else most_rows(wanted, False)
    if n_rows < tallest:
        n_rows -= n_rows % next((n for n in (chunk_rows, n_threads) if 1 < n <= n_rows), 1)
    slabs = [work.slab(deringer, rows) for rows in cut(todo, n_rows)]
    overlaps &= len(slabs) > 1
    return Plan(slabs, overlaps, _rows_to_unpack(step, slabs), n_bytes(n_rows, overlaps)[0])


def cut(todo: list[range], n_rows: int) -> list[range]:
    """Cut runs of rows at multiples of `n_rows`, where chunks also end."""
    pieces: list[range] = []
    for rows in todo:
        cuts = range((rows.start // n_rows + 1) * n_rows, rows.stop, n_rows)
        edges = [rows.start, *(cuts if len(rows) > n_rows else []), rows.stop]
        pieces += [range(*ends) for ends in pairwise(edges)]
    return pieces


def _rows_to_unpack(step: Any, slabs: list[Slab]) -> range:
    """Return the rows that are read, if the survey and the passes would decompress them often."""
    n_z, read = step.frames.shape[1], range(slabs[0].loaded.start, slabs[-1].loaded.stop)
    for _, height in filter(None, (frames.compressed_chunk_shape for frames in step.all_frames)):
        touched = [range(s.loaded.start // height, -(-s.loaded.stop // height)) for s in slabs]
        per_pass = sum(map(len, touched)) / len(set().union(*touched))
        surveyed = height / n_z if sum(len(slab.rows) for slab in slabs) == n_z else 0
        if per_pass * (1 + step.needs_fit) + surveyed > MAX_DECOMPRESSIONS:
            return range(n_z) if step.needs_fit else read  # a fit reads all the rows
    return range(0)


def fit_bytes(step: Any, deringer: Any, n_scans: int) -> int:
    """Return the least memory for fitting some scans like that of `step`, with their flats."""
    if not (step.needs_fit and n_scans):
        return 0
    return int(deringer.fit_bytes(n_scans) + n_scans * field_bytes(step, step.frames.shape[1]))


def field_bytes(step: Any, n_rows: int) -> int:
    n_planes = len(step.all_frames) + 2 + MAX_EIGEN_FLATS * (len(step.all_frames) > 1)
    return int(4 * n_planes * n_rows * step.frames.shape[2])


def _slab_bytes(work: Pass, deringer: Any, n_rows: int, overlaps: bool) -> tuple[int, int]:
    """Return the memory on the host, and on any device, for slabs that load `n_rows`."""
    step, (n_frames, n_z, n_x) = work.step, work.step.frames.shape
    buffers = [size * n_frames * n_rows * n_x for size in (step.frames.dtype.itemsize, 4)]
    host, field = work.held_bytes, field_bytes(step, n_rows)
    if deringer.fits_detector:
        scratch = 2 * deringer.summary_bytes(n_rows) + buffers[1] * (step.options["strength"] < 1)
        host += MODEL_PIXEL_BYTES * n_z * n_x
    else:
        scratch = deringer.scratch_bytes(n_rows)
    if step.backend == "cuda":  # CuPy's pool of pinned memory rounds up to a power of two
        host += (1 + overlaps) * sum(1 << (size - 1).bit_length() for size in buffers)
    else:
        host += (1 + overlaps) * sum(buffers) + scratch
    # One series of flats as read, and a row of it being sorted in each thread.
    sorting = 16 * min(get_num_threads(), n_rows)
    series = (len(f) * n_x * (n_rows * f.dtype.itemsize + sorting) for f in step.all_frames[1:])
    host += max(series, default=0) + 3 * field
    host += 8 * n_x * max(n_frames, n_rows)  # an image as it is converted or moved for writing
    host += getattr(step.frames.images, "retained_bytes", 0)
    blocks = max(map(_decompression_bytes, step.all_frames))
    return max(host + blocks // 2, blocks), sum(buffers) + 2 * field + scratch


def _decompression_bytes(frames: Frames) -> int:
    """Return the least memory for decompressing: two blocks of chunks, and the library's copies."""
    n_frames, n_rows = frames.compressed_chunk_shape or (0, 0)
    itemsize = max(frames.dtype.itemsize, frames.images.dtype.itemsize)
    return 5 * n_frames * n_rows * frames.shape[2] * itemsize
