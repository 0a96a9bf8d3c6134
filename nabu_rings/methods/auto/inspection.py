"""The first part of the fit: all that is decided once, before the stripes are estimated."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...threads import parallel_map
from . import dark_regions, flats, pixels, repair, steps, tiles
from .axis import CENTRE_SHARE, Axis, Probe, find_axis, mirror_columns, pool_rows
from .defects import OFFSET, Defects
from .sampling import N_BINS, AngularSampling
from .summary import NOISE_PER_SIGMA, Summary

# With no axis, a scan is still below these: columns, degrees, and moving over static power.
MIN_COLUMNS, MIN_SPAN, MIN_MOTION = tiles.FEW_COLUMNS, 105.0, 0.02
MIN_STILL_CONTRAST = 0.05  # in attenuation. With less across the detector, no sample can be lost
SECTION_ROWS = 128
PROBE_ROWS, ROWS_PER_PROBE, MAX_PROBES = 16, 32, 6

Rows = Sequence[int] | np.ndarray


class Settings(NamedTuple):
    """The user's choices for a fit. The masks are (z, x)."""

    strength: float
    axis: float | None
    zingers: bool | None
    protected: np.ndarray
    bad_pixels: np.ndarray


@dataclass
class Scan:
    """A summary, read in true attenuation, and its axis once that is found."""

    summary: Summary
    sampling: AngularSampling
    unit: float
    axis: Axis | None = None
    is_still: bool = False

    def read(self, rows: Rows, which: Sequence[int] | None = None) -> np.ndarray:
        sums = self.summary.read(rows, which)
        return sums if self.unit == 1 else sums / np.float32(self.unit)

    def bins(self, rows: Rows) -> np.ndarray:
        """Return the bins of some rows. Of a full set, every other one tells enough."""
        return self.read(rows, range(0, self.sampling.n_bins, 1 + self.sampling.n_bins // N_BINS))

    def all_bins(self, rows: Rows) -> np.ndarray:
        return self.read(rows, range(self.sampling.n_bins))

    @property
    def noise(self) -> np.ndarray:
        return self.summary.noise if self.unit == 1 else self.summary.noise / np.float32(self.unit)


def inspect(scans: Sequence[Scan], flat: np.ndarray | None, settings: Settings) -> Defects:
    """Find all that the model of the stripes cannot describe, and each scan's axis."""
    first, (n_z, n_x) = scans[0], scans[0].summary.shape
    masks = settings.protected, settings.bad_pixels
    found = [pixels.find_faults(scan.bins, _steady_noise(scan), *masks) for scan in scans]
    for scan, faults in reversed(list(zip(scans, found, strict=True))):
        probes = _probes(scan, faults)  # those of the first scan stay
        scan.axis = find_axis(probes, scan.sampling, settings.axis, n_z)
        scan.is_still = scan.axis is None and _is_still(probes, scan.sampling)
    faults = found[0] if len(found) == 1 else _shared(found)
    holes = faults.gaps & ~_may_be_centred(faults.gaps, first.axis)
    faults = faults._replace(holes=faults.holes | holes)
    defects = Defects.none(n_z, n_x)
    defects.excluded[:] = faults.excluded | faults.gaps & ~holes
    if not probes:
        return defects

    def products(probe: Probe) -> np.ndarray:
        changes = np.diff(probe.sums[:, first.sampling.singles], axis=1)
        return repair.neighbour_covariance(changes, ~probe.used)

    covariance = np.sum(parallel_map(products, probes), axis=0)
    is_attenuation = first.unit == 1  # or else light has no meaning
    terms = defects.terms if is_attenuation else None
    repairs = pixels.plan_repairs(first.all_bins, first.noise, faults, masks[1], covariance, terms)
    if flat is not None and is_attenuation:
        flats.add_flat_terms(defects.terms, flat, probes, first.sampling.n_bins)
    if not any(scan.is_still for scan in scans):
        _add_jumps(defects.terms[:, OFFSET], scans, faults)
    return replace(defects, repairs=repairs)


def _steady_noise(scan: Scan) -> np.ndarray:
    """Return the noise without drift, which looks like noise in frames that are out of order."""
    noise, (n_bins, n_all) = scan.noise.copy(), (scan.sampling.n_bins, scan.sampling.n_all_bins)

    def steady(z: slice) -> None:
        bins = scan.read(range(z.start, z.stop), range(n_bins, n_all))
        fine = np.pad(np.diff(bins, 2) / 2, ((0, 0), (0, 0), (1, 1)))
        slow, fast = fine.var(axis=1), np.mean(np.diff(fine, axis=1) ** 2, axis=1)
        # Neighbours in angle can be far apart in time, which more than doubles a drift's effect.
        is_drift = (slow > 2 * fast) & (8 * slow > (noise[z] / NOISE_PER_SIGMA) ** 2)
        np.minimum(noise[z], pixels.local_median(noise[z]), out=noise[z], where=is_drift)

    pixels.in_strips(steady, len(noise) * (n_all > n_bins))
    return noise


def _add_jumps(offsets: np.ndarray, scans: Sequence[Scan], faults: pixels.Faults) -> None:
    """Add runs of faulty columns and steps between modules. They must last for a whole section."""
    n_z, n_x = offsets.shape
    sections = np.array_split(np.arange(n_z), -(-n_z // SECTION_ROWS))

    def find(scan: Scan, rows: np.ndarray) -> np.ndarray:
        hidden = faults.any(rows)
        if hidden.all():
            return np.zeros(n_x, np.float32)
        pairing = scan.axis and scan.axis.pairing
        sums = np.hstack(
            [scan.bins(rows), scan.read(rows, pairing.seam[:2] if pairing else [0, 0])]
        )
        dark_regions.continue_image(sums, hidden)
        image, used = mirror_columns(scan.axis, rows.mean(), n_x), np.asarray(~hidden.all(axis=0))
        return steps.find_jumps(sums[:, :-2], sums[:, -2:] if pairing else None, used, image)

    def shared(rows: np.ndarray) -> np.ndarray:
        return np.median([find(scan, rows[:: -(-len(rows) // 32)]) for scan in scans], axis=0)

    found, middles = parallel_map(shared, sections), [rows.mean() for rows in sections]
    for jumps, unit in zip(found, np.eye(len(found)), strict=True):
        if jumps.any():
            share = np.interp(np.arange(n_z), middles, unit).astype(np.float32)
            offsets[share > 0] += np.outer(share[share > 0], jumps)


def _shared(found: Sequence[pixels.Faults]) -> pixels.Faults:
    """Return the faults that most scans show. What is dark in only some is their sample."""
    counts = [np.sum(masks, axis=0, dtype=np.int16) for masks in zip(*found, strict=True)][:5]
    excluded, gaps = counts[0] == len(found), counts[3] == len(found)
    holes = (2 * counts[1] >= len(found)) & ~(excluded | gaps)
    flanks = (2 * (counts[1] + counts[2]) >= len(found)) & ~(excluded | gaps | holes)
    bad = (2 * counts[4] >= len(found)) & ~(excluded | gaps | holes | flanks)
    return pixels.Faults(excluded, holes, flanks, gaps, bad, found[0].motion)


def _probes(scan: Scan, faults: pixels.Faults) -> list[Probe]:
    """Read a few blocks of rows: in each part of the detector, that which shows the most."""
    n_z = len(faults.motion)
    height, starts = min(PROBE_ROWS, n_z), []
    motion = np.convolve(faults.motion, np.ones(height), "valid")
    for part in np.array_split(np.arange(n_z), np.clip(n_z // ROWS_PER_PROBE, 1, MAX_PROBES)):
        starts.append(part[0] + motion[part[0] : part[-1] + 2 - height].argmax())

    def read(start: int) -> Probe:
        rows = range(start, start + height)
        sums, hidden = scan.read(rows), faults.any(rows)
        if not hidden.all():
            dark_regions.continue_image(sums, hidden)
        return Probe(rows, sums, ~hidden)

    return [probe for probe in parallel_map(read, starts) if probe.used.any()]


def _is_still(probes: Sequence[Probe], sampling: AngularSampling) -> bool:
    """Return whether the sample moves too little to be told from wide stripes by that."""
    if not probes or probes[0].sums.shape[2] < MIN_COLUMNS or sampling.span < MIN_SPAN:
        return True
    if np.isfinite(sampling.span):  # the angles say that it turns
        return False
    bins = np.concatenate([pool_rows(probe.sums[:, : sampling.n_bins]) for probe in probes])
    wide = bins[..., : bins.shape[2] // 8 * 8].reshape(*bins.shape[:2], -1, 8).mean(axis=3)
    slopes = np.diff(wide, axis=2)
    # Noise differs from one bin to the next, and motion does not.
    noise = np.mean(np.diff(slopes, axis=1) ** 2, axis=1).sum() / 2
    moving, static = slopes.var(axis=1).sum() - noise, np.sum(slopes.mean(axis=1) ** 2)
    has_sample = np.ptp(wide.mean(axis=1), axis=1).max() > MIN_STILL_CONTRAST
    return bool(has_sample and moving < min(MIN_MOTION * static, noise / 3))


def _may_be_centred(gaps: np.ndarray, axis: Axis | None) -> np.ndarray:
    """Return the columns in which a dark gap could be a dense wire or tube on the axis."""
    x, columns = np.arange(gaps.shape[1]), gaps.any(axis=0)
    if axis is None or not columns.any():
        is_centred = columns & (abs(x - x.mean()) < CENTRE_SHARE * len(x))
    else:
        twice = round(2 * axis.at(np.flatnonzero(gaps.any(axis=1))).mean())
        is_centred = columns & np.isin(twice - x, x[columns])
    run = np.cumsum(~columns)
    return columns & np.isin(run, run[is_centred])
