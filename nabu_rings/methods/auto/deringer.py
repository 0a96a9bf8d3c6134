"""The public class, and the walk through a stack, a batch of tiles at a time."""

from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from ...errors import InputError
from .. import options
from ..backend import Array, is_same_view
from ..base import Deringer, Outcome
from ..data_kind import DATA_KINDS, guess_data_kind, sample_of
from . import tiles
from .frames import Frames, checked_angles
from .intensity import to_attenuation, to_intensity
from .operations import Operations
from .repair import MOST_BAD
from .survey import Survey, measure_noise, survey

SMALLEST_SIDE = 8  # with fewer angles or columns nothing tells a stripe from the sample
TILE_PLANES = 1000  # float32 planes (z, x) that a tile holds at its peak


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
        n_tiles = min(self._tiles_per_batch(), len(tiles.tile_starts(n_z)))
        n_rows = min((n_tiles + 1) * tiles.STRIDE, n_z)
        sinogram = 4 * self.n_angles * self.n_x
        is_copied = self.data_kind != "attenuation" or self.backend.name != "cpu"
        per_row = sinogram * (is_copied + 4 * MOST_BAD)
        maps = n_tiles * min(tiles.HEIGHT, n_z) * 4 * self.n_x * TILE_PLANES
        return int(n_rows * per_row + maps + 2 * sinogram + 2**23)

    def _tiles_per_batch(self) -> int:
        return self._ops.tiles_per_batch(tiles.HEIGHT * 4 * self.n_x * TILE_PLANES)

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
            with np.errstate(all="ignore"):  # an overflow is reported once, by `_remove_stripes`
                self._walk(source, target, outcome)
        self.offsets, self.repaired, self.axis = outcome.maps.values()
        return outcome

    def _blank_maps(self, n_z: int) -> dict[str, np.ndarray]:
        return {
            "offsets": np.zeros((n_z, self.n_x), np.float32),
            "repaired": np.zeros((n_z, self.n_x), bool),
            "axis": np.full(n_z, np.nan, np.float32),
        }

    def _walk(self, source: Array, target: Array, outcome: Outcome) -> None:
        """Each batch writes the rows that its tiles complete. The next batch shares the others."""
        backend, ops, n_z, kind = self.backend, self._ops, len(source), self.data_kind
        if kind == "auto":
            kind = guess_data_kind(backend.to_host(sample_of(source)))
        in_target = kind == "attenuation" and backend.is_ready(target)
        if in_target and not is_same_view(source, target):
            for z in range(n_z):
                row = source[z : z + 1]
                backend.store(
                    row if backend.is_ready(row) else backend.load(row), target[z : z + 1]
                )

        starts, batch, shared = tiles.tile_starts(n_z), self._tiles_per_batch(), None
        while starts:
            first, stop = starts[0], min(starts[:batch][-1] + tiles.HEIGHT, n_z)
            n_shared = 0 if shared is None else len(shared.bad)
            try:
                rows = target[first:stop] if in_target else backend.load(source[first:stop])
                n_filled = 0 if in_target else self._prepare_copy(rows, n_shared, kind)
                known = self._survey(rows[n_shared:], outcome)
                known = known if shared is None else shared.followed_by(ops, known)
                self._fit(rows, known, starts[:batch], n_z, outcome.maps["axis"])
            except MemoryError:  # nothing of this batch is corrected yet
                if min(batch, len(starts)) == 1:
                    raise
                rows = known = None
                batch = min(batch, len(starts)) // 2
                continue
            outcome.n_filled += n_filled
            n_done = stop - first - (tiles.STRIDE if stop < n_z else 0)
            done = slice(first, first + n_done)
            outcome.maps["offsets"][done] = self._remove_stripes(rows[:n_done], known)
            outcome.maps["repaired"][done] = known.bad[:n_done]
            if kind != "attenuation":
                to_intensity(ops.xp, rows[:n_done])
            if not in_target:
                backend.store(rows[:n_done], target[done])
            starts, shared = starts[batch:], known.from_row(n_done)
            del rows  # before the next batch is loaded

    def _prepare_copy(self, rows: Array, n_shared: int, kind: str) -> int:
        """Make `rows` finite attenuation, and count the values filled that are not counted yet."""
        if n_shared:
            self.backend.fill(rows[:n_shared])
        n_filled = self.backend.fill(rows[n_shared:])
        if kind != "attenuation":
            to_attenuation(self._ops.xp, rows)
        return n_filled

    def _survey(self, rows: Array, outcome: Outcome) -> Survey:
        noise = measure_noise(self._ops, self._frames, rows)
        if not bool(self._ops.xp.isfinite(noise).all()):
            outcome.n_filled += self.backend.fill(rows)
            noise = measure_noise(self._ops, self._frames, rows)
        return survey(self._ops, self._frames, rows, noise)

    def _fit(self, rows: Array, known: Survey, starts: range, n_z: int, axis: np.ndarray) -> None:
        """Fit the tiles at `starts` in the stack, and blend what they find into `known`."""
        ops, xp, first = self._ops, self._ops.xp, starts[0]
        spans = [slice(start - first, min(start + tiles.HEIGHT, n_z) - first) for start in starts]

        def fit_some(a: int, b: int) -> list[tiles.Fit]:
            fits = []
            for _, alike in groupby(spans[a:b], lambda span: span.stop - span.start):
                with np.errstate(all="ignore"):  # each thread has its own setting
                    fits += tiles.fit_tiles(ops, self._frames, rows, known, list(alike))
            return fits

        fits = [fit for share in ops.share_tiles(fit_some, len(spans)) for fit in share]
        axes = ops.to_host(xp.stack([fit.axis for fit in fits]))
        for start, span, fit, found in zip(starts, spans, fits, axes, strict=True):
            weight = tiles.blend(start, n_z)
            known.stripes[span] += xp.asarray(weight[:, None, None]) * fit.stripes
            of_pixels = weight[np.nonzero(known.bad[span])[0], None]
            known.repaired[known.pixels_of(span)] += xp.asarray(of_pixels) * fit.repaired
            axis[start + np.flatnonzero(weight > 0.5)] = found

    def _remove_stripes(self, rows: Array, known: Survey) -> np.ndarray:
        """Correct the first rows of the survey in place, and return their offsets."""
        ops, xp, n_z = self._ops, self._ops.xp, len(rows)
        # A sinogram of one value, such as a masked row, has no stripes whatever its neighbours do.
        bins = known.summary[:n_z, : self._frames.n_bins]
        is_blank = (bins.max(axis=2) == bins.min(axis=2)).all(axis=1)
        stripes = known.stripes[:n_z] * ~is_blank[:, None, None]
        if not bool(xp.isfinite(stripes).all()):
            raise InputError("the data holds values too large to filter in float32")
        offsets, (z, x) = ops.to_host(stripes[:, 0]), np.nonzero(known.bad[:n_z])
        if len(z):
            rows[xp.asarray(z), :, xp.asarray(x)] = known.repaired[: len(z)]
        ops.subtract_stripes(rows, xp.asarray(self._frames.basis), stripes)
        return offsets
