"""A first look at every frame of a scan, in a few rows: for blank frames and a moving beam.

The flats show in which ways the beam changes: eigen flats (Van Nieuwenhove et al., 2015). Each
projection's share of those is fitted to the slopes of its attenuation, where the sample is quiet.
The sample also leaks into that fit. So it is repeated with the eigen flats in the wrong place, and
only what stands out from that is applied.
"""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from ...io.frames import Frames, runs
from ...methods.flatfield import FlatField
from ...preprocessing.attenuation import blank_frames
from ...preprocessing.data_kind import sample_indices
from .normalization import Motion, Normalization
from .timing import Timing, dark_at

MAX_NAMED_RUNS = 6
MIN_FLATS, MAX_EIGEN_FLATS = 5, 8
# The beam is watched in a few bands of rows, binned to about this many columns.
N_BANDS, BAND_ROWS, BINNED_COLUMNS = 4, 12, 384
# An eigen flat has this many times the power of the flats' noise, and changes the beam this much.
MIN_POWER_OVER_NOISE, MIN_RMS = 2.0, 5e-4
FRAMES_AT_ONCE = 32
DECOY_SHIFTS = 0.23, 0.5, 0.71  # shares of the width


def survey(frames: Frames, chosen: Normalization) -> tuple[Normalization, list[str], list[str]]:
    """Complete a normalization. Also return notes and warnings."""
    notes, warnings = [], []
    n_frames, n_z, _ = frames.shape

    def signal(z: int) -> np.ndarray:
        return frames.read(range(z, z + 1))[:, 0] - np.float32(chosen.dark_level)

    rows = sorted({*sample_indices(n_z, n_frames)[0], n_z - 1})  # a cut file lacks its last rows
    is_blank = blank_frames(map(signal, rows), chosen.take_log)
    is_used = ~is_blank[chosen.order]
    angles = None if chosen.angles is None else chosen.angles[is_used]
    normalization = replace(chosen, order=chosen.order[is_used], angles=angles, is_surveyed=True)
    if len(blank := np.flatnonzero(is_blank)):
        ends = [dict.fromkeys(map(str, blank[run][[0, -1]])) for run in runs(blank)]
        names = [" to ".join(pair) for pair in ends[:MAX_NAMED_RUNS]]
        names += ["..."] * (len(ends) > MAX_NAMED_RUNS)
        warnings.append(
            f"{len(blank)} of the {n_frames} projections are blank, torn or stuck"
            f" ({', '.join(names)}, counted from 0). They are not corrected: leave them out of the"
            " reconstruction"
        )
    if motion := _find_motion(frames, normalization):
        count = len(motion.mixing)
        notes.append(f"the beam moves: {count} eigen flats follow it from frame to frame")
    return replace(normalization, motion=motion), notes, warnings


def _find_motion(frames: Frames, normalization: Normalization) -> Motion | None:
    """Fit the beam's motion in each frame. Return None if the flats show none."""
    n_frames, n_z, n_x = frames.shape
    if sum(len(series.frames) for series in normalization.timing.flats) < MIN_FLATS or n_x < 32:
        return None
    bands = [range(n_z)]
    if n_z > N_BANDS * BAND_ROWS:
        starts = ((2 * i + 1) * n_z // (2 * N_BANDS) - BAND_ROWS // 2 for i in range(N_BANDS))
        bands = [range(start, start + BAND_ROWS) for start in starts]

    def fields_with(motion: Motion | None) -> list[FlatField]:
        still = motion and motion._replace(weights=np.zeros((n_frames, len(motion.mixing))))
        return [replace(normalization, motion=still).flat_field(r, n_x) for r in bands]

    fields = fields_with(None)
    beam = np.nan_to_num([field.beams[0] for field in fields])
    is_lit = beam > np.percentile(beam, 99) / 5
    is_lit_bin = _binned(is_lit.astype(np.float32)) == 1
    changes = [_changes(normalization.timing, *band) for band in zip(bands, fields, strict=True)]
    bin_size = beam.size / is_lit_bin.size
    motion = _ways_to_move(np.stack(changes, axis=1), is_lit_bin, bin_size, normalization.timing)
    if motion is None:
        return None
    noisy = [field.eigen_flats for field in fields_with(motion)]
    gains = _noise_filter(np.stack(noisy, axis=1) * is_lit)
    motion = motion._replace(mixing=motion.mixing[:-1], gains=gains)
    fields = fields_with(motion)

    def slopes_of(which: np.ndarray) -> np.ndarray:
        parts = [f.attenuation(frames, which, rows) for rows, f in zip(bands, fields, strict=True)]
        return _slopes(np.stack([*map(_binned, parts)], axis=1), is_lit_bin)

    patterns = np.stack([_binned(field.eigen_flats) for field in fields], axis=1)
    shifts = (int(share * patterns.shape[3]) for share in DECOY_SHIFTS)
    decoys = [np.roll((patterns * is_lit_bin)[:, ::-1, ::-1], shift, axis=3) for shift in shifts]
    used = np.sort(normalization.order)
    fit = _Fit(
        np.stack([_slopes(each, is_lit_bin) for each in [patterns, *decoys]]),
        slopes_of(used[:: max(1, len(used) // FRAMES_AT_ONCE)]),
    )
    batches = np.array_split(used, max(1, len(used) // FRAMES_AT_ONCE))
    weights = np.zeros((n_frames, len(patterns)), np.float32)
    weights[used] = _above_decoys(np.concatenate([fit(slopes_of(b)) for b in batches], axis=1))
    kept = weights.any(axis=0)
    return motion._replace(mixing=motion.mixing[kept], gains=gains[kept], weights=weights[:, kept])


def _changes(timing: Timing, rows: range, field: FlatField) -> np.ndarray:
    """Return the logarithm of each flat over the median of its series, binned."""
    changes = []
    for i, series in enumerate(timing.flats):
        flats = series.frames.read(rows) - dark_at(field.darks, timing.flat_dark_index[i])
        with np.errstate(all="ignore"):
            logs = np.log(flats / (field.beams[i] * timing.flat_doses[i]))
        changes.append(_binned(np.nan_to_num(logs, posinf=0, neginf=0)))
    return np.concatenate(changes)


def _ways_to_move(
    changes: np.ndarray, is_lit: np.ndarray, bin_size: float, timing: Timing
) -> Motion | None:
    """Find the principal components of the flats. The last of `mixing` holds only their noise."""
    if (changes := changes[:, is_lit].astype(np.float64)).shape[1] < 4 * len(changes):
        return None
    levels = np.median(changes, axis=1)
    changes -= levels[:, None]
    # A flat that the shutter or the sample has spoiled is not a state of the beam.
    sizes = np.std(changes, axis=1)
    is_sound = (sizes < 5 * np.median(sizes)) & (np.abs(levels) < 1)
    limit = 6 * float(np.percentile(sizes, 75)) * np.sqrt(bin_size)
    levels[~is_sound], changes[~is_sound] = np.nan, 0
    changes = changes.clip(-limit, limit)
    for series in np.split(changes, np.cumsum([len(s.frames) for s in timing.flats])[:-1]):
        series -= series.mean(axis=0)
    powers, vectors = np.linalg.eigh(changes @ changes.T / changes.size)
    # The mean of a series, a spoiled flat and a copy of a flat each leave a power of zero.
    if (n_free := np.count_nonzero(powers > 1e-9 * powers[-1])) + 1 < MIN_FLATS:
        return None
    powers, vectors = powers[::-1][:n_free], vectors[:, ::-1]
    noise = np.percentile(powers, 25) * (1 + np.sqrt(len(changes) / changes.shape[1])) ** 4
    count = int(np.sum(powers > max(MIN_POWER_OVER_NOISE * noise, MIN_RMS**2)))
    if not (count := min(count, MAX_EIGEN_FLATS)):
        return None
    # Scaled so that their weights have a variance of 1 among the flats.
    mixing = vectors[:, [*range(count), n_free - 1]].T / np.sqrt(len(changes))
    return Motion(levels.astype(np.float32), limit, mixing.astype(np.float32), None, np.zeros(0))


def _noise_filter(eigen_flats: np.ndarray) -> np.ndarray:
    """Return the Wiener filter along x for each of (n, band, z, x) but the last, which is noise."""
    from scipy import fft

    powers = np.mean(fft.dct(eigen_flats) ** 2, axis=(1, 2))
    edges = np.unique(np.rint(np.geomspace(1, powers.shape[1] + 1, 24)).astype(int) - 1)
    powers = np.add.reduceat(powers, edges[:-1], axis=1)
    gains = np.maximum(1 - 1.5 * powers[-1] / np.maximum(powers[:-1], 1e-30), 0)
    middles, all_columns = (edges[1:] + edges[:-1] - 1) / 2, np.arange(edges[-1])
    return np.array([np.interp(all_columns, middles, each) for each in gains], np.float32)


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
        self.reach = 2 * np.sqrt(power)

    def __call__(self, slopes: np.ndarray) -> np.ndarray:
        """Return ``(set, frame, pattern)``. Edges that pass by are clipped, in a second round."""
        weights = slopes @ self.projectors[0].T
        left = (slopes + weights @ self.patterns[0]).clip(-self.reach, self.reach)
        found = left @ self.projectors.swapaxes(1, 2)
        found[0] += weights
        return found


def _above_decoys(weights: np.ndarray) -> np.ndarray:
    """Keep of the first set, in each octave of frequency in time, what the others lack."""
    from scipy import fft

    spectra = fft.dct(weights, axis=1, norm="ortho")
    edges = [0, *(2**i for i in range(2, weights.shape[1].bit_length() - 1)), weights.shape[1]]
    for start, stop in pairwise(edges):
        powers = np.mean(spectra[:, start:stop] ** 2, axis=1)
        leak = powers[1:].mean(axis=0) / np.maximum(powers[0], 1e-20)
        spectra[0, start:stop] *= np.where(leak < 0.5, 1 - leak, 0)
    return fft.idct(spectra[0], axis=0, norm="ortho")


def _binned(images: np.ndarray) -> np.ndarray:
    n, n_z, n_x = images.shape
    rows, columns = min(2, n_z), max(2, n_x // BINNED_COLUMNS)
    n_z, n_x = n_z // rows, n_x // columns
    lines = images[:, : n_z * rows].reshape(n, n_z, rows, -1).sum(axis=2)
    sums = sum(lines[..., i : n_x * columns : columns] for i in range(columns))
    return np.divide(sums, rows * columns)


def _slopes(images: np.ndarray, is_lit: np.ndarray) -> np.ndarray:
    """Return the differences along x and z between lit pixels of (n, band, z, x), as (n, all)."""
    along_x = np.diff(images, axis=3)[:, is_lit[..., 1:] & is_lit[..., :-1]]
    along_z = np.diff(images, axis=2)[:, is_lit[:, 1:] & is_lit[:, :-1]]
    return np.concatenate([along_x, along_z], axis=1, dtype=np.float32)
