"""Errors as they appear in reconstructed slices."""

import numba
import numpy as np
from scipy import fft

from . import phantoms

POINTS = 8192


def scored_rows(n_z):
    """The rows that count, the same for every method: four, evenly spread."""
    return np.unique(((np.arange(4) + 0.5) * n_z / 4).astype(int))


def backproject(sinos, angles, axis, x, y):
    """Filtered back-projection (Ram-Lak, edge padding) at the points (x, y): (points, n_z)."""
    n_x = sinos.shape[-1]
    padded = np.pad(sinos, ((0, 0), (0, 0), (n_x // 2, n_x - n_x // 2)), mode="edge")
    lag = np.minimum(np.arange(2 * n_x), np.arange(2 * n_x, 0, -1))
    ramp = fft.rfft(0.25 * (lag == 0) - lag % 2 / (np.pi * np.maximum(lag, 1)) ** 2).real
    filtered = fft.irfft(fft.rfft(padded) * ramp.astype("f")).transpose(1, 2, 0).copy()
    return _smear(filtered, angles, axis + n_x // 2, x, y) * (np.pi / len(angles))


@numba.njit(cache=True)
def _smear(filtered, angles, axis, x, y):
    out = np.zeros((len(x), filtered.shape[2]), np.float32)
    for view, angle in enumerate(angles):
        cos, sin = np.cos(angle), np.sin(angle)
        for i in range(len(x)):
            at = x[i] * cos + y[i] * sin + axis
            left = int(at)
            for z in range(out.shape[1]):
                before, after = filtered[view, left, z], filtered[view, left + 1, z]
                out[i, z] += before + (after - before) * np.float32(at - left)
    return out


def as_parallel(case, sinos):
    """Sinograms that plain back-projection can take, with the axis near their middle."""
    n_angles, n_x = sinos.shape[1:]
    if case.recipe.fan_degrees:
        turns = phantoms.fan_turns(case.axis, n_x, np.radians(case.recipe.fan_degrees))
        return phantoms.shift_columns(sinos, -turns * n_angles)
    if case.recipe.axis_at > 0.5:  # half acquisition: fade across the columns seen twice
        across = np.clip((np.arange(n_x) - case.axis) / (n_x - 1 - case.axis), -1, 1)
        faded = sinos * (1 - np.sin(np.pi / 2 * across)).astype("f")
        return np.pad(faded, ((0, 0), (0, 0), (0, int(2 * case.axis) + 1 - n_x)))
    return sinos


def slice_rms(case, rows):
    """RMS of the slices of `rows`, on a spiral that is densest where rings are strongest."""
    rows = as_parallel(case, rows)
    step = np.arange(POINTS) + 0.5
    r = step / POINTS * 0.97 * min(case.axis, rows.shape[-1] - 1 - case.axis)
    phi = step * np.pi * (3 - np.sqrt(5))
    values = backproject(rows, case.angles, case.axis, r * np.cos(phi), r * np.sin(phi))
    return float(np.sqrt(np.average(np.mean(values.astype("d") ** 2, axis=1), weights=r)))


class Scorer:
    """Scores results for one case. They may be whole stacks, or the scored rows alone."""

    def __init__(self, case):
        self.case, self.rows = case, scored_rows(len(case.striped))
        self.reference = case.reference[self.rows]
        self.stripes = slice_rms(case, case.striped[self.rows] - self.reference)
        self.noise = slice_rms(case, self.reference - case.noiseless[self.rows])

    def gain(self, corrected):
        """dB gained over doing nothing: higher is better."""
        return float(20 * np.log10(max(self.stripes, 1e-12) / max(self.error(corrected), 1e-12)))

    def harm(self, corrected):
        """The change to a clean scan, in units of its photon noise: lower is better."""
        return self.error(corrected) / self.noise

    def seam(self, corrected):
        """The error's jump at every 8th, 16th or 32nd row over that elsewhere: 1 is no seam."""
        error = (corrected - self.case.reference).mean(axis=1)
        jumps, rows = (
            np.sqrt(np.mean(np.diff(error, axis=0) ** 2, axis=1)),
            np.arange(1, len(error)),
        )
        return max(
            float(jumps[rows % n == 0].mean() / jumps[rows % n > 0].mean()) for n in (8, 16, 32)
        )

    def error(self, corrected):
        """The RMS error of the slices."""
        if corrected.shape == self.case.striped.shape:
            corrected = corrected[self.rows]
        if corrected.shape != self.reference.shape or not np.isfinite(corrected).all():
            raise ValueError(f"expected a finite stack of shape {self.case.striped.shape}")
        return slice_rms(self.case, corrected - self.reference)
