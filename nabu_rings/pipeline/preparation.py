"""From a file's values to the attenuation that the methods filter, and back."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..io.frames import Frames, runs
from ..io.scan import Scan, Series
from ..methods.backend import Array, CpuBackend
from ..threads import split
from . import logarithms


@dataclass(frozen=True, eq=False)
class Recipe:
    """What is done to the values of a scan. It is decided once, so that all slabs agree.

    Attributes
    ----------
    data_kind
        What the input holds.
    use_flats, use_darks
        Whether the scan's own are applied.
    beam_level
        The value of air, which stands in for flats that are not used.
    output_level
        The value of air in the output; None if the output is attenuation.
    order
        The frame at each place in the order in which the projections are filtered.
    angles
        In that order, in degrees; None if unknown.
    """

    data_kind: str
    use_flats: bool
    use_darks: bool
    beam_level: float
    output_level: float | None
    order: np.ndarray
    angles: np.ndarray | None

    @property
    def take_log(self) -> bool:
        return self.data_kind != "attenuation"

    @property
    def output_kind(self) -> str:
        if self.output_level is None:
            return "attenuation"
        return "transmission" if self.output_level == 1 else "counts"


@dataclass(frozen=True, eq=False)
class References:
    """The flats and darks of some rows.

    Attributes
    ----------
    beams, darks
        ``(n_series, n_rows, n_x)``. A beam is a flat less its dark, and is NaN at dead pixels.
    beam_at, dark_at
        For each projection in filtering order, a fractional index into the series.
    dead
        ``(n_rows, n_x)``: where a flat is no brighter than the dark.
    """

    beams: np.ndarray
    beam_at: np.ndarray
    darks: np.ndarray
    dark_at: np.ndarray
    dead: np.ndarray


def read_references(scan: Scan, recipe: Recipe, rows: range) -> References:
    flat_series = scan.flats if recipe.use_flats else []
    dark_series = scan.darks if recipe.use_darks else []
    darks = _medians(dark_series, rows, scan.shape[2], otherwise=0)
    beams = _medians(flat_series, rows, scan.shape[2], otherwise=recipe.beam_level)
    with np.errstate(invalid="ignore", over="ignore"):
        flat_positions = np.array([series.position for series in flat_series])
        for beam, at in zip(beams, _place_among(dark_series, flat_positions), strict=False):
            before, after = darks[int(at)], darks[min(int(at) + 1, len(darks) - 1)]
            beam -= before + at % 1 * (after - before)
    dead = ~np.all((beams > 0) & np.isfinite(beams), axis=0) | ~np.isfinite(darks).all(axis=0)
    beams[:, dead] = np.nan
    positions = scan.positions[recipe.order]
    beam_at, dark_at = _place_among(flat_series, positions), _place_among(dark_series, positions)
    return References(beams, beam_at, darks, dark_at, dead)


def _place_among(all_series: list[Series], positions: np.ndarray) -> np.ndarray:
    """Before the first series and after the last, the nearest is used."""
    known = [series.position for series in all_series] or [0.0]
    return np.interp(positions, known, range(len(known))).astype(np.float32)


def _medians(all_series: list[Series], rows: range, n_x: int, otherwise: float) -> np.ndarray:
    medians = np.full((max(1, len(all_series)), len(rows), n_x), otherwise, np.float32)
    for median, series in zip(medians, all_series, strict=False):
        median_frame(series.frames, rows, median)
    return medians


def median_frame(frames: Frames, rows: range, out: np.ndarray) -> None:
    """Sorting short contiguous lists is several times as fast as ``np.median`` across frames."""
    values = frames.read(rows)
    lower, upper = (len(frames) - 1) // 2, len(frames) // 2
    for z, line in enumerate(out):
        by_pixel = values[:, z].T.astype(np.float32, order="C")
        by_pixel.sort()
        with np.errstate(invalid="ignore"):
            line[:] = by_pixel[:, lower] / 2 + by_pixel[:, upper] / 2


class CpuPreparation:
    """The passes over a slab in host memory. `nabu_rings.cuda.preparation` has the twin.

    Slabs are ``(n_angles, n_rows, n_x)`` views of contiguous memory in either layout.
    """

    def __init__(self, order: np.ndarray, take_log: bool) -> None:
        self.order = order.astype(np.int32)
        self.take_log = take_log

    def host_buffer(self, size: int, dtype: Any) -> np.ndarray:
        return np.empty(size, dtype)

    def buffer_bytes(self, n_bytes: int) -> int:
        """What a buffer of this size takes."""
        return n_bytes

    def to_attenuation(
        self, raw: np.ndarray, references: References, out: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The slab to filter, in the layout of `out`, and how many NaNs each of its rows has."""
        arguments = (
            *(*_as_stored(raw), self.order),
            *(references.beams, references.beam_at, references.darks, references.dark_at),
            *(self.take_log, *_as_stored(out)),
        )
        convert = logarithms.TO_ATTENUATION[raw.dtype]
        counts = split(lambda start, stop: convert(*arguments, start, stop), len(self.order))
        return out, np.sum(counts, axis=0)

    def finish(self, slab: np.ndarray, level: float | None, out: np.ndarray) -> None:
        """Leave in `out` the values to write. Here, `slab` is `out`."""
        if level is not None:
            values = _as_stored(out)[0].reshape(-1)
            split(lambda a, b: logarithms.to_transmission(values[a:b], level), len(values))


def _as_stored(slab: np.ndarray) -> tuple[np.ndarray, bool]:
    """The contiguous array behind a slab, and whether that is sinograms."""
    return (slab, False) if slab.flags.c_contiguous else (slab.swapaxes(0, 1), True)


def prepare(
    preparation: Any, backend: CpuBackend, raw: np.ndarray, references: References, out: np.ndarray
) -> tuple[Array, np.ndarray]:
    """Finite attenuation in filtering order, in the back end's memory.

    Also returns the number of values filled in each row, not counting dead pixels.
    """
    with backend.activate():
        attenuation, n_invalid = preparation.to_attenuation(raw, references, out)
        rows = np.flatnonzero(n_invalid)
        for run in runs(rows):
            backend.fill(attenuation.swapaxes(0, 1)[int(rows[run][0]) : int(rows[run][-1]) + 1])
    return attenuation, n_invalid - len(raw) * references.dead.sum(axis=1)


def read_attenuation(scan: Scan, recipe: Recipe, rows: range) -> np.ndarray:
    """What a method is given: finite float32 ``(n_angles, n_rows, n_x)``, in filtering order."""
    raw, references = scan.projections.read(rows), read_references(scan, recipe, rows)
    preparation = CpuPreparation(recipe.order, recipe.take_log)
    return prepare(preparation, CpuBackend(), raw, references, np.empty(raw.shape, np.float32))[0]
