"""The flat-field: from a detector's values to the attenuation that the methods filter, and back."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..cpu import flatfield as kernels
from ..cpu.fill import fill_non_finite
from ..io.frames import Frames
from ..preprocessing.arrays import Array
from ..threads import parallel_for, parallel_map

# The `level` that stands for the detector's own counts.
COUNTS = 0.0


@dataclass(frozen=True, eq=False)
class FlatField:
    """The flats and darks of some rows, and how they apply to each frame.

    The attenuation is ``-log((raw - dark) / (beam * dose)) + sum(weight * eigen_flat)``.
    The first three arrays are ``(n, n_rows, n_x)``.
    """

    beams: np.ndarray  # each series of flats less its dark, with NaN at dead pixels
    darks: np.ndarray
    eigen_flats: np.ndarray  # the ways in which the logarithm of a moving beam changes
    # For each frame: a fractional index into `beams`, one into `darks`, the dose, and the weights.
    per_frame: np.ndarray
    is_blank: np.ndarray  # the frames that hold no image
    take_log: bool  # False if the values are attenuation already
    faint: float  # the transmission up to which a zero is a measurement

    @property
    def dead(self) -> np.ndarray:
        """``(n_rows, n_x)``: where a flat is no brighter than the dark."""
        return np.isnan(self.beams[0])

    def part(self, frames: Any = slice(None), rows: slice = slice(None)) -> "FlatField":
        """Return the flat-field of some of the frames and rows."""
        return replace(
            self,
            beams=np.ascontiguousarray(self.beams[:, rows]),
            darks=np.ascontiguousarray(self.darks[:, rows]),
            eigen_flats=np.ascontiguousarray(self.eigen_flats[:, rows]),
            per_frame=np.ascontiguousarray(self.per_frame[frames]),
            is_blank=self.is_blank[frames],
        )

    @staticmethod
    def joined(parts: list["FlatField"]) -> "FlatField":
        """Join the flat-fields of consecutive rows."""
        planes: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts], axis=1)
            for name in ("beams", "darks", "eigen_flats")
        }
        return replace(parts[0], **planes)

    def attenuation(self, frames: Frames, which: np.ndarray, rows: range) -> np.ndarray:
        """Read the frames `which` as finite float32 attenuation. `rows` are this flat-field's."""
        raw = read_frames(frames, which, rows)
        out, in_turn = np.empty(raw.shape, np.float32), np.arange(len(which))
        return Conversion(raw, self.part(which), in_turn, out).sinos.swapaxes(0, 1)

    def sinogram(self, raw: np.ndarray, z: int, order: np.ndarray) -> np.ndarray:
        """Return the attenuation of the frames in `order`, from all raw frames of the row `z`."""
        row, field = as_raw(raw[:, None]), self.part(rows=slice(z, z + 1))
        return Conversion(row, field, order, np.empty(row.shape, np.float32)).sinos[0]


class Conversion:
    """One slab on its way from raw values to attenuation, and on to the output's units.

    `raw` and `out` are ``(n_frames, n_rows, n_x)`` views of contiguous memory in either layout.
    `raw` is uint16 or float32. `cuda/flatfield.py` has the same for CUDA.
    """

    sinos: Array  # what the method works on, in place: finite, and in the `order` that is given
    order: np.ndarray  # the frame at each place of `out`. The blank ones are last, not in `sinos`
    n_filled: np.ndarray  # for each row, the values filled from their neighbours, dead pixels aside
    factors = np.zeros((0, 3, 0), np.float32)  # only a `Multiplication` has some

    def __init__(self, raw: Array, field: FlatField, order: np.ndarray, out: Array) -> None:
        self.raw, self.field, self.out = raw, field, out
        used = order[~field.is_blank[order]]
        self.order = np.concatenate([used, np.flatnonzero(field.is_blank)]).astype(np.int32)
        self.n_used = len(used)
        attenuation, n_invalid = self._to_attenuation()
        self.sinos = attenuation[: self.n_used].swapaxes(0, 1)
        self._fill(np.flatnonzero(n_invalid))
        self.n_filled = n_invalid - self.n_used * field.dead.sum(axis=1)

    def finish(self, level: float | None) -> None:
        """Leave in `out` the intensities with air at `level`, or the attenuation if it is None."""
        if level is None:
            return
        n_kept = self._to_intensity(level)
        self.n_filled = self.n_filled - n_kept
        # A row with no signal in any frame is masked or padded, and has measured nothing.
        is_masked = (n_kept > 0) & (n_kept == self.n_used * np.sum(~self.field.dead, axis=1))
        for z in np.flatnonzero(is_masked).tolist() if level else []:
            self.sinos[z] = 0

    def _to_intensity(self, level: float) -> np.ndarray:
        return self._run(kernels.TO_INTENSITY, self.n_filled, self.field.faint, level)

    def _to_attenuation(self) -> tuple[Array, np.ndarray]:
        return self.out, self._run(kernels.TO_ATTENUATION, self.field.eigen_flats, self.factors)

    def _fill(self, rows: np.ndarray) -> None:
        parallel_map(fill_non_finite, [self.sinos[z] for z in rows])

    def _run(self, by_type: dict[np.dtype, Any], *settings: Any) -> np.ndarray:
        field = self.field
        lines = *_as_lines(self.raw), *_as_lines(self.out), self.order, self.n_used
        flats = field.beams, field.darks, field.per_frame, field.take_log, not self.factors.size
        work = partial(by_type[self.raw.dtype], lines + flats, *settings)
        return np.sum(parallel_for(work, self.out[..., 0].size), axis=0)


class Multiplication(Conversion):
    """A `Conversion` that applies `auto`'s `defects` of its rows, and stays in transmission.

    There an offset is a factor, and stray light a difference. So it takes one pass, with no
    logarithm.
    """

    @staticmethod
    def suits(backend: Any, field: FlatField, defects: Any, strength: float) -> bool:
        """Slopes, drift, zingers, eigen flats and a part of the correction need the logarithm."""
        changes = defects.scan and (defects.scan.drift.size or defects.scan.zinger_noise.size)
        needs_log = changes or len(field.eigen_flats) or strength < 1 or defects.terms[:, 1].any()
        return backend.name == "cpu" and field.take_log and not needs_log

    def __init__(self, defects: Any, *slab: Any) -> None:
        offsets, _, light = defects.terms.swapaxes(0, 1)
        gains = np.exp(offsets, dtype=np.float64).astype(np.float32)
        self.factors = np.stack([light, np.clip(0.75 + 2 * light, 0.75, 0.995), gains], axis=1)
        super().__init__(*slab)
        parallel_for(lambda a, b: kernels.repair(self.out[a:b], *defects.repairs), self.n_used)

    def _fill(self, rows: np.ndarray) -> None:
        """Fill the lines that have no value at all. The pass has done the others."""
        for z in (z for z in rows if np.isnan(self.sinos[z, :, 0]).any()):
            if fill_non_finite(self.sinos[z]) == self.sinos[z].size:
                self.sinos[z] = (1 - self.factors[z, 0]) * self.factors[z, 2]  # air


def read_frames(frames: Frames, which: np.ndarray, rows: range) -> np.ndarray:
    """Read some rows of the frames `which`, in any order, as a contiguous array."""
    if frames.layout == "sinograms":  # there, frames are read in one piece
        stored, places = np.arange(which.min(), which.max() + 1), which - which.min()
    else:
        stored, places = np.unique(which, return_inverse=True)
    values = frames[stored].read(rows)
    return np.ascontiguousarray(values if np.array_equal(stored, which) else values[places])


def as_raw(slab: Array, xp: Any = np) -> Array:
    """Return real values as a `Conversion` takes them, with no copy if they are so already."""
    dtype = np.uint16 if slab.dtype.kind == "u" and slab.itemsize <= 2 else np.float32
    return slab if slab.dtype == dtype and is_dense(slab) else xp.ascontiguousarray(slab, dtype)


def is_dense(slab: Array) -> bool:
    return bool(as_stored(slab)[0].flags.c_contiguous)


def as_stored(slab: Array) -> tuple[Array, bool]:
    """Return the contiguous array behind a slab, and whether that is sinograms."""
    return (slab, False) if slab.flags.c_contiguous else (slab.swapaxes(0, 1), True)


def _as_lines(slab: np.ndarray) -> tuple[np.ndarray, tuple[int, int]]:
    stored, is_sinograms = as_stored(slab)
    return stored.reshape(-1, slab.shape[2]), (1, len(slab)) if is_sinograms else (slab.shape[1], 1)


def restore_order(frames: Array, order: np.ndarray) -> None:
    """Move frame ``i`` to ``order[i]``, with room for only one or two frames more."""
    is_placed = order == np.arange(len(order))
    for first in np.flatnonzero(~is_placed).tolist():
        moving, place = frames[first].copy(), int(order[first])
        while not is_placed[place]:
            frames[place], moving = moving, frames[place].copy()
            is_placed[place], place = True, int(order[place])


def round_for_type(slab: np.ndarray, rows: slice, dtype: np.dtype, is_positive: bool) -> int:
    """Round some rows of a host slab to values that `dtype` holds. Return how many were clipped."""
    if dtype.kind == "f":
        if dtype.itemsize < 4:
            for frame in slab[:, rows]:
                frame[...] = np.clip(frame, np.finfo(dtype).min, np.finfo(dtype).max).astype(dtype)
        return 0
    limits = np.iinfo(dtype)
    low, high = np.float32(1 if is_positive else limits.min), np.float32(limits.max)
    high = np.nextafter(high, low) if int(high) > limits.max else high
    arguments = *as_stored(slab), low, high

    def work(start: int, stop: int) -> int:
        return kernels.round_along_angles(*arguments, rows.start + start, rows.start + stop)

    return sum(parallel_for(work, rows.stop - rows.start))
