"""Checking flats, darks and doses against each other and against the projections.

Beamtimes go wrong in ordinary ways: a shutter stays shut or open, the beam is lost, the sample is
left in. What the pixels contradict is left out and named. If nothing sound is left, it is refused.
"""

from dataclasses import replace
from itertools import combinations
from typing import Any, NoReturn

import numpy as np

from ...errors import InputError, flag
from ...io.frames import Frames
from ...io.scan import Scan, Series
from ...methods.flatfield import read_frames
from ...preprocessing.data_kind import sample_indices
from .timing import QUANTITIES, Timing, find_timing, position_of

# Lines are compared as the means of this many parts, which noise and stripes hardly change.
N_BINS, MIN_BIN_WIDTH = 32, 8
# A dark that is this share of the beam above another has seen the beam.
MAX_DARK_EXCESS = 0.03
# Air is at 1 within this, if the flats and doses are right.
AIR_TOLERANCE = 0.04
# Flats are too dark if projections are more than the first times as bright. Up to the second they
# have a weaker beam or a shorter exposure, and past it they have no beam.
MAX_TRANSMISSION, MAX_SCALE = 1.3, 8
# By how much a series of flats may differ from the best: with air in view, and without.
SERIES_TOLERANCE = 1.1, 1.3
# A flat has something in the beam if part of it gets less than this share of another.
SHADOW = 0.8
FULL_SCALES = [2**bits - 1 for bits in (12, 14, 16)]
# One read of this many pixels takes less time than many small ones.
FEW_PIXELS = 2**20


def sample(frames: Frames, which: np.ndarray | None = None) -> np.ndarray:
    """Read three rows of some frames, by default of a few from the first to the last."""
    n_frames, n_z, _ = frames.shape
    numbers, picks = sample_indices(n_z, n_frames)
    which = picks if which is None else which
    chunk = frames.compressed_chunk_shape
    if frames.layout == "projections" and chunk and chunk[1] > n_z // 4:
        # Three reads would decompress a frame three times.
        span, wanted = range(numbers[0], numbers[-1] + 1), np.subtract(numbers, numbers[0])
        return np.concatenate([frames[i : i + 1].read(span)[:, wanted] for i in which])
    if n_frames * n_z * frames.shape[2] < FEW_PIXELS and len(frames.images.files) < 2:
        return frames.read(range(n_z))[which][:, numbers]
    return np.concatenate([read_frames(frames, which, range(z, z + 1)) for z in numbers], axis=1)


class Check:
    """The flats and darks of a scan, beside the sample `values` of its frames `picks`.

    `sampled` is `sample`, with a cache. What is left out is named in `warnings`.
    """

    def __init__(self, scan: Scan, sampled: Any, values: np.ndarray, picks: np.ndarray) -> None:
        if not np.any(values > 0):
            raise InputError(f"the projections of {scan.path} are blank: they hold no counts")
        self.scan, self.sampled, self.picks, self.warnings = scan, sampled, picks, list[str]()
        self.projections = _binned(values)
        self.has_zeros = _binned(values == 0) > 0  # masked pixels are below any dark
        self.noise = _binned(np.abs(np.diff(values.astype(np.float32), append=values[..., -1:])))
        self.noise /= np.sqrt(values[0].size / self.noise.shape[1])
        self.profiles: dict[int, np.ndarray] = {}
        self.flats = [self._without_odd_frames(series, "flats") for series in scan.flats]
        self.darks = [self._without_odd_frames(series, "darks") for series in scan.darks]

    def sound_timing(self, notes: list[str]) -> Timing:
        """Choose the flats, darks and doses."""
        darks = self.sound_darks() if self.darks else []
        if not self.flats:
            return find_timing(self.scan, [], darks, list(QUANTITIES), notes)
        quantities = self.sound_quantities(darks)
        flats, scales = self.sound_flats(find_timing(self.scan, self.flats, darks, quantities, []))
        timing = find_timing(self.scan, flats, darks, quantities, notes)
        if scales is None:
            return timing
        factor = f"{scales.max():.3g}"
        notes.append(f"air is {factor} times as bright as the flats: they are scaled to it")
        return replace(timing, flat_doses=timing.flat_doses / scales.astype(np.float32))

    def _of(self, all_series: list[Series]) -> np.ndarray:
        profiles = [self.profiles[id(series)] for series in all_series]
        return np.array(profiles or [np.zeros(self.projections.shape[1])])

    def _without_odd_frames(self, series: Series, role: str) -> Series:
        """Leave out flats without a beam, or darks with one, if the median would not."""
        frames, profiles = series.frames, _binned(self.sampled(series.frames))
        # Their levels, as shares of the beam, from the best of them.
        beam = max(self.projections.max(), profiles.max(), 1e-30)
        sign, limit = (-1, 1 - SHADOW) if role == "flats" else (1, MAX_DARK_EXCESS)

        def is_odd(profiles: np.ndarray) -> np.ndarray:
            levels = sign * profiles.mean(axis=1) / beam
            return levels - np.percentile(levels, 10, method="lower") > limit

        if is_odd(profiles).mean() > 1 / 3:
            profiles = _binned(sample(frames, np.arange(len(frames))))
            is_left_out = is_odd(profiles)
            kept = np.flatnonzero(~is_left_out)
            if frames.layout == "projections" or np.ptp(kept) < len(kept):
                series, profiles = replace(series, frames=frames[kept]), profiles[kept]
                cause = "less beam than" if role == "flats" else "a beam, unlike"
                self._leave_out(series, role, f"they have {cause} the others", is_left_out.sum())
        self.profiles[id(series)] = np.median(profiles, axis=0)
        return series

    def _leave_out(self, series: Series, role: str, cause: str, count: int | None = None) -> None:
        place = np.searchsorted(self.scan.positions, position_of(series, self.scan))
        ends = {0: "before the scan", self.scan.shape[0]: "after the scan"}
        when = ends.get(int(place), f"before projection {place}")
        self.warnings.append(f"{count or len(series.frames)} {role} {when} are left out: {cause}")

    def _refuse(self, problem: str) -> NoReturn:
        advice = f"give others, or none, with {flag('flats')} and {flag('darks')}"
        raise InputError(f"{problem.format(self.scan.path)}: {advice}")

    def sound_darks(self) -> list[Series]:
        brightest = np.max([*self._of(self.flats), *self.projections], axis=0)
        levels, darks = self._of(self.darks).mean(axis=1), []
        for series, level in zip(self.darks, levels, strict=True):
            least = levels[[other.exposure == series.exposure for other in self.darks]].min()
            if level - least > MAX_DARK_EXCESS * abs(brightest.mean() - least):
                self._leave_out(series, "darks", "they were taken with the beam on")
            else:
                darks.append(series)
        dark = self._of(darks).min(axis=0)
        if self.flats and np.max(self._of(self.flats) - dark) <= 0:
            self._refuse("the flats of {} are no brighter than its darks")
        shortfall = dark - self.projections - 3 * self.noise
        is_below = shortfall > MAX_DARK_EXCESS * np.max(brightest - dark).clip(0)
        if np.mean(is_below & ~self.has_zeros) > 0.1:
            self._refuse("the darks of {} are brighter than its projections")
        return darks

    def _ratios(self, timing: Timing) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each series' beam, and the projections over it with their noise, where lit."""
        darks, doses = self._of(timing.darks), timing.doses[self.picks, None]
        signal = self.projections - darks[np.rint(timing.dark_index[self.picks]).astype(int)]
        beams = self._of(timing.flats) - darks[np.rint(timing.flat_dark_index).astype(int)]
        signal, beams = signal / doses, beams / timing.flat_doses[:, None]
        brightest = np.max([*beams, *signal], axis=0)
        is_lit = brightest >= brightest.max() - 0.8 * abs(brightest.max())
        beams = np.maximum(beams[:, is_lit], 1e-6 * abs(brightest.max()) + 1e-30)
        return beams, *(part[:, is_lit] / beams[:, None] for part in (signal, self.noise / doses))

    def sound_quantities(self, darks: list[Series]) -> list[str]:
        """Drop a stated current or exposure time if air is at 1 without it, and is not with it."""

        def error(quantities: list[str]) -> float:
            timing = find_timing(self.scan, self.flats, darks, quantities, [])
            return float(np.abs(_air(*self._ratios(timing)[1:]) - 1).min(axis=0).max())

        stated = find_timing(self.scan, self.flats, darks, list(QUANTITIES), []).normalised_by
        if stated and error(list(QUANTITIES)) > 3 * AIR_TOLERANCE:
            for dropped in [*combinations(stated, 1), *combinations(stated, 2)]:
                kept = [name for name in QUANTITIES if name not in dropped]
                if error(kept) < AIR_TOLERANCE:
                    names = " and ".join(QUANTITIES[name] for name in dropped)
                    self.warnings.append(f"the stated {names} is not applied: air is 1 without it")
                    return kept
        return list(QUANTITIES)

    def sound_flats(self, timing: Timing) -> tuple[list[Series], np.ndarray | None]:
        """Return the flats to use. If all are too dark, also return the factors that mend them."""
        beams, ratios, noise = self._ratios(timing)
        times = self.scan.positions[self.picks]
        nearest = [np.abs(times - position_of(s, self.scan)).argmin() for s in timing.flats]
        airs = _air(ratios, noise)[np.arange(len(beams)), nearest].clip(1e-6)
        scales, holds_sample = None, np.array([_holds_sample(r) for r in ratios - noise])
        if all(self._is_saturated(series.frames) for series in timing.flats):
            self._refuse("the flats of {} are saturated")
        if holds_sample.all():
            self._refuse("the flats of {} have the sample, or something else, in the beam")
        if airs.min() > MAX_TRANSMISSION:
            scales = np.array([_steady_air(r, i) for r, i in zip(ratios, nearest, strict=True)])
            if not np.any(is_sound := scales < MAX_SCALE):
                if airs.min() < MAX_SCALE:
                    self._refuse("the flats of {} are darker than its projections")
                self._refuse("the flats of {} have no beam, and are hardly brighter than its darks")
            scales = scales[is_sound]
        else:
            has_air = np.abs(airs - 1) < AIR_TOLERANCE
            levels = beams.mean(axis=1)
            best = np.argmax(np.where((has_air | ~has_air.any()) & ~holds_sample, levels, 0))
            limit = np.log(SERIES_TOLERANCE[not has_air.any()])
            differs = [np.abs(np.log(each / each[best])) > limit for each in (airs, levels)]
            low, high = np.percentile(beams / beams[best], [3, 90], axis=1)
            has_shadow = (low < SHADOW * high) & (high < SERIES_TOLERANCE[0])
            is_spoiled = has_shadow | holds_sample | (airs > MAX_TRANSMISSION)
            is_sound = ~(np.all(differs, axis=0) | is_spoiled)
        for i in np.flatnonzero(~is_sound):
            cause = "they disagree with the other flats and with the projections"
            self._leave_out(timing.flats[i], "flats", cause)
        return [timing.flats[i] for i in np.flatnonzero(is_sound)], scales

    def _is_saturated(self, frames: Frames) -> bool:
        """Return whether a quarter of the values are the largest that a camera's bits hold."""
        top = (values := self.sampled(frames)).max()
        return bool(frames.images.files and top in FULL_SCALES and np.mean(values == top) > 0.25)


def _binned(values: np.ndarray) -> np.ndarray:
    """Reduce ``(n, n_rows, n_x)`` to the means of parts of the rows, as ``(n, n_parts)``."""
    n_x = values.shape[2]
    n_bins = min(N_BINS, max(1, n_x // MIN_BIN_WIDTH))
    starts = np.arange(n_bins) * n_x // n_bins
    is_finite = np.isfinite(values)
    sums = np.add.reduceat(np.where(is_finite, values, 0), starts, axis=2, dtype=np.float64)
    counts = np.add.reduceat(is_finite, starts, axis=2, dtype=np.float64)
    return (sums / counts.clip(1)).reshape(len(values), -1)


def _air(ratios: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Return the transmission of the brightest parts, which noise alone would lift."""
    return np.percentile(ratios - noise, 95, axis=-1)


def _holds_sample(ratios: np.ndarray) -> bool:
    """Return whether the projections over a flat, ``(frame, part)``, show a shadow in that flat.

    Then air stays at 1 in some parts, while between them the shadow's place grows far brighter.
    """
    is_air = np.all(np.abs(ratios - 1) < AIR_TOLERANCE, axis=0)
    is_bright = ratios > 1 / SHADOW
    # A band of the beam that moves brightens whole rows, and a shadow only a part of one.
    return bool(is_bright.mean(axis=1).max() > 0.05 and np.sum(is_air[1:] != is_air[:-1]) > 3)


def _steady_air(ratios: np.ndarray, frame: int) -> float:
    """Return the level in one frame of the parts that are the brightest in all, or else NaN."""
    top = np.percentile(ratios, 95, axis=1, keepdims=True)
    is_air = np.all(np.abs(ratios - top) < 2 * AIR_TOLERANCE * top, axis=0)
    return float(np.median(ratios[frame, is_air])) if is_air.mean() > 0.05 else np.nan
