"""Choosing the kind of data, the flat-field and the frame order, from a sample of a scan."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from ... import validation
from ...errors import flag
from ...io.scan import Scan, Series
from ...methods.flatfield import FlatField
from ...preprocessing import attenuation
from ...preprocessing import data_kind as kinds
from ...preprocessing.angles import filtering_order
from ...preprocessing.attenuation import bright_level
from ...preprocessing.data_kind import Guess
from ...threads import parallel_map
from .references import Check, sample
from .timing import Timing, dark_at

# Data whose brightest parts get less of the beam than this is not on the scale of its flats.
MIN_TRANSMISSION = 0.03


class Motion(NamedTuple):
    """How the beam moves: see `survey.py`.

    A flat's change is its logarithm, less that of its series' median and its own level.
    """

    levels: np.ndarray  # NaN for a spoiled flat
    limit: float  # changes are clipped at this, so that a zinger marks no projection
    mixing: np.ndarray  # (n, n_flats): each eigen flat as a sum of those changes
    gains: np.ndarray | None  # (n, n_x): the filter of the flats' noise, by cosine along x
    weights: np.ndarray  # (n_frames, n): the share of each eigen flat in each projection

    def add(self, own: slice, flats: np.ndarray, beam: np.ndarray, eigen_flats: np.ndarray) -> None:
        """Add the share of one series, the flats `own` less their dark, to a row's eigen flats."""
        changes = np.nan_to_num(np.log(flats / beam) - self.levels[own, None])
        changes = changes.clip(-self.limit, self.limit)
        # The median of a moving beam is no state of that beam, but the mean is.
        beam *= np.exp(mean := changes.mean(axis=0))
        eigen_flats += self.mixing[:, own] @ (changes - mean)


@dataclass(frozen=True, eq=False)
class Normalization:
    """The steps before the method. They are chosen once for a scan, so that all slabs agree."""

    data_kind: str
    is_doubtful: bool  # whether that kind is only a doubtful guess
    timing: Timing
    beam_level: float  # the value of air, which takes the place of the flats if none are used
    dark_level: float
    faint: float  # the transmission up to which a zero is a measurement
    order: np.ndarray  # the frames in the order in which they are filtered, without blank ones
    angles: np.ndarray | None  # in that order, in degrees
    is_surveyed: bool = False  # whether `survey` has looked for blank frames and a moving beam
    motion: Motion | None = None

    @property
    def take_log(self) -> bool:
        return attenuation.needs_log(self.data_kind)

    @property
    def use_flats(self) -> bool:
        return bool(self.timing.flats)

    @property
    def normalised_by(self) -> tuple[str, ...]:
        return self.timing.normalised_by

    def flat_field(self, rows: range, n_x: int) -> FlatField:
        """Reduce each series of flats and darks to its median, and make any eigen flats."""
        timing, motion, shape, first = self.timing, self.motion, (len(rows), n_x), 0
        medians = [_median_frame(series.frames.read(rows)) for series in timing.darks]
        darks = np.array(medians or [np.zeros(shape)], np.float32)
        beams = np.full((max(1, len(timing.flats)), *shape), self.beam_level, np.float32)
        eigen_flats = np.zeros((len(motion.mixing) if motion else 0, *shape), np.float32)
        for i, series in enumerate(timing.flats):
            flats, own = series.frames.read(rows), slice(first, first := first + len(series.frames))
            with np.errstate(all="ignore"):
                dark = dark_at(darks, timing.flat_dark_index[i])
                beams[i] = _median_frame(flats) - dark
                if motion:
                    for z in range(len(rows)):  # by row, for the same sums in any slab
                        motion.add(own, flats[:, z] - dark[z], beams[i, z], eigen_flats[:, z])
                beams[i] /= timing.flat_doses[i]
        if motion and motion.gains is not None:
            from scipy import fft  # it is slow to import

            for z in range(len(rows)):
                eigen_flats[:, z] = fft.idct(fft.dct(eigen_flats[:, z]) * motion.gains)
        is_live = np.all((beams > 0) & np.isfinite(beams), axis=0) & np.isfinite(darks).all(axis=0)
        beams[:, ~is_live] = np.nan
        eigen_flats = eigen_flats.astype(np.float16).astype(np.float32)  # as a model stores them
        columns = [timing.flat_index, timing.dark_index, timing.doses]
        per_frame = np.column_stack(columns + ([motion.weights] if motion else [])).astype("f", "C")
        is_blank = np.isin(np.arange(len(per_frame)), self.order, invert=True)
        return FlatField(beams, darks, eigen_flats, per_frame, is_blank, self.take_log, self.faint)


def choose_normalization(
    scan: Scan, data_kind: str | None = None
) -> tuple[Normalization, list[str], list[str]]:
    """Decide the normalization. Also return notes on what it applies, and warnings.

    `data_kind` is what the user says that the scan holds.
    """
    sampled = cache(sample)
    picks, values = kinds.sample_indices(1, scan.shape[0])[1], sample(scan.projections)

    def level(all_series: list[Series], otherwise: float) -> np.ndarray:
        frames = sampled(all_series[0].frames) if all_series else np.array([otherwise], "f")
        return np.median(np.nan_to_num(frames, posinf=0, neginf=0), axis=0)

    is_lit = ~attenuation.blank_frames(values.swapaxes(0, 1), is_intensity=bool(scan.flats))
    picks, values = picks[is_lit], values[is_lit]
    if data_kind is not None:
        guess = Guess(validation.one_of("data_kind", data_kind, kinds.DATA_KINDS), True)
        reason = "as given"
    elif scan.data_kind is not None:
        guess, reason = Guess(scan.data_kind, True), "as the file says"
    else:
        guess = _guess(scan, values, level(scan.flats, 1), level(scan.darks, 0))
        reason = "since it has flats" if guess.kind == "counts" and scan.flats else "by its values"
    kind, notes, warnings = guess.kind, [f"the data is taken as {guess.kind}, {reason}"], []
    if not guess.is_sure:
        warnings.append(
            f"the values could be transmission or attenuation. They are filtered as {kind}, and"
            f" keep their units: say which with {flag('data_kind')}"
        )

    timing, beam_level, transmission = Timing.without_references(scan.shape[0]), 1.0, values
    if kind == "counts":
        timing = (check := Check(scan, sampled, values, picks)).sound_timing(notes)
        warnings += check.warnings
        dark, darks = level(timing.darks, 0), _counted(timing.darks, "dark")
        signal = (values - dark) / timing.doses[picks, None, None]
        if timing.flats:
            notes.append(f"flat-field with {_counted(timing.flats, 'flat')} and {darks}")
            beam = (level(timing.flats, 1) - dark) / timing.flat_doses[0]
            transmission = signal / np.where(beam > bright_level(beam) / 5, beam, np.nan)
        else:
            beam_level = attenuation.air_level(kind, signal)
            notes.append(f"no flats and {darks}: air is taken to be {beam_level:.6g}")
            transmission = signal / beam_level
    elif scan.flats or scan.darks:
        notes.append("the flats and darks are not applied to data that is already normalised")
    dark_level = float(np.median(level(timing.darks, 0)))
    levels = beam_level, dark_level, attenuation.faint_level(transmission)
    normalization = Normalization(kind, not guess.is_sure, timing, *levels, *_order(scan, notes))
    return normalization, notes, warnings


def _guess(scan: Scan, values: np.ndarray, flat: np.ndarray, dark: np.ndarray) -> Guess:
    values = values.astype(scan.dtype) if scan.dtype.kind in "iu" else values
    guess = kinds.guess_data_kind(values, scan.expects_intensity or bool(scan.flats))
    if scan.expects_intensity and guess.kind == "transmission":
        guess = Guess("transmission", True)
    if not scan.flats:
        return guess
    if np.all(flat == 1) and np.all(dark == 0):
        # A flat of ones means transmission. If the values disagree, the kind is doubtful.
        if guess.kind != "attenuation":
            return Guess(guess.kind, True)
        is_masked = not guess.is_sure and float(np.mean(values < 0)) < kinds.MAX_SHARE_WITHOUT_LOG
        return Guess("transmission" if is_masked else "attenuation", is_masked)
    # Some programs normalise the projections in place, and leave the raw flats in the file.
    is_whole = np.array_equal(values, np.rint(values), equal_nan=True)
    is_far_below = bright_level(values - dark) < MIN_TRANSMISSION * bright_level(flat - dark)
    return guess if is_far_below and not is_whole else Guess("counts", True)


def _counted(all_series: list[Series], name: str) -> str:
    count = sum(len(series.frames) for series in all_series)
    if count < 2:
        return f"1 {name}" if count else f"no {name}s"
    if len(all_series) == 1:
        return f"the median of {count} {name}s"
    return f"{count} {name}s interpolated between the medians of {len(all_series)} series"


def _order(scan: Scan, notes: list[str]) -> tuple[np.ndarray, np.ndarray | None]:
    as_stored = np.arange(scan.shape[0])
    found = None if scan.angles is None else filtering_order(scan.angles)
    if found is None:
        if scan.angles is not None:
            notes.append("the angles are all equal or not all numbers, so they count as unknown")
        return as_stored, None
    if not np.array_equal(found[0], as_stored):
        notes.append("the frames are filtered in angle order, and written in the input's order")
    return found


def _median_frame(values: np.ndarray) -> np.ndarray:
    """Take each pixel's median. Sorting contiguous lists is several times as fast as NumPy's."""

    def of_row(z: int) -> np.ndarray:
        by_pixel = values[:, z].T.astype(np.float32, order="C")
        by_pixel.sort()
        with np.errstate(invalid="ignore"):
            return by_pixel[:, (len(values) - 1) // 2] / 2 + by_pixel[:, len(values) // 2] / 2

    return np.array(parallel_map(of_row, range(values.shape[1])))
