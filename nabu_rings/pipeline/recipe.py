"""Deciding, from a small sample of a scan, what its values are and what is to be done to them."""

import numpy as np

from ..errors import InputError
from ..io.angles import filtering_order
from ..io.frames import Frames
from ..io.scan import Scan, Series
from ..methods import options as checks
from ..methods.data_kind import DATA_KINDS, guess_data_kind
from .preparation import Recipe

SAMPLE_FRAMES = 7
# Data whose brightest parts get less of the beam than this is not on the scale of its flats.
LEAST_TRANSMISSION = 0.03


def choose_recipe(
    scan: Scan, data_kind: str | None = None, to_transmission: bool = False
) -> tuple[Recipe, list[str]]:
    """The recipe, and sentences that say what it assumes and applies.

    Parameters
    ----------
    data_kind
        What the user says that the scan holds.
    to_transmission
        Whether the output must be transmission, rather than in the input's units.
    """
    values = _sample(scan.projections)
    dark = _level(scan.darks, otherwise=0)
    flat = _level(scan.flats, otherwise=1)
    if data_kind is not None:
        kind, reason = checks.one_of("data_kind", data_kind, DATA_KINDS), "as given"
    elif scan.data_kind is not None:
        kind, reason = scan.data_kind, "as the file says"
    else:
        kind = _guess(scan, values, flat, dark)
        has_flats = kind == "counts" and scan.flats
        reason = "since it has flats" if has_flats else "by its values (--data-kind overrides this)"
    notes = [f"the data is taken as {kind}, {reason}"]

    use_flats = kind == "counts" and bool(scan.flats)
    use_darks = kind == "counts" and bool(scan.darks)
    if use_flats and not np.any(flat > dark):
        raise InputError(
            f"the flats of {scan.path} are no brighter than its darks: give others with --flats and"
            " --darks, or --flats none"
        )
    beam_level = 1.0
    if use_flats:
        notes.append(
            f"flat-field with {_counted(scan.flats, 'flat')} and {_counted(scan.darks, 'dark')}"
        )
    elif kind == "counts":
        # Methods that divide need attenuation to be near 0 in air.
        beam_level = max(_bright(values - dark), 0) or 1.0
        notes.append(f"no flats and {_counted(scan.darks, 'dark')}: air is put at {beam_level:.6g}")
    elif scan.flats or scan.darks:
        notes.append("the flats and darks are not applied to data that is already normalised")

    output_level = 1.0 if to_transmission else None if kind == "attenuation" else beam_level
    order, angles = _order(scan, notes)
    recipe = Recipe(kind, use_flats, use_darks, beam_level, output_level, order, angles)
    filtered = "after -log" if recipe.take_log else "as it is"
    notes.append(f"it is filtered {filtered}, and written as {recipe.output_kind}")
    return recipe, notes


def _guess(scan: Scan, values: np.ndarray, flat: np.ndarray, dark: np.ndarray) -> str:
    expects_intensity = scan.format in ("nxtomo", "dxchange") or bool(scan.flats)
    values = values.astype(scan.dtype) if scan.dtype.kind in "iu" else values
    kind = guess_data_kind(values, "transmission" if expects_intensity else "attenuation")
    if not scan.flats or (np.all(flat == 1) and np.all(dark == 0)):
        return kind
    is_whole = np.array_equal(values, np.rint(values), equal_nan=True)
    is_far_below = _bright(values - dark) < LEAST_TRANSMISSION * _bright(flat - dark)
    return kind if is_far_below and not is_whole else "counts"


def _sample(frames: Frames) -> np.ndarray:
    """A few frames of three rows. It is the same whichever rows are being corrected."""
    n_frames, n_z, _ = frames.shape
    picks = np.unique(np.linspace(0, n_frames - 1, SAMPLE_FRAMES).round().astype(int))
    rows = [range(z, z + 1) for z in sorted({n_z // 4, n_z // 2, 3 * n_z // 4})]
    if frames.layout == "sinograms":
        return np.concatenate([frames.read(row)[picks] for row in rows], axis=1)
    if frames.packed and frames.packed[1] > n_z // 4:  # three reads would unpack a frame thrice
        span, wanted = range(rows[0].start, rows[-1].stop), [r.start - rows[0].start for r in rows]
        return np.concatenate([frames[i : i + 1].read(span)[:, wanted] for i in picks])
    return np.concatenate([frames[picks].read(row) for row in rows], axis=1)


def _level(all_series: list[Series], otherwise: float) -> np.ndarray:
    if not all_series:
        return np.array(otherwise, np.float32)
    return np.median(np.nan_to_num(_sample(all_series[0].frames), posinf=0, neginf=0), axis=0)


def _bright(values: np.ndarray) -> float:
    finite = values[np.isfinite(values)]
    return float(np.float32(np.percentile(finite, 99))) if finite.size else 0.0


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
