"""Flats that follow a moving beam: eigen flats (Van Nieuwenhove et al., 2015).

The flats show in which ways the beam changes. Each projection's share of those is fitted to the
slopes of its attenuation, where the sample is quiet. The sample also leaks into that fit. So it is
repeated with the eigen flats in the wrong place, and only what stands out from that is applied.
"""

from itertools import pairwise

import numpy as np
from scipy import fft

from ...io.frames import Frames
from ...methods.flatfield import FlatField
from .flatfield import attenuation_of, dark_at, read_flat_field
from .normalization import Motion, Normalization

MIN_FLATS, MAX_EIGEN_FLATS = 5, 8
# The beam is watched in a few bands of rows, binned to about this many columns.
N_BANDS, BAND_ROWS, BINNED_COLUMNS = 4, 12, 384
# An eigen flat has this many times the power of the flats' noise, and changes the beam this much.
MIN_POWER_OVER_NOISE, MIN_RMS = 2.0, 5e-4
FRAMES_AT_ONCE = 32
DECOY_SHIFTS = 0.23, 0.5, 0.71  # shares of the width


def find_motion(frames: Frames, normalization: Normalization) -> Motion | None:
    """Fit the beam's motion in each frame. Return None if it is still, or cannot be followed."""
    n_frames, n_z, n_x = frames.shape
    if sum(len(series.frames) for series in normalization.timing.flats) < MIN_FLATS or n_x < 32:
        return None
    bands = [range(n_z)]
    if n_z > N_BANDS * BAND_ROWS:
        starts = ((2 * i + 1) * n_z // (2 * N_BANDS) - BAND_ROWS // 2 for i in range(N_BANDS))
        bands = [range(start, start + BAND_ROWS) for start in starts]
    fields = [read_flat_field(normalization, rows, n_x) for rows in bands]
    if (found := _eigen_flats(normalization, bands, fields)) is None:
        return None
    motion, eigen_flats, is_lit = found

    def slopes_of(which: np.ndarray) -> np.ndarray:
        parts = [attenuation_of(frames, which, *band) for band in zip(bands, fields, strict=True)]
        return _slopes(np.stack([_binned(part) for part in parts], axis=1) * is_lit, is_lit)

    used = np.sort(normalization.order)
    decoys = [
        np.roll(eigen_flats[:, ::-1, ::-1], int(share * eigen_flats.shape[3]), axis=3)
        for share in DECOY_SHIFTS
    ]
    patterns = np.stack([_slopes(each, is_lit) for each in [eigen_flats, *decoys]])
    fit = _Fit(patterns, slopes_of(used[:: max(1, len(used) // (2 * FRAMES_AT_ONCE))]))
    batches = np.array_split(used, max(1, len(used) // FRAMES_AT_ONCE))
    weights = np.zeros((n_frames, len(eigen_flats)), np.float32)
    weights[used] = _above_decoys(np.concatenate([fit(slopes_of(b)) for b in batches], axis=1))
    if not (is_used := weights.any(axis=0)).any():
        return None
    return motion._replace(mixing=motion.mixing[is_used], weights=weights[:, is_used])


def _eigen_flats(
    normalization: Normalization, bands: list[range], fields: list[FlatField]
) -> tuple[Motion, np.ndarray, np.ndarray] | None:
    """Find the eigen flats. Also return them binned, as (n, band, z, x), and where the beam is."""
    timing, parts = normalization.timing, []
    for rows, field in zip(bands, fields, strict=True):
        flats = [
            series.frames.read(rows) - dark_at(field.darks, index)
            for series, index in zip(timing.flats, timing.flat_dark_index, strict=True)
        ]
        with np.errstate(all="ignore"):
            changes = np.log(np.concatenate(flats) / field.beams[0])
        parts.append(_binned(np.nan_to_num(changes, posinf=0, neginf=0).clip(-10, 10)))
    beam = np.stack([_binned(np.nan_to_num(field.beams[:1]))[0] for field in fields])
    is_lit = beam > np.percentile(beam, 99) / 5
    if is_lit.sum() < 4 * len(parts[0]):
        return None
    changes = np.stack(parts, axis=1)
    levels = np.median(changes[:, is_lit], axis=1)
    changes -= levels[:, None, None, None]
    # A flat that the shutter or the sample has spoiled is not a state of the beam.
    sizes = np.std(changes[:, is_lit], axis=1)
    is_sound = (sizes < 5 * np.median(sizes)) & (np.abs(levels - np.median(levels)) < 1)
    if is_sound.sum() < MIN_FLATS:
        return None
    limit = 6 * float(np.percentile(sizes, 75)) * np.sqrt(_pixels_in_a_bin(fields[0].beams[0]))
    changes = changes[is_sound].clip(-limit, limit)
    changes -= changes.mean(axis=0)
    lit = changes[:, is_lit].astype(np.float64)
    powers, vectors = np.linalg.eigh(lit @ lit.T / lit.size)
    powers, vectors = powers[:0:-1], vectors[:, :0:-1]  # one is zero, as the mean is taken out
    noise = np.percentile(powers, 25) * (1 + np.sqrt(len(lit) / lit.shape[1])) ** 4
    count = np.count_nonzero(powers > max(MIN_POWER_OVER_NOISE * noise, MIN_RMS**2))
    if not (count := min(count, MAX_EIGEN_FLATS)):
        return None
    # Scaled so that their weights have a variance of 1 among the flats.
    mixing = np.zeros((count, len(levels)), np.float32)
    mixing[:, is_sound] = vectors[:, :count].T / np.sqrt(len(lit))
    eigen_flats = np.tensordot(mixing[:, is_sound], changes, 1) * is_lit
    return Motion(levels, limit, mixing, np.zeros(0)), eigen_flats, is_lit


class _Fit:
    """Least squares for the weights of several sets of patterns, given some frames' slopes."""

    def __init__(self, patterns: np.ndarray, slopes: np.ndarray) -> None:
        self.patterns, self.reach = patterns, np.float32(np.inf)
        left = slopes
        for _ in range(2):  # what is left is the sample, once the beam is taken out
            power = np.mean(left**2, axis=0)
            power = np.maximum(power, np.percentile(power[power > 0], 10) if power.any() else 1)
            weighted = patterns / power
            normal = weighted @ patterns.swapaxes(1, 2) + np.eye(patterns.shape[1])
            self.projectors = -np.linalg.inv(normal).astype(np.float32) @ weighted
            left = slopes + self(slopes)[0] @ patterns[0]
        self.reach = np.sqrt(power)

    def __call__(self, slopes: np.ndarray) -> np.ndarray:
        """Return ``(set, frame, pattern)``. Edges that pass by are clipped, in a second round."""
        weights = slopes @ self.projectors[0].T
        left = (slopes + weights @ self.patterns[0]).clip(-self.reach, self.reach)
        found = left @ self.projectors.swapaxes(1, 2)
        found[0] += weights
        return found


def _above_decoys(weights: np.ndarray) -> np.ndarray:
    """Keep of the first set, in each octave of frequency in time, what the others lack."""
    spectra = fft.dct(weights, axis=1, norm="ortho")
    edges = [0, *(2**i for i in range(2, weights.shape[1].bit_length() - 1)), weights.shape[1]]
    for start, stop in pairwise(edges):
        powers = np.mean(spectra[:, start:stop] ** 2, axis=1)
        gains = 1 - 2 * powers[1:].mean(axis=0) / np.maximum(powers[0], 1e-20)
        spectra[0, start:stop] *= np.where(gains > 0, (1 + gains) / 2, 0)
    return fft.idct(spectra[0], axis=0, norm="ortho")


def _pixels_in_a_bin(image: np.ndarray) -> int:
    return max(2, image.shape[-1] // BINNED_COLUMNS) * min(2, image.shape[-2])


def _binned(images: np.ndarray) -> np.ndarray:
    n, n_z, n_x = images.shape
    rows, columns = min(2, n_z), max(2, n_x // BINNED_COLUMNS)
    n_z, n_x = n_z // rows, n_x // columns
    lines = images[:, : n_z * rows].reshape(n, n_z, rows, -1).sum(axis=2)
    return sum(lines[..., i : n_x * columns : columns] for i in range(columns)) / (rows * columns)


def _slopes(images: np.ndarray, is_lit: np.ndarray) -> np.ndarray:
    """Return the differences along x and z between lit pixels of (n, band, z, x), as (n, all)."""
    along_x = np.diff(images, axis=3)[:, is_lit[..., 1:] & is_lit[..., :-1]]
    along_z = np.diff(images, axis=2)[:, is_lit[:, 1:] & is_lit[:, :-1]]
    return np.concatenate([along_x, along_z], axis=1, dtype=np.float32)
