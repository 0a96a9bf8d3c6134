"""`SliceDeringer`: the steps in order, for a volume whose axis is known."""

import copy
import math
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import fft

from ...cpu import polar
from ...cpu.operations import Segments, dense
from ...errors import OptionError
from ...threads import get_num_threads
from .. import options
from ..backend import Array, to_host
from ..base import Deringer, Outcome
from . import edges, shrinkage
from .centre import MIN_SIZE, Axis
from .filters import FINE_OCTAVES, MARGIN, quantile
from .shrinkage import N_FINE, N_WIDE, Summary, find_rings

N_DIAMETERS = 64
N_DRAWN = 128  # diameters of the rings that are subtracted
N_SHAPES = 2 * len(shrinkage.FADE_ANGLES) + N_WIDE  # along the angle, of which those are made
N_PIXELS = 4096  # at least, that stand for the values of a slice
RARE = 0.01  # the share of them that is left out of its contrast, at each end
MAX_STRENGTH = 2
# Rings are found in groups of `MARGIN` slices. The batches have no bearing on the values.
N_GROUPS = 4  # that a CPU thread takes


class SliceDeringer(Deringer):
    """Estimate the rings in slices ``(n_z, n_y, n_x)``, and subtract them.

    To the base class and to the runs on files, a slice is a sinogram and z is the detector row.

    Parameters
    ----------
    axis
        From `find_axis`. If that found none, nothing is changed. By default, the middle.
    strength, protect
        As for `nabu_rings.remove_rings_from_slices`.
    rounds
        Give whole numbers even in a floating-point output, which is to be stored as integers.
    """

    takes_slices, margin = True, MARGIN
    tables = ("analyses", "synthesis", "basis", "shares")

    def __init__(
        self,
        sinos_shape: tuple[int, ...],
        axis: Axis | None = None,
        strength: float = 1,
        protect: Any = None,
        rounds: bool = False,
    ) -> None:
        super().__init__(sinos_shape)
        shape = self.sinos_shape[1:]
        middle = ((shape[0] - 1) / 2, (shape[1] - 1) / 2)
        self.axis = Axis(middle, middle, self.n_z) if axis is None else axis
        self.strength = options.between("strength", strength, 0, MAX_STRENGTH)
        self.protect = None if protect is None else _checked_mask(protect, (self.axis.n_z, *shape))
        self.rounds, self.first_slice = bool(rounds), 0

        ends = np.array([self.axis.first, self.axis.last])
        radius = np.hypot(*np.maximum(ends, np.subtract(shape, 1) - ends).max(axis=0))
        n_octaves = max(round(math.log2(max(shape))) - 2, FINE_OCTAVES)
        self.n_samples = 2 * 2**n_octaves * math.ceil((radius + 2) / polar.STEP / 2**n_octaves) + 1
        *self.analyses, self.synthesis, self.basis = _matrices(self.strength)
        self.shares = [shrinkage.fade_shares((self.n_samples >> n) | 1) for n in range(n_octaves)]

    def rows_needed(self, start: int, stop: int, n_z: int) -> tuple[int, int]:
        return max(start - MARGIN, 0), min(stop + MARGIN, n_z)

    def for_rows(self, start: int, stop: int) -> "SliceDeringer":
        """Return a deringer for these slices of the volume alone."""
        part = copy.copy(self)
        part.first_slice = start
        return part

    def scratch_bytes(self, n_z: int) -> int:
        (for_slice, for_group), at_once = self._working_bytes(), self.backend.at_once
        n_groups = math.ceil(n_z / MARGIN)
        n_workers = min(n_groups, get_num_threads() if self.backend.name == "cpu" else 1)
        with_margins = at_once(n_groups, for_group, N_GROUPS) + 2 * n_workers
        searched = min(with_margins, n_workers * n_z / MARGIN)
        kept = 8 * n_z * N_FINE * self.n_samples
        return kept + max(at_once(n_z, for_slice) * for_slice, int(searched * for_group))

    def _working_bytes(self) -> tuple[int, int]:
        """Return the memory to measure or change a slice, and to search a group for rings."""
        line = 4 * self.n_samples
        return 10 * N_DIAMETERS * line + 16 * self.n_angles * self.n_x, 20 * N_FINE * MARGIN * line

    def _process(self, source: Array, target: Array) -> Outcome:
        xp, n_z, n_wide = self.backend.xp, len(source), self.n_samples // 2 + 1
        (for_slice, for_group), in_batches = self._working_bytes(), self.backend.in_batches
        if not (self.strength and self.axis.is_found) or min(source.shape[1:]) < MIN_SIZE:
            self.backend.map_batches(lambda _: None, source, target)
            return Outcome()
        shapes = (N_FINE + 1, self.n_samples), (N_WIDE + 1, n_wide), (n_wide,), (1,)
        summary = Summary(*(xp.empty((n_z, *shape), np.float32) for shape in shapes))
        rings = xp.empty((n_z, N_SHAPES, self.n_samples), np.float32)

        def find(groups: slice) -> None:
            z = slice(groups.start * MARGIN, min(groups.stop * MARGIN, n_z))
            first, last = self.rows_needed(z.start, z.stop, n_z)
            near = Summary(*(values[first:last] for values in summary))
            found = find_rings(xp, near, self.basis, self.shares)
            found = found[z.start - first : z.stop - first]
            # Values near the limit of float32 overflow. Such slices are left as they are.
            rings[z] = xp.where(xp.isfinite(found), found, np.float32(0))

        in_batches(lambda z: self._summarise(source, z, summary), n_z, for_slice)
        in_batches(find, math.ceil(n_z / MARGIN), for_group, N_GROUPS)
        in_batches(lambda z: self._subtract(source, target, z, rings[z]), n_z, for_slice)
        return Outcome()

    def _summarise(self, source: Array, z: slice, summary: Summary) -> None:
        xp, images = self.backend.xp, self._load(source[z])
        limits = self._find_unmasked(images)
        if (mask := self._mask(z)) is not None:
            images = xp.where(mask, np.float32(np.nan), images)
        diameters = xp.empty((len(images), N_DIAMETERS, self.n_samples), np.float32)
        self._sample_diameters(images, limits, self._centres(z), diameters)
        *measured, summary.cover[z] = edges.measure(xp, diameters)
        for rows, matrix, (slopes, removed) in zip(summary, self.analyses, measured, strict=False):
            rows[z] = self.backend.ops.sum_rows(matrix, slopes)  # which adds an empty row
            rows[z, -1] = removed * math.sqrt(N_DIAMETERS)
        values = _some_pixels(images)
        low, high = (quantile(xp, values, xp.isfinite(values), at) for at in (RARE, 1 - RARE))
        summary.contrast[z] = (high - low) * math.sqrt(N_DIAMETERS)

    def _subtract(self, source: Array, target: Array, z: slice, rings: Array) -> None:
        xp, images, mask = self.backend.xp, self._load(source[z]), self._mask(z)
        is_direct = mask is None and self._is_plain(target[z])
        result = target[z] if is_direct else xp.empty(images.shape, np.float32)
        rounds = self.rounds or target.dtype.kind != "f"
        # Plain rounding would leave rings of half a level.
        dither = np.empty((len(images), rounds * (self.n_angles + self.n_x)), np.float32)
        for number, shares in enumerate(dither, self.first_slice + z.start):
            np.random.default_rng(number).random(dtype=np.float32, out=shares)
        diameters = self.backend.ops.sum_rows(self.synthesis, rings)
        settings = self._centres(z), diameters, _saturation(xp, images), xp.asarray(dither)
        self._subtract_diameters(images, self._find_unmasked(images), *settings, result)
        if not is_direct:
            result = result if mask is None else xp.where(mask, images, result)
            self.backend.store(result, target[z])

    def _centres(self, z: slice) -> np.ndarray:
        return np.array([self.axis.centre(self.first_slice + at) for at in range(z.start, z.stop)])

    def _mask(self, z: slice) -> Array | None:
        if self.protect is None:
            return None
        return self.backend.xp.asarray(self.protect[self.first_slice :][z])

    def _is_plain(self, images: Array) -> bool:
        return self.backend.is_ready(images) and images.flags.c_contiguous

    def _load(self, images: Array) -> Array:
        return images if self._is_plain(images) else self.backend.load(images)

    # The CUDA class overrides what follows. Here, a batch is one slice.

    def _find_unmasked(self, images: Array) -> Array:
        return polar.find_unmasked(images[0])

    def _sample_diameters(self, images: Array, limits: Array, at: Array, out: Array) -> None:
        polar.sample_diameters(images[0], limits, *at[0], self.axis.seam, out[0])

    def _subtract_diameters(self, images: Array, limits: Array, at: Array, *rest: Array) -> None:
        polar.subtract_diameters(images[0], limits, (*at[0], self.axis.seam), *(a[0] for a in rest))


@lru_cache(maxsize=4)
def _matrices(strength: float) -> tuple[Segments, Segments, Segments, np.ndarray]:
    """Return those to the harmonics of fine and of wide rings, that back, and the harmonics."""
    basis, drawn = (fft.dct(np.eye(n), norm="ortho", axis=0) for n in (N_DIAMETERS, N_DRAWN))
    drawn = drawn[:N_WIDE] * math.sqrt(N_DRAWN / N_DIAMETERS)
    back = strength * np.vstack([shrinkage.fade_shapes(N_DRAWN), drawn]).T
    return dense(basis[:N_FINE]), dense(basis[:N_WIDE]), dense(back), basis.astype(np.float32)


def _some_pixels(images: Array) -> Array:
    """Return an even spread of each slice's pixels, as ``(n_z, n)``."""
    step = math.isqrt(images[0].size // N_PIXELS) | 1
    return images[:, ::step, ::step].reshape(len(images), -1)


def _saturation(xp: Any, images: Array) -> Array:
    """Return the values at which each slice was clipped, below and above, or else infinities."""
    values, bounds = _some_pixels(images), []
    for signed in (values, -values):
        signed = xp.where(xp.isfinite(signed), signed, np.float32(np.inf))
        lowest = signed.min(axis=1)
        is_common = (signed == lowest[:, None]).sum(axis=1) > 4 + values.shape[1] // 1000
        bounds.append(xp.where(is_common, lowest, np.float32(-np.inf)))
    return xp.stack([bounds[0], -bounds[1]], axis=1)


def _checked_mask(mask: Any, shape: tuple[int, ...]) -> np.ndarray:
    mask = to_host(mask)
    if mask.dtype != bool or mask.shape not in (shape, shape[1:]):
        raise OptionError(
            f"protect must be a boolean array of shape {shape[1:]} or {shape}, not {mask.dtype} of"
            f" shape {mask.shape}"
        )
    return np.broadcast_to(mask, shape)
