"""Which flats and darks belong to each projection, and how much beam each frame received."""

from dataclasses import dataclass

import numpy as np

from ...io.scan import EXPOSURE_TOLERANCE, Scan, Series

QUANTITIES = {"current": "ring current", "exposure": "exposure time"}
# Smaller changes of the current or of the exposure time are rounding.
MIN_CHANGE = 1e-6
# Up to this share of their values can be missing, as when a reading times out.
MAX_MISSING_SHARE = 0.25


@dataclass(frozen=True, eq=False)
class Timing:
    """The flats, darks and dose of each projection, in the scan's own order.

    A dose is the ring current times the exposure time, relative to the median projection's.
    """

    flats: list[Series]  # those that are used, in the order that the indices count them
    darks: list[Series]
    flat_index: np.ndarray  # for each projection, a fractional index into those series
    dark_index: np.ndarray
    doses: np.ndarray
    flat_dark_index: np.ndarray  # the same for each series of flats
    flat_doses: np.ndarray
    normalised_by: tuple[str, ...] = ()  # those of `QUANTITIES` that the doses follow

    @classmethod
    def without_references(cls, n_angles: int) -> "Timing":
        zeros = np.zeros(n_angles, np.float32)
        return cls([], [], zeros, zeros, zeros + 1, zeros[:0], zeros[:0])


def position_of(series: Series, scan: Scan) -> float:
    """Return when a series was taken. One that does not say is taken to be before the scan."""
    return scan.position_at(0, len(series.frames)) if series.position is None else series.position


def find_timing(
    scan: Scan, flats: list[Series], darks: list[Series], quantities: list[str], notes: list[str]
) -> Timing:
    """Interpolate flats and darks in time, and work out the doses from some of `QUANTITIES`."""
    flats = sorted(flats, key=lambda series: position_of(series, scan))
    flat_positions = np.array([position_of(series, scan) for series in flats])
    n_angles = scan.shape[0]

    # In these arrays, the projections are followed by the series of flats.
    doses, normalised_by, found = np.ones(n_angles + len(flats)), [], {}
    for name, own in {"current": scan.currents, "exposure": scan.exposures}.items():
        if name not in quantities or own is None or not np.any(own > 0):
            continue
        is_valid, label = np.isfinite(own) & (own > 0), QUANTITIES[name]
        if n_bad := np.count_nonzero(~is_valid):
            fate = "not applied" if n_bad > MAX_MISSING_SHARE * n_angles else "interpolated"
            notes.append(f"the {label} is {fate}: {n_bad} projections have no value above 0")
            if fate != "interpolated":
                continue
            own = np.interp(np.arange(n_angles), np.flatnonzero(is_valid), own[is_valid])
        nearest = np.interp(flat_positions, scan.positions, own)
        of_flats = [getattr(s, name) or value for s, value in zip(flats, nearest, strict=True)]
        found[name] = np.concatenate([own, of_flats])
        if np.ptp(relative := found[name] / np.median(own)) > MIN_CHANGE:
            doses *= relative
            normalised_by.append(name)
            notes.append(
                f"the {label} is divided out: it is from {relative.min():.4g} to"
                f" {relative.max():.4g} times its median"
            )

    times = np.concatenate([scan.positions, flat_positions])
    dark_positions = np.array([position_of(series, scan) for series in darks])
    dark_order, dark_index = _match_darks(darks, dark_positions, times, found.get("exposure"))
    flat_index = _place_among(flat_positions, scan.positions).astype(np.float32)
    both, darks = np.array([dark_index, doses], np.float32), [darks[i] for i in dark_order]
    of_frames, of_series = ((part[0], part[1]) for part in np.split(both, [n_angles], axis=1))
    return Timing(flats, darks, flat_index, *of_frames, *of_series, tuple(normalised_by))


def _match_darks(
    darks: list[Series], positions: np.ndarray, times: np.ndarray, exposures: np.ndarray | None
) -> tuple[list[int], np.ndarray]:
    """Order the darks, and index them for frames taken at `times` with these `exposures`.

    A frame uses only the darks whose exposure time is nearest to its own.
    """
    by_time = np.argsort(positions, kind="stable").tolist()
    own = [series.exposure or np.nan for series in darks]
    if exposures is None or not darks or np.isnan(own).any():
        return by_time, _place_among(positions[by_time], times)
    groups: dict[float, list[int]] = {}
    for i in by_time:
        same = (known for known in groups if np.isclose(known, own[i], EXPOSURE_TOLERANCE, 0))
        groups.setdefault(next(same, own[i]), []).append(i)
    choice = np.abs(np.log(exposures[:, None] / list(groups))).argmin(axis=1)
    order: list[int] = []
    index = np.zeros(len(times))
    for number, group in enumerate(groups.values()):
        is_own = choice == number
        index[is_own] = len(order) + _place_among(positions[group], times[is_own])
        order += group
    return order, index


def _place_among(known: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return fractional indices into `known`. Outside its range, the nearest end is used."""
    if not len(known):
        return np.zeros(len(positions))
    return np.interp(positions, known, np.arange(len(known)))


def dark_at(darks: np.ndarray, index: float) -> np.ndarray:
    """Interpolate the darks at a fractional index."""
    before, after = darks[int(index)], darks[min(int(index) + 1, len(darks) - 1)]
    return before + index % 1 * (after - before)
