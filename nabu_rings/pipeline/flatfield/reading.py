"""Reading the flat-field of some rows, and the attenuation that it gives."""

import numpy as np

from ...io.frames import Frames
from ...methods.backend import CpuBackend
from ...methods.flatfield import FlatField
from .normalization import Normalization
from .sampling import read_frames


def read_flat_field(normalization: Normalization, rows: range, n_x: int) -> FlatField:
    """Reduce each series of flats and darks to its median, and make any eigen flats."""
    timing, motion = normalization.timing, normalization.motion
    darks = np.zeros((max(1, len(timing.darks)), len(rows), n_x), np.float32)
    for dark, series in zip(darks, timing.darks, strict=False):
        median_frame(series.frames.read(rows), dark)
    shape = max(1, len(timing.flats)), len(rows), n_x
    beams = np.full(shape, normalization.beam_level, np.float32)
    eigen_flats = np.zeros((len(motion.mixing) if motion else 0, len(rows), n_x), np.float32)
    first = 0
    with np.errstate(all="ignore"):
        for i, series in enumerate(timing.flats):
            flats, dark = series.frames.read(rows), dark_at(darks, timing.flat_dark_index[i])
            median_frame(flats, beams[i])
            beams[i] -= dark
            own, first = slice(first, first + len(flats)), first + len(flats)
            for z in range(len(rows) if motion else 0):  # by row, for the same sums in any slab
                assert motion
                changes = np.log((flats[:, z] - dark[z]) / beams[i, z]) - motion.levels[own, None]
                changes = np.nan_to_num(changes).clip(-motion.limit, motion.limit)
                # The median of a moving beam is no state of that beam, but the mean is.
                beams[i, z] *= np.exp(mean := changes.mean(axis=0))
                eigen_flats[:, z] += motion.mixing[:, own] @ (changes - mean)
            beams[i] /= timing.flat_doses[i]
    if motion and motion.gains is not None:
        from scipy import fft  # it is slow to import

        for z in range(len(rows)):
            eigen_flats[:, z] = fft.idct(fft.dct(eigen_flats[:, z]) * motion.gains)
    is_dead = ~np.all((beams > 0) & np.isfinite(beams), axis=0) | ~np.isfinite(darks).all(axis=0)
    beams[:, is_dead] = np.nan
    eigen_flats = eigen_flats.astype(np.float16).astype(np.float32)  # as a model stores them
    columns = [timing.flat_index, timing.dark_index, timing.doses]
    per_frame = np.column_stack(columns + ([motion.weights] if motion else [])).astype("f", "C")
    is_blank = np.ones(len(per_frame), bool)
    is_blank[normalization.order] = False
    settings = normalization.take_log, normalization.faint
    return FlatField(beams, darks, eigen_flats, per_frame, is_blank, *settings)


def dark_at(darks: np.ndarray, index: float) -> np.ndarray:
    """Interpolate the darks at a fractional index."""
    before, after = darks[int(index)], darks[min(int(index) + 1, len(darks) - 1)]
    return before + index % 1 * (after - before)


def median_frame(values: np.ndarray, out: np.ndarray) -> None:
    """Take each pixel's median. Sorting contiguous lists is several times as fast as NumPy's."""
    lower, upper = (len(values) - 1) // 2, len(values) // 2
    for z, line in enumerate(out):
        by_pixel = values[:, z].T.astype(np.float32, order="C")
        by_pixel.sort()
        with np.errstate(invalid="ignore"):
            line[:] = by_pixel[:, lower] / 2 + by_pixel[:, upper] / 2


def attenuation_of(frames: Frames, which: np.ndarray, rows: range, field: FlatField) -> np.ndarray:
    """Read finite float32 ``(len(which), n_rows, n_x)``. `field` is for `rows`, and all frames."""
    raw, in_turn = read_frames(frames, which, rows), np.arange(len(which))
    out = np.empty(raw.shape, np.float32)
    return CpuBackend().conversion(raw, field.part(which), in_turn, out).sinos.swapaxes(0, 1)
