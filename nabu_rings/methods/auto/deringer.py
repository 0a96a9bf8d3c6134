"""The public class, and the walk through a stack, a batch of tiles at a time."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ...errors import InputError
from .. import options
from ..backend import Array
from ..base import Deringer, Outcome
from ..data_kind import DATA_KINDS, guess_data_kind, sample_of
from . import tiles
from .frames import N_HARMONICS, Frames, checked_angles
from .intensity import to_attenuation, to_intensity
from .operations import Operations, SparseRows
from .repair import MOST_BAD, find_bad_pixels

SMALLEST_SIDE = 8  # with fewer angles or columns nothing tells a stripe from the sample
SPIKE = 2
SPIKE2 = 2
TILE_PLANES = 1600  # float32 planes (z, x) that a tile holds at its peak


@dataclass
class Band:
    """Consecutive rows on their way through: what is known of them so far, by row."""

    summary: Array
    bad: np.ndarray
    stripes: Array  # blended, as `Fit.stripes`
    repaired: Array  # blended, as `Fit.repaired`


class AutoDeringer(Deringer):
    """Stripe removal with nothing to tune.

    It repairs dead and erratic pixels, then fits drifting and static stripes of every width to
    tiles of 16 rows, with strengths that it reads from the data: a clean scan is left as it is.

    Parameters
    ----------
    sinos_shape
        ``(n_angles, n_x)`` or ``(n_z, n_angles, n_x)``.
    angles
        The angle of each frame in degrees, in any order. Without them the frames are taken to be
        in order, over half a turn or a whole one.
    data_kind
        ``"attenuation"`` (after -log), ``"transmission"``, ``"counts"``, or ``"auto"`` to guess
        it from the values at each call. The result is in the units of the data.

    Attributes
    ----------
    offsets : numpy.ndarray
        (n_z, n_x): the attenuation that the last call took from each pixel, averaged over the
        angles. Intensities were multiplied by its exponential.
    repaired : numpy.ndarray
        (n_z, n_x): True where the last call replaced a pixel by a prediction from its neighbours.
    axis : numpy.ndarray
        (n_z,): the column of the axis of rotation, or NaN where no two views mirror each other.

    Notes
    -----
    A row's result depends on up to 15 rows either side: pass neighbouring rows together, and see
    `rows_needed` for slabs. Sinograms of fewer than 8 angles or columns are returned unchanged.

    Examples
    --------
    >>> deringer = AutoDeringer(sinos.shape, angles=degrees)  # doctest: +SKIP
    >>> deringer.remove_rings(sinos)  # doctest: +SKIP
    >>> deringer.offsets, deringer.repaired, deringer.axis  # doctest: +SKIP
    """

    def __init__(
        self, sinos_shape: tuple[int, ...], angles: Any = None, data_kind: str = "auto"
    ) -> None:
        super().__init__(sinos_shape)
        self.angles = checked_angles(angles, self.n_angles)
        self.data_kind = options.one_of("data_kind", data_kind, ("auto", *DATA_KINDS))
        self.offsets, self.repaired, self.axis = self._blank_maps(0).values()
        self._ops = Operations()

    def rows_needed(self, start: int, stop: int, n_z: int) -> tuple[int, int]:
        return tiles.rows_needed(start, stop, n_z)

    def scratch_bytes(self, n_z: int) -> int:
        n_tiles = min(self._ops.tiles_per_batch(self.n_x), len(tiles.tile_starts(n_z)))
        n_rows = min((n_tiles + 1) * tiles.STRIDE, n_z)
        sinogram = 4 * self.n_angles * self.n_x
        is_copied = self.data_kind != "attenuation" or self.backend.name != "cpu"
        per_row = sinogram * (is_copied + 4 * MOST_BAD)
        maps = n_tiles * min(tiles.HEIGHT, n_z) * 4 * self.n_x * TILE_PLANES
        return int(n_rows * per_row + maps + 2 * sinogram + 2**23)

    @cached_property
    def _frames(self) -> Frames:
        return Frames(self.n_angles, self.angles)

    def _process(self, source: Array, target: Array) -> Outcome:
        outcome = Outcome(maps=self._blank_maps(len(source)))
        if min(self.n_angles, self.n_x) < SMALLEST_SIDE:
            for z in range(len(source)):
                row = self.backend.load(source[z : z + 1])
                outcome.n_filled += self.backend.fill(row)
                self.backend.store(row, target[z : z + 1])
        else:
            kind = self._kind_of(source)
            starts, carried = tiles.tile_starts(len(source)), None
            batch = self._ops.tiles_per_batch(self.n_x)
            with np.errstate(all="ignore"):  # an overflow is reported once, below
                for i in range(0, len(starts), batch):
                    carried = self._correct_batch(
                        source, target, kind, starts[i : i + batch], carried, outcome
                    )
        self.offsets, self.repaired, self.axis = outcome.maps.values()
        return outcome

    def _kind_of(self, source: Array) -> str:
        if self.data_kind != "auto":
            return self.data_kind
        return guess_data_kind(self.backend.to_host(sample_of(source)))

    def _blank_maps(self, n_z: int) -> dict[str, np.ndarray]:
        return {
            "offsets": np.zeros((n_z, self.n_x), np.float32),
            "repaired": np.zeros((n_z, self.n_x), bool),
            "axis": np.full(n_z, np.nan, np.float32),
        }

    def _correct_batch(
        self,
        source: Array,
        target: Array,
        kind: str,
        starts: range,
        carried: Band | None,
        outcome: Outcome,
    ) -> Band:
        """Write the rows that these tiles complete, and return those that the next one shares."""
        backend, ops, xp, n_z = self.backend, self._ops, self._ops.xp, len(source)
        first, stop = starts[0], min(starts[-1] + tiles.HEIGHT, n_z)
        n_old = 0 if carried is None else len(carried.bad)
        n_done = stop - first - (tiles.STRIDE if stop < n_z else 0)

        in_target = kind == "attenuation" and backend.is_ready(target)
        if in_target:
            rows = target[first:stop]
            if not _is_same(source, target):
                for z in range(first + n_old, stop):
                    backend.store(_as_float(backend, source[z : z + 1]), target[z : z + 1])
        else:
            rows = backend.load(source[first:stop])
            if n_old:
                backend.fill(rows[:n_old])
            outcome.n_filled += backend.fill(rows[n_old:])
            if kind != "attenuation":
                to_attenuation(xp, rows)
        band = self._survey(rows[n_old:], outcome)
        if carried is not None:
            band = Band(
                xp.concatenate([carried.summary, band.summary]),
                np.concatenate([carried.bad, band.bad]),
                xp.concatenate([carried.stripes, band.stripes]),
                xp.concatenate([carried.repaired, band.repaired]),
            )
        pixels_before = np.r_[0, band.bad.sum(axis=1).cumsum()]
        bad_z, bad_x = np.nonzero(band.bad)

        spans = [slice(start - first, min(start + tiles.HEIGHT, n_z) - first) for start in starts]

        def fit(a: int, b: int) -> list[tiles.Fit]:
            fits = []
            for height in sorted({s.stop - s.start for s in spans[a:b]}, reverse=True):
                alike = [s for s in spans[a:b] if s.stop - s.start == height]
                with np.errstate(all="ignore"):
                    fits += tiles.fit_tiles(ops, self._frames, rows, band.summary, band.bad, alike)
            return fits

        fits = [one for share in ops.share_tiles(fit, len(spans)) for one in share]
        axes = backend.to_host(xp.stack([one.axis for one in fits]))
        for start, span, one, axis in zip(starts, spans, fits, axes, strict=True):
            weight = tiles.blend(start, n_z)
            band.stripes[span] += xp.asarray(weight)[:, None, None] * one.stripes
            pixels = slice(pixels_before[span.start], pixels_before[span.stop])
            band.repaired[pixels] += (
                xp.asarray(weight[bad_z[pixels] - span.start, None]) * one.repaired
            )
            outcome.maps["axis"][start + np.flatnonzero(weight > 0.5)] = axis

        # A sinogram of one value, such as a masked row, has no stripes whatever its neighbours have.
        bins = band.summary[:n_done, : self._frames.n_bins]
        is_blank = (bins.max(axis=2) == bins.min(axis=2)).all(axis=1)
        stripes = band.stripes[:n_done] * ~is_blank[:, None, None]
        if not bool(xp.isfinite(stripes).all()):
            raise InputError("the data holds values too large to filter in float32")
        n_pixels = pixels_before[n_done]
        done = rows[:n_done]
        if n_pixels:
            done[xp.asarray(bad_z[:n_pixels]), :, xp.asarray(bad_x[:n_pixels])] = band.repaired[
                :n_pixels
            ]
        ops.subtract_stripes(done, xp.asarray(self._frames.basis), stripes)
        if kind != "attenuation":
            to_intensity(xp, done)
        if not in_target:
            backend.store(done, target[first : first + n_done])
        outcome.maps["offsets"][first : first + n_done] = backend.to_host(stripes[:, 0])
        outcome.maps["repaired"][first : first + n_done] = band.bad[:n_done]
        return Band(
            band.summary[n_done:],
            band.bad[n_done:],
            band.stripes[n_done:],
            band.repaired[n_pixels:],
        )

    def _survey(self, rows: Array, outcome: Outcome) -> Band:
        """The one look at every value: each row's summary and bad pixels."""
        ops, xp, frames = self._ops, self._ops.xp, self._frames
        order = xp.asarray(frames.order)
        roughness = ops.sum_roughness(rows, order)
        if not bool(xp.isfinite(roughness).all()):
            outcome.n_filled += self.backend.fill(rows)
            roughness = ops.sum_roughness(rows, order)
        noise = (roughness / (self.n_angles - 2)) ** 2
        binned = ops.bin_frames(rows, order, xp.asarray(frames.edges), SPIKE * noise)
        sums = ops.combine_frames(rows, SparseRows(*map(xp.asarray, frames.matrix)))
        stripes = binned.mean(axis=1, keepdims=True) * xp.asarray(
            frames.summary_basis[frames.n_bins :, :1]
        )
        moving = sums - stripes
        left, middle, right = moving[..., :-2], moving[..., 1:-1], moving[..., 2:]
        slack = SPIKE2 * noise[:, None, 1:-1]
        sums[..., 1:-1] += (
            xp.clip(middle, xp.minimum(left, right) - slack, xp.maximum(left, right) + slack)
            - middle
        )
        summary = xp.concatenate([binned, sums], axis=1)
        bad = self.backend.to_host(find_bad_pixels(ops, binned, noise))
        stripes = xp.zeros((len(rows), 1 + N_HARMONICS, self.n_x), np.float32)
        return Band(summary, bad, stripes, xp.zeros((int(bad.sum()), self.n_angles), np.float32))


def _is_same(source: Array, target: Array) -> bool:
    def address(array: Array) -> int:
        return array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr

    return address(source) == address(target)


def _as_float(backend: Any, rows: Array) -> Array:
    return rows if backend.is_ready(rows) else backend.load(rows)
