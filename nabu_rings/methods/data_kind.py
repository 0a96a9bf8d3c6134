"""Telling counts, transmission and attenuation apart by their values."""

from typing import Any

import numpy as np

DATA_KINDS = ("counts", "transmission", "attenuation")

# No detector measures an attenuation this high: it would be one photon in 10**13.
LARGEST_ATTENUATION = 30.0
# Air is near 1, give or take noise, phase fringes and a beam that grew since the flats.
LARGEST_TRANSMISSION = 1.5
SAMPLED_LINES = 12  # rows, and angles of each, from which the kind of a stack is guessed


def sample_of(sinos: Any) -> Any:
    """The part of a stack ``(n_z, n_angles, n_x)`` to give to `guess_data_kind`."""
    z_step, angle_step = (n // SAMPLED_LINES + 1 for n in sinos.shape[:2])
    return sinos[::z_step, ::angle_step]


def guess_data_kind(values: np.ndarray, if_unsure: str = "attenuation") -> str:
    """One of `DATA_KINDS`, from a sample of the data whose last axis is x.

    ``"attenuation"`` is also the answer for anything whose logarithm makes no sense. `if_unsure`
    is the answer for small positive values with no air in sight.
    """
    lines = np.reshape(values, (-1, values.shape[-1]))
    lines = lines[:: max(1, lines.size >> 18)].astype(np.float64)
    finite = lines[np.isfinite(lines)]
    if not np.any(finite > 0):
        return "attenuation"
    negative_share = np.mean(finite < 0)
    bright = np.percentile(finite, 90)
    if values.dtype.kind in "iu" or bright > LARGEST_ATTENUATION:
        return "counts" if negative_share < 0.25 else "attenuation"
    if bright > LARGEST_TRANSMISSION:
        return "attenuation"
    # A sample is darker than the air beside it in transmission, and brighter in attenuation.
    margin = max(1, lines.shape[1] // 16)
    edges = np.concatenate([lines[:, :margin], lines[:, -margin:]], axis=None)
    edges = edges[np.isfinite(edges)]
    edge = np.median(edges) if edges.size else np.median(finite)
    if abs(edge - 1) < 0.15 and bright < edge + 0.15:
        return "transmission"
    if negative_share > 0.02 or edge < 0.1 * bright:
        return "attenuation"
    return "transmission" if edge > finite.mean() else if_unsure
