"""tomopy's detection of stripes in a stack, by Kazantsev et al. (2023). It corrects nothing.

Near an edge, an offset that would leave the stack is taken in the other direction, as in tomopy.
"""

import numpy as np

from .. import options
from ..backend import Array
from ..base import Deringer, Outcome

Z, ANGLE, X = range(3)
MAX_WINDOW = 2**16
# Values that are sorted at a time: few enough for a CPU's cache, or enough to fill a GPU.
SORTED_AT_ONCE = {"cpu": 2**18, "cuda": 2**25}


class _WholeStack(Deringer):
    """A step that sees every row at once, and holds a few copies of them."""

    def scratch_bytes(self, n_z: int) -> int:
        return 24 * n_z * self.n_angles * self.n_x + 16 * SORTED_AT_ONCE[self.backend.name]

    def _process(self, source: Array, target: Array) -> Outcome:
        n_filled = self.backend.fill(stack := self.backend.load(source))
        self.backend.store(self._compute(stack), target)
        return Outcome(n_filled)

    def _compute(self, stack: Array) -> Array:
        raise NotImplementedError

    def _sum_of_shifts(self, values: Array, offsets: range, axis: int, dtype: type) -> Array:
        """Add up copies of `values` shifted along `axis`. For booleans the sum means "any"."""
        xp = self.backend.xp
        total = xp.zeros(values.shape, dtype)
        lines, sums, n = values.swapaxes(0, axis), total.swapaxes(0, axis), values.shape[axis]
        for offset in offsets:
            start, stop = min(max(0, -offset), n), max(min(n, n - offset), 0)
            if start < stop:
                sums[start:stop] += lines[start + offset : stop + offset]
            for edge in (slice(0, start), slice(stop, n)):
                if edge.start < edge.stop:
                    sums[edge] += lines[xp.asarray(_shifted(n, offset)[edge])]
        return total


def _shifted(n: int, offset: int | np.ndarray) -> np.ndarray:
    """Return the index that each of `n` positions reads at this offset."""
    forward, backward = np.arange(n) + offset, np.arange(n) - offset
    return np.where((forward >= 0) & (forward < n), forward, backward.clip(0, n - 1))


def _around(radius: int) -> range:
    return range(-radius, radius + 1)


class StripeWeights(_WholeStack):
    """The method of ``stripes_detect3d``: weights from 0 to 1, small at the edges of stripes."""

    def __init__(self, sinos_shape: tuple[int, ...], size: int = 10, radius: int = 3) -> None:
        super().__init__(sinos_shape)
        self.size = options.whole("size", size, 1, max(1, self.n_angles // 2))
        self.radius = options.whole("radius", radius, 1, MAX_WINDOW)

    def _compute(self, stack: Array) -> Array:
        xp, radius = self.backend.xp, self.radius

        def mean(values: Array, offsets: range, axis: int) -> Array:
            total = self._sum_of_shifts(values, offsets, axis, np.float32)
            total /= len(offsets)
            return total

        slopes = self._sum_of_shifts(stack, range(2, 3), X, np.float32)
        slopes = xp.abs(xp.subtract(slopes, stack, out=slopes), out=slopes)
        # Along a stripe's edge the slope differs from that beside it, on at least one side.
        along = mean(mean(slopes, _around(radius), Z), _around(radius), ANGLE)
        slopes, ratios = mean(slopes, _around(1), Z), stack
        ratios[...] = 1
        for side in (range(1, radius + 1), range(-radius, 0)):
            for z in range(len(stack)):
                beside, own, least = mean(slopes[z : z + 1], side, X)[0], along[z], ratios[z]
                larger = xp.maximum(xp.maximum(own, beside), np.finfo(np.float32).tiny)
                xp.minimum(least, xp.minimum(own, beside) / larger, out=least)
        self._filter_along_angles(ratios)
        return ratios

    def _filter_along_angles(self, ratios: Array) -> None:
        """Replace each value by the one just below the median of its window, as tomopy does."""
        xp, offsets = self.backend.xp, np.array(_around(self.size))
        windows = xp.asarray(np.ascontiguousarray(_shifted(self.n_angles, offsets[:, None]).T))
        step = max(1, SORTED_AT_ONCE[self.backend.name] // windows.size)
        parts = [(z, x) for z in range(len(ratios)) for x in range(0, self.n_x, step)]

        def filter_some(some: slice) -> None:
            for z, x in parts[some]:
                columns = ratios[z, :, x : x + step].T
                values = xp.ascontiguousarray(columns).take(windows, axis=1)
                values.sort()
                columns[...] = values[:, :, self.size - 1]

        self.backend.in_batches(filter_some, len(parts), 4 * step * windows.size)


class StripeMask(_WholeStack):
    """The method of ``stripes_mask3d``. It gives 1 in stripes and 0 elsewhere."""

    def __init__(
        self,
        sinos_shape: tuple[int, ...],
        threshold: float = 0.6,
        min_stripe_length: int = 20,
        min_stripe_depth: int = 10,
        min_stripe_width: int = 5,
        sensitivity_perc: float = 85.0,
    ) -> None:
        super().__init__(sinos_shape)
        self.threshold = options.between("threshold", threshold, -np.inf, np.inf)
        self.length = options.whole("min_stripe_length", min_stripe_length, 1, self.n_angles - 1)
        self.depth = options.whole("min_stripe_depth", min_stripe_depth, 0, MAX_WINDOW)
        self.width = options.whole("min_stripe_width", min_stripe_width, 1, self.n_x - 1)
        percent = options.between("sensitivity_perc", sensitivity_perc, 0, 100)
        self.share = np.float32(0.01) * np.float32(percent)

    def _compute(self, stack: Array) -> Array:
        def count(mask: Array, size: int, axis: int) -> Array:
            dtype = np.uint8 if size < 255 else np.uint32
            return self._sum_of_shifts(mask.view(np.uint8), _around(size // 2), axis, dtype)

        def is_between(mask: Array, reach: int, axis: int) -> Array:
            before = self._sum_of_shifts(mask, range(-reach, 1), axis, bool)
            return before & self._sum_of_shifts(mask, range(reach + 1), axis, bool)

        mask = stack <= np.float32(self.threshold)
        if self.depth:  # what extends over many rows is part of the sample
            mask &= count(mask, self.depth, Z) <= int(self.share * np.float32(self.depth))
        mask &= count(mask, self.length, ANGLE) >= int(self.share * np.float32(self.length))
        mask &= count(mask, self.length, ANGLE) >= self.length // 2
        for _ in range(self.width):  # close the gaps between stripes
            mask = is_between(mask, self.width // 2, X) | is_between(mask, 2 * self.width, ANGLE)
        stack[...] = mask
        return stack
