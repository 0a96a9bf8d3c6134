"""Step 3: the bins are split in octave bands along (z, x), and measured along the angles.

Stripes sit in a band's mean and first harmonics over the angles. The next harmonics hold only
sample and noise, so they tell how much of those has leaked in with the stripes.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from ..backend import Array
from .frames import cosines
from .operations import Operations, Shape

TINY = 1e-12  # a variance far below any noise, in attenuation squared
Z_OCTAVES = 3  # as many as a tile holds
REACH = 2  # octaves over which a band's power is averaged, to steady it
CALM = 3  # a bin counts half once it is this many times busier than the pixel's calm bins


def count_z_bands(n_z: int) -> int:
    return min(Z_OCTAVES, (n_z - 1).bit_length()) + 1


def smooth(ops: Operations, maps: Array, x_octaves: int, z_octaves: int) -> Array:
    planes = maps.reshape(-1, 1, *maps.shape[-2:])
    return ops.smooth_each(planes, [(x_octaves, z_octaves)]).reshape(maps.shape)


def split(ops: Operations, maps: Array, x_bands: int) -> Array:
    return ops.split(maps, count_z_bands(maps.shape[1]), x_bands)


def local_mean(ops: Operations, bands: Array, reach: int = REACH) -> Array:
    """The mean of each band over `reach` octaves more than its own scale."""
    shapes = [(j + reach, 1) for j in range(bands.shape[-3])]
    return ops.smooth_each(bands.reshape(-1, *bands.shape[-3:]), shapes).reshape(bands.shape)


def power(ops: Operations, bands: Array, reach: int = REACH) -> Array:
    return local_mean(ops, bands * bands, reach)


def shares(z_bands: int, x_bands: int) -> np.ndarray:
    """Each band's share of the spectrum: its independent values for each pixel."""
    z, x = (0.5 ** np.minimum(np.arange(1, n + 1), n - 1) for n in (z_bands, x_bands))
    return np.outer(z, x).astype(np.float32)[:, :, None, None]


def measure(
    ops: Operations, binned: Array, x_bands: int, n_harmonics: int
) -> Iterator[tuple[int, int, Array]]:
    """For each band (i, j) but the last along x: its mean, then harmonics, as (tile, k, z, x).

    Bins count for less where an edge goes by, and where few photons make them noisy.
    """
    _, n_bins, n_z, n_x = binned.shape
    basis = ops.xp.asarray(cosines(n_harmonics, n_bins))
    z_bands, rest = count_z_bands(n_z), binned
    for i in range(z_bands):  # one at a time: all the bands of all the bins would fill the memory
        lower = smooth(ops, binned, 0, i + 1) if i < z_bands - 1 else 0
        bands = ops.split((rest - lower).reshape(-1, n_z, n_x), 1, x_bands)
        rest = lower
        for j in range(x_bands - 1):
            band = ops.xp.ascontiguousarray(bands[:, 0, j]).reshape(binned.shape)
            busy = smooth(ops, ops.squared_changes(band), j + 1, 1)
            yield i, j, ops.weighted_harmonics(band, busy, CALM, TINY, basis)


@lru_cache(maxsize=64)
def responses(shapes: Sequence[Shape], n_z: int, x_bands: int) -> tuple[np.ndarray, np.ndarray]:
    """The energy of each shape in all, (shape, 1, 1), and by band, (shape, i, j, 1, 1)."""
    ops = Operations()
    impulse = np.zeros((1, 1, n_z, 2 ** (x_bands + 2)), np.float32)
    impulse[..., n_z // 2, impulse.shape[-1] // 2] = 1
    drawn = ops.smooth_each(impulse, shapes)[0]
    energy, gain = (
        np.sum(a**2, (-2, -1), keepdims=True) for a in (drawn, split(ops, drawn, x_bands))
    )
    return energy, gain


def level(ops: Operations, band: Array, leak: Array, octaves: int) -> Array:
    """A band's variance beyond `leak`, over all rows and `octaves` of columns: (tile, 1, x).

    Means of fourth roots resist outliers; 2.19 undoes their bias for a normal distribution.
    """
    xp = ops.xp
    roots = xp.sqrt(xp.stack([abs(band), xp.sqrt(leak)])).mean(axis=2, keepdims=True)
    total, leak = smooth(ops, roots, octaves, 0) ** 4
    return xp.maximum(2.19 * total - leak, 1e-3 * leak)
