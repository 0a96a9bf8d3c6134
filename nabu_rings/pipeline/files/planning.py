"""Cutting the rows into slabs that fit the memory, follow the file's chunks and waste little."""

from dataclasses import dataclass
from itertools import pairwise

from rich.filesize import decimal

from ...errors import OptionError, flag
from ...io.frames import Frames
from ...threads import get_num_threads
from ..flatfield.motion import MAX_EIGEN_FLATS
from .slabs import SlabWorker
from .step import Slab, Step

# Smaller slabs take many small reads. Larger ones gain nothing, and leave less to overlap.
SLAB_BYTES = 2**25, 2**29
# A disk takes large pieces faster, so a pass that writes has fewer slabs than one that measures.
TARGET_SLABS = 12, 5
ROWS_PER_MARGIN_ROW = 8
# Up to this many times, decompressing a chunk again is cheaper than a copy on disk.
MAX_DECOMPRESSIONS = 1.5
# A slab this small runs whatever the limit, since Python's own memory varies by as much.
SMALL_MEMORY = 32 * 10**6
DEVICE_SHARE = 0.8


@dataclass(frozen=True)
class Plan:
    """The slabs and buffers of a run. The plan never changes the corrected values.

    Attributes
    ----------
    overlaps
        Whether a second set of buffers lets slabs be read and written while one is computed.
    decompresses
        Whether compressed frames are first copied to disk uncompressed.
    n_bytes, limit
        The host memory that it needs, and that it may use.
    """

    slabs: list[Slab]
    overlaps: bool
    decompresses: bool
    n_bytes: int
    limit: int

    @property
    def max_rows(self) -> int:
        """The most rows that a slab loads."""
        return max((len(slab.loaded) for slab in self.slabs), default=0)

    @property
    def loaded(self) -> range:
        """The span of the rows that are read."""
        return range(self.slabs[0].loaded.start, self.slabs[-1].loaded.stop)


def plan_slabs(
    worker: SlabWorker, limit: int, todo: list[range], max_rows: int | None = None
) -> Plan:
    """Plan the rows `todo` within `limit` bytes. `max_rows` bounds those that a slab corrects."""
    if not todo:
        return Plan([], False, False, 0, limit)
    step, deringer, n_threads = worker.step, worker.deringer, get_num_threads()
    n_frames, n_z, n_x = step.frames.shape
    margin = 2 * worker.margin
    with deringer.backend.activate():
        device_limit = DEVICE_SHARE * deringer.backend.free_bytes()

    def n_bytes(n_rows: int, overlaps: bool) -> int:
        return _host_bytes(worker, min(n_rows + margin, n_z), overlaps)

    def most_rows(n_rows: int, overlaps: bool) -> int:
        while n_rows > 1 and (
            n_bytes(n_rows, overlaps) > limit
            or _device_bytes(worker, n_rows + margin) > device_limit
        ):
            n_rows -= 1
        return n_rows

    least = max(n_bytes(1, False), step.fit_bytes(deringer, worker.work.n_scans))
    if least > max(limit, SMALL_MEMORY):
        raise OptionError(
            f"{step.method} needs at least {decimal(int(1.02 * least))} of memory for this scan,"
            f" and the limit is {decimal(limit)}: raise {flag('max_memory')}"
        )
    low, high = (size // (4 * n_frames * n_x) for size in SLAB_BYTES)
    efficient = max(n_threads, min(ROWS_PER_MARGIN_ROW * margin, max(high, 2 * margin)))
    chunk_rows = (step.frames.compressed_chunk_shape or (1, 1))[1]
    n_slabs = TARGET_SLABS[worker.work.output is not None]
    wanted = max(min(max(sum(map(len, todo)) // n_slabs, low), high), efficient)
    wanted = max(wanted, chunk_rows)
    wanted = min(wanted, max(map(len, todo)), max_rows or wanted)
    n_rows = most_rows(wanted, True)
    overlaps = n_bytes(n_rows, True) <= limit and 2 * n_rows >= min(wanted, efficient)
    n_rows = n_rows if overlaps else most_rows(wanted, False)
    if n_rows < max(map(len, todo)):
        n_rows -= n_rows % next((n for n in (chunk_rows, n_threads) if 1 < n <= n_rows), 1)
    slabs = [worker.slab(*ends) for rows in todo for ends in _cut(rows, n_rows)]
    overlaps &= len(slabs) > 1
    return Plan(slabs, overlaps, _pays_to_decompress(step, slabs), n_bytes(n_rows, overlaps), limit)


def _cut(rows: range, n_rows: int) -> list[tuple[int, int]]:
    """Cut rows at multiples of `n_rows`, where chunks also end."""
    cuts = range((rows.start // n_rows + 1) * n_rows, rows.stop, n_rows)
    return list(pairwise([rows.start, *(cuts if len(rows) > n_rows else []), rows.stop]))


def _pays_to_decompress(step: Step, slabs: list[Slab]) -> bool:
    """Count how often a chunk would be decompressed, by the survey and the passes."""
    n_z, times = step.frames.shape[1], 0.0
    for frames in step.all_frames:
        if frames.compressed_chunk_shape is None:
            continue
        height = frames.compressed_chunk_shape[1]
        touched = [range(s.loaded.start // height, -(-s.loaded.stop // height)) for s in slabs]
        per_pass = sum(map(len, touched)) / len(set().union(*touched))
        surveyed = height / n_z if sum(len(slab.rows) for slab in slabs) == n_z else 0
        times = max(times, per_pass * (1 + step.needs_fit) + surveyed)
    return times > MAX_DECOMPRESSIONS


def _slab_bytes(step: Step, n_rows: int) -> tuple[int, int, int]:
    """Return the sizes of the raw values, of the float32 ones, and of the flat-field."""
    n_frames, _, n_x = step.frames.shape
    n_values = n_frames * n_rows * n_x
    n_planes = len(step.all_frames) + 2 + MAX_EIGEN_FLATS * (len(step.all_frames) > 1)
    return n_values * step.frames.dtype.itemsize, 4 * n_values, 6 * n_planes * n_rows * n_x


def _device_bytes(worker: SlabWorker, n_rows: int) -> int:
    return sum(_slab_bytes(worker.step, n_rows)) + worker.step.scratch_bytes(
        worker.deringer, n_rows
    )


def _host_bytes(worker: SlabWorker, n_rows: int, overlaps: bool) -> int:
    step, (n_frames, _, n_x) = worker.step, worker.step.frames.shape
    *buffers, flat_field = _slab_bytes(step, n_rows)
    if step.backend == "cuda":  # CuPy's pool of pinned memory rounds up to a power of two
        total = (1 + overlaps) * sum(1 << (size - 1).bit_length() for size in buffers)
    else:
        total = (1 + overlaps) * sum(buffers) + worker.step.scratch_bytes(worker.deringer, n_rows)
    total += 2 * flat_field + step.resident_bytes + worker.work.held_bytes
    # One series of flats as read, and one row of it being sorted.
    references = step.all_frames[1:]
    total += max((len(f) * n_x * (n_rows * f.dtype.itemsize + 16) for f in references), default=0)
    total += 8 * n_x * max(n_frames, n_rows)  # an image as it is converted or moved for writing
    total += getattr(step.frames.images, "retained_bytes", 0)
    return max(total + (blocks := max(map(_decompression_bytes, step.all_frames))) // 2, blocks)


def _decompression_bytes(frames: Frames) -> int:
    """Return the least memory for decompressing: two blocks of chunks, and the library's copies."""
    if frames.compressed_chunk_shape is None:
        return 0
    n_frames, n_rows = frames.compressed_chunk_shape
    itemsize = max(frames.dtype.itemsize, frames.images.dtype.itemsize)
    return 5 * n_frames * n_rows * frames.shape[2] * itemsize
