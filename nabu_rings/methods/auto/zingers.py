"""Zingers and gamma spots: a few pixels that are far too bright in one frame.

Noise and a moving sample make dark spikes as often as bright ones, and zingers do not. So a scan
has zingers if the bright spikes far outnumber the dark ones. Other scans are left alone.
"""

import numpy as np

from ..backend import Array
from .operations import Operations
from .sampling import between_neighbours

COUNTED_FRAMES = 48
# In units of a pixel's noise: a spike that is counted, one that is removed, and its halo.
COUNTED, REMOVED, HALO = 4.0, 2.7, 0.4
BRIGHT_PER_DARK, MIN_COUNT = 1.5, 8
KEPT = 0.3  # of the noise: a mended pixel was picked for being bright, and is so in part by chance
TALL = 256  # rows
MAX_AT_ONCE = 2**15  # spikes whose surroundings are held together


def sample_spikes(
    ops: Operations, sinos: Array, order: np.ndarray, noise: np.ndarray
) -> np.ndarray:
    """Return the row, the frame, the column and the sign of each spike in some frames."""
    frames = between_neighbours(order)
    # Runs of frames share their neighbours, which are then read once.
    runs = np.arange(len(frames)) // (COUNTED_FRAMES // 4)
    frames = frames[runs % -(-len(frames) // COUNTED_FRAMES) == 0]
    found = {sign: ops.find_spikes(sinos, frames, COUNTED * noise, sign) for sign in (1, -1)}
    return np.concatenate([np.insert(at, 3, sign, axis=1) for sign, at in found.items()])


def has_zingers(spikes: np.ndarray) -> bool:
    """Decide for a scan, from its `sample_spikes`. A tall one is the sample's, and counts once."""
    signs = np.unique(spikes // (TALL, 1, 1, 1), axis=0)[:, 3]
    bright, dark = np.sum(signs > 0), np.sum(signs < 0)
    return bool(bright - BRIGHT_PER_DARK * dark > 4 * np.sqrt(dark) + MIN_COUNT)


def remove_zingers(
    ops: Operations, sinos: Array, order: np.ndarray, noise: np.ndarray
) -> np.ndarray:
    """Mend the zingers of the frames in `order`, in place. Return each row's count.

    Pixels whose `noise` (z, x) is infinite stay as they are.
    """
    if len(order) < 3:
        return np.zeros(len(sinos), np.int64)
    frames = between_neighbours(order)
    spikes = ops.find_spikes(sinos, frames, REMOVED * noise)
    parts = np.split(spikes, range(MAX_AT_ONCE, len(spikes), MAX_AT_ONCE))
    # All are judged before any is changed, so that their order does not matter.
    for places, values in [_mended(ops, sinos, frames, noise, part) for part in parts if len(part)]:
        sinos[tuple(map(ops.upload, places))] = ops.upload(values)
    return np.bincount(spikes[:, 0], minlength=len(sinos))


def _mended(
    ops: Operations, sinos: Array, frames: np.ndarray, noise: np.ndarray, spikes: np.ndarray
) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """Return the places of the `spikes` and of the bright pixels around them, and new values."""
    (n_z, _, n_x), near = sinos.shape, np.arange(-1, 2)
    around = spikes[:, None] + [(dz, 0, dx) for dz in near for dx in near]
    z, i, x = around.reshape(-1, 3).clip(0, (n_z - 1, len(frames) - 1, n_x - 1)).T
    block = (
        (z[:, None, None, None] + near[:, None, None]).clip(0, n_z - 1),
        frames[i][:, None, :, None],
        (x[:, None, None, None] + near).clip(0, n_x - 1),
    )
    values = ops.download(sinos[tuple(map(ops.upload, block))])
    own, usual = values[:, 1, 1, 1], np.median(values[:, :, ::2].reshape(-1, 18), axis=1)
    is_hit = own < usual - HALO * noise[z, x]
    usual -= (KEPT * noise[z, x]).astype(np.float32)
    return (z[is_hit], frames[i[is_hit], 1], x[is_hit]), usual[is_hit]
