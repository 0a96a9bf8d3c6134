"""The second part of the fit: the stripes, first the fine ones and then the wide ones.

Both scales are cut into tiles of rows. The host prepares each tile and blends its result with the
others, and the back end fits them.
"""

import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..backend import Array
from . import dark_regions, drift, pixels, seams, tiles, wide
from .apply import subtract_at
from .axis import clip_zingers, mirror_columns
from .defects import LIGHT, OFFSET, SLOPE, Defects
from .filters import Filter, blur
from .inspection import Scan
from .measurement import merging
from .operations import ON_HOST, Operations
from .response import LIGHT_SHARE
from .summary import CLIP
from .wide_defects import is_in_wide_run

TILE_BYTES = 1600  # for each pixel of a tile that a thread works on
FEW_FRAMES = 20  # with so few, the sample's leak is twice what they show
STEPS = seams.STEP, seams.STEP, seams.VIEW_STEP, seams.STEP  # of the maps in `wide.Binned`


class _Tile(NamedTuple):
    """A tile's `sums` (scan, sum, x, z), its columns' `images`, and its `holes` (x, z)."""

    number: int
    sums: np.ndarray
    images: np.ndarray
    holes: np.ndarray


class StripeFit:
    """The fit of the stripes that the `known` defects leave. It adds them to those, in place."""

    def __init__(
        self,
        ops: Operations,
        scans: Sequence[Scan],
        known: Defects,
        strength: float,
        progress: Callable[[int, int], object] | None,
    ) -> None:
        self.ops, self.scans, self.known, self.progress = ops, scans, known, progress
        (n_z, n_x), sampling = known.shape, scans[0].sampling
        self.rows = tiles.tile_rows(n_z)
        self.weights = tiles.blend_weights(self.rows)
        self.model = tiles.tile_model(ops, n_x, len(self.rows[0]))
        n_bins = sampling.n_bins
        # Drift belongs to one scan, so several scans are fitted without it.
        self.n_sums = sampling.n_all_bins if len(scans) == 1 else n_bins
        harmonics = drift.harmonics_at(sampling.times, drift.count_harmonics(n_bins))
        each = np.eye(self.n_sums + 4)
        merge = np.vstack([merging(n_bins) @ each[:n_bins], each[-4:]])
        self.choices = tiles.Choices(
            Filter(ops, [merge]),
            slice(self.n_sums - n_bins, self.n_sums) if len(scans) == 1 else None,
            Filter(ops, [merge @ sampling.sums_of(harmonics)[self._sums_of(scans[0])]]),
            1 + (FEW_FRAMES / len(sampling.order)) ** 2,
            LIGHT_SHARE * (scans[0].unit == 1),
            strength,
            any(scan.is_still for scan in scans),
        )
        self.terms, self.kept = np.zeros_like(known.terms), np.zeros(known.shape, np.float32)
        self.drift: np.ndarray | None = None
        self._along_z = {step: tiles.binning(n_z, step).toarray() for step in set(STEPS)}
        self._along_x = [blur(tiles.binning(n_x, STEPS[0]).shape[0], 0)] * 2
        self._along_x += [tiles.binning(n_x, step) for step in STEPS[2:]]
        self._lock, self._n_done = threading.Lock(), 0

    def fine_scales(self) -> None:
        """Fit the tiles, and bin what they leave."""
        size = TILE_BYTES * len(self.scans) * len(self.rows[0]) * self.known.shape[1]
        numbers = range(len(self.rows))
        parts = self.ops.fit_tiles(self._prepare, self._fit, self._finish, numbers, size)

        def total(i: int) -> np.ndarray:
            maps = np.zeros((*parts[0][i][1].shape[:-1], len(self._along_z[STEPS[i]])), np.float32)
            for first, values in (part[i] for part in parts):
                maps[..., first : first + values.shape[-1]] += values
            return maps

        self.binned = wide.Binned(*map(total, range(len(STEPS))))

    def wide_scales(self) -> None:
        """Fit the binned detector, and join all terms."""
        known, scans, (n_z, n_x) = self.known, self.scans, self.known.shape
        coarse = np.zeros((3, *self.binned.blobs.shape), np.float32)
        if n_x >= tiles.NARROW / 2 and not self.choices.is_still:
            axes, light_share = [scan.axis for scan in scans], float(scans[0].unit == 1)
            coarse, axes = wide.fit_wide(
                self.ops, self.binned, axes, known.shape, self.choices.strength, light_share
            )
            for scan, axis in zip(scans, axes, strict=True):
                scan.axis = axis
        to_rows, along_x = wide.enlarging(n_z), Filter(ON_HOST, [wide.enlarging(n_x)])
        coarse = np.ascontiguousarray(coarse.reshape(-1, coarse.shape[2]).T)

        def join(z: slice) -> None:
            first, is_fitted = known.terms[z], ~known.excluded[z]
            rows = (to_rows[z] @ coarse).reshape(len(first), 3, -1)
            terms = self.terms[z] + along_x(rows.transpose(1, 2, 0)).transpose(2, 0, 1)
            first[:, LIGHT] += terms[:, LIGHT] * np.exp(-first[:, OFFSET])
            first[:, OFFSET] += terms[:, OFFSET] - terms[:, SLOPE] * first[:, OFFSET]
            first[:, SLOPE] += terms[:, SLOPE]
            first *= is_fitted[:, None]
            known.kept[z] = self.kept[z] * is_fitted
            if self.drift is not None and not is_fitted.all():
                self.drift[z] *= is_fitted[:, None]
            bins = scans[0].read(range(z.start, z.stop), range(1, scans[0].sampling.n_bins, 4))
            times = np.zeros(bins.shape[1], np.float32)
            known.offsets[z] = ON_HOST.subtract_terms(bins, times, first) / len(times)

        pixels.in_strips(join, n_z)
        known.offsets[tuple(known.repairs.pixels.T)] = 0
        self._count_step()

    def _sums_of(self, scan: Scan) -> list[int]:
        pairing = scan.axis and scan.axis.pairing
        return [*range(self.n_sums), *(pairing.seam if pairing else [0] * 4)]

    def _prepare(self, number: int) -> _Tile:
        """Read a tile, and take out the known defects."""
        rows, n_x = self.rows[number], self.known.shape[1]
        known = self.known.for_rows(rows.start, rows.stop)
        out = np.zeros((len(self.scans), self.n_sums + 4, n_x, len(rows)), np.float32)
        images = np.array([mirror_columns(s.axis, float(np.mean(rows)), n_x) for s in self.scans])
        for i, scan in enumerate([] if known.excluded.all() else self.scans):
            sums = scan.read(rows, self._sums_of(scan))
            subtract_at(ON_HOST, known, sums, np.zeros(sums.shape[1], np.float32))
            dark_regions.continue_image(sums, known.excluded)
            for plane, given in zip(out[i], sums.swapaxes(0, 1), strict=True):
                plane[:] = given.T
        return _Tile(number, out, images, is_in_wide_run(known.repairs.mask(known.shape)).T)

    def _fit(self, batch: list[_Tile]) -> list[tiles.TileFit]:
        ops = self.ops
        sums = batch[0].sums[None] if len(batch) == 1 else np.stack([tile.sums for tile in batch])
        images, holes = np.stack([t.images for t in batch]), np.stack([t.holes for t in batch])
        fitted = self.model.fit(ops.upload(sums), images, holes, self.choices)
        arrays = [[None] * len(batch) if each is None else ops.download(each) for each in fitted]
        return [tiles.TileFit(*own) for own in zip(*arrays, strict=True)]

    def _finish(self, tile: _Tile, fitted: tiles.TileFit) -> list[tuple[int, np.ndarray]]:
        """Add a tile's share to the terms. Return its shares of `wide.Binned`, with their rows."""
        rows, weight, (n_z, n_x) = (
            self.rows[tile.number],
            self.weights[tile.number],
            self.known.shape,
        )
        z = slice(rows.start, rows.stop)
        terms, kept = (fitted.terms * weight).transpose(2, 0, 1), (fitted.kept * weight).T
        terms, kept = terms.copy(), kept.copy()  # so that the lock is held briefly
        if has_drift := fitted.drift is not None and fitted.drift.any():
            knots = drift.to_knots((fitted.drift * weight).transpose(2, 0, 1))
        with self._lock:  # at most two tiles add to a row, so their order does not matter
            self.terms[z] += terms
            self.kept[z] += kept
            if has_drift:
                if self.drift is None:
                    self.drift = np.zeros((n_z, drift.N_KNOTS, n_x), np.int16)
                self.drift[z] += knots
        self._count_step()

        def binned(maps: np.ndarray, step: int, along_x: Array) -> tuple[int, np.ndarray]:
            matrix = self._along_z[step][:, z] * weight
            first, last = np.flatnonzero(matrix.any(axis=1))[[0, -1]]
            return first, Filter(ON_HOST, [along_x], [matrix[first : last + 1]])(maps)

        slack = np.array([CLIP * scan.summary.noise[z].T / scan.unit for scan in self.scans])
        views = clip_zingers(fitted.views.swapaxes(2, 3), slack[:, None].swapaxes(2, 3))
        unseen = (self.known.excluded[z].T | tile.holes).astype(np.float32)
        maps = fitted.narrowed, fitted.blobs, views.swapaxes(2, 3), unseen
        return list(map(binned, maps, STEPS, self._along_x))

    def _count_step(self) -> None:
        with self._lock:
            self._n_done += 1
            if self.progress is not None:
                self.progress(self._n_done, len(self.rows) + 1)
