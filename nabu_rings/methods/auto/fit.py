"""The second stage, fitting: the summaries of one or more scans give the detector's `Defects`.

In order: the unit, faulty pixels, the axis, the flats' pattern, the fine scales in tiles, and the
wide scales on the binned detector. The summaries are read in pieces, twice.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ...errors import InputError, OptionError
from ...threads import get_num_threads, parallel_map, using_threads
from . import dark_regions, drift, flats, pixels, repair, steps, tiles, wide, zingers
from .apply import subtract_at
from .axis import CENTRE_SHARE, Axis, Probe, clip_zingers, find_axis, mirror_columns, pool_rows
from .defects import LIGHT, OFFSET, SLOPE, Defects, OneScan
from .filters import Filter, blur
from .operations import ON_HOST, Operations, ranked
from .response import LIGHT_SHARE
from .sampling import AngularSampling
from .summary import CLIP, Summary
from .wide_defects import is_in_wide_run

# A scan whose contrast is outside these limits is not in attenuation: it is divided by a unit.
MIN_CONTRAST, MAX_CONTRAST = 1e-2, 10.0
CONTRAST_PER_NOISE = 4  # for a scan that shows only air
# With no axis, a scan is still below these: columns, degrees, and moving over static power.
MIN_COLUMNS, MIN_SPAN, MIN_MOTION = tiles.FEW_COLUMNS, 105.0, 0.02
MIN_STILL_CONTRAST = 0.05  # in attenuation. With less across the detector, no sample can be lost
SECTION_ROWS = 128
PROBE_ROWS, ROWS_PER_PROBE, MAX_PROBES = 16, 32, 6
# Bytes for each pixel: of the detector, and of a tile that a thread works on.
DETECTOR_BYTES, WIDE_BYTES, TILE_BYTES = 110, 130, 1600
MIN_AGREEMENT = 0.5  # of a model's stripes with a scan's. With less, they would grow


Rows = Sequence[int] | np.ndarray


class Settings(NamedTuple):
    """The user's choices for a fit. The masks are (z, x)."""

    strength: float
    axis: float | None
    zingers: bool | None
    protected: np.ndarray
    bad_pixels: np.ndarray


@dataclass
class _Scan:
    """A summary, read in true attenuation, and its axis once that is found."""

    summary: Summary
    sampling: AngularSampling
    unit: float
    axis: Axis | None = None
    is_still: bool = False

    def read(self, rows: Rows, which: Sequence[int] | None = None) -> np.ndarray:
        sums = self.summary.read(rows, which)
        return sums if self.unit == 1 else sums / np.float32(self.unit)

    def bins(self, rows: range) -> np.ndarray:
        return self.read(rows, range(self.sampling.n_bins))

    @property
    def noise(self) -> np.ndarray:
        return self.summary.noise if self.unit == 1 else self.summary.noise / np.float32(self.unit)


def fit_bytes(n_z: int, n_x: int, n_scans: int, n_threads: int) -> int:
    """Return the most memory that a fit needs, with its result but without the summaries."""
    rows = tiles.tile_rows(n_z)
    in_tiles = min(n_threads, len(rows)) * len(rows[0]) * TILE_BYTES * n_scans
    return n_x * (n_z * (DETECTOR_BYTES + WIDE_BYTES * n_scans) + in_tiles) + 2**24


def fit_defects(
    ops: Operations,
    summaries: Sequence[Summary],
    flat: np.ndarray | None,
    settings: Settings,
    max_bytes: int | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> Defects:
    """Fit the defects that the scans share. `progress` gets the steps done, and their number."""
    n_threads = get_num_threads()
    while max_bytes and n_threads > 1:
        if fit_bytes(*summaries[0].shape, len(summaries), n_threads) <= max_bytes:
            break
        n_threads -= 1
    with using_threads(n_threads), np.errstate(all="ignore"):
        unit = _unit(summaries[0])
        scans = [_Scan(summary, _sampling(summary), unit) for summary in summaries]
        for other in summaries[1:]:
            _require_same_stripes(summaries[0], other)
        defects = _inspect(scans, flat, settings)
        fit = _StripeFit(ops, scans, defects, max(settings.strength, 1), progress)
        if not defects.excluded.all():
            fit.fine_scales()
            fit.wide_scales()
    if not np.isfinite(defects.terms).all():
        raise InputError("the data holds values too large to filter in float32")
    if (axis := scans[0].axis) is not None:
        defects.axis[:] = (
            axis.at(np.arange(defects.shape[0])) if settings.axis is None else settings.axis
        )
    if unit != 1:
        defects.terms[:, OFFSET] *= unit
        defects.offsets[:] *= unit
        defects.kept[:] = 0  # its size means nothing in such units
    if len(scans) > 1:
        return defects
    own = one_scan(summaries[0], defects, settings)
    if fit.drift is not None:
        own = own._replace(drift=fit.drift, drift_step=drift.STEP * unit)
    return replace(defects, scan=own)


def one_scan(summary: Summary, defects: Defects, settings: Settings) -> OneScan:
    """Return what belongs to a scan and needs no fit."""
    sampling = _sampling(summary)
    own = OneScan(sampling.times, sampling.order, summary.signature)
    spikes = np.concatenate(summary.spikes)
    if settings.zingers or (settings.zingers is None and zingers.has_zingers(spikes)):
        noise = np.where(defects.excluded, np.float32(np.inf), summary.noise)
        own = own._replace(zinger_noise=noise)
    return own


def require_same_detector(defects: Defects, summary: Summary) -> None:
    """Raise `OptionError` if the `defects` would add more stripes to a scan than they remove."""
    n_z, n_x = summary.shape
    if defects.shape != summary.shape:
        raise OptionError(
            f"the defects are those of a detector of {defects.shape[0]} rows and"
            f" {defects.shape[1]} columns, but the data has {n_z} and {n_x}"
        )
    rows, bins = _some_bins(summary)
    seen, leak = _finest_stripes(bins)
    taken = ON_HOST.subtract_terms(bins, np.zeros(bins.shape[1], np.float32), defects.terms[rows])
    unusable = (defects.excluded | defects.repairs.mask(defects.shape))[rows]
    is_used = ~(unusable[:, :-2] | unusable[:, 1:-1] | unusable[:, 2:])
    if _disagree(seen[is_used], np.diff(taken / bins.shape[1], 2)[is_used], leak[is_used]):
        raise OptionError(
            "the scan does not have the stripes of the defects that were given, so they would add"
            " rings: they are from another detector, another crop of it, or a time when it had"
            " other faults"
        )


def _require_same_stripes(first: Summary, other: Summary) -> None:
    """Raise `InputError` if each of two scans has plain stripes, and the other lacks them."""
    (a, a_leak), (b, b_leak) = (_finest_stripes(_some_bins(each)[1]) for each in (first, other))
    # Each scan has stripes of its own too, from its flats, so a small share is enough.
    is_plain = (a * a > 9 * a_leak) & (b * b > 9 * b_leak)
    given = a[is_plain], b[is_plain], 0 * a[is_plain]
    if is_plain.mean() > 0.05 and _disagree(*given, MIN_AGREEMENT / 2):
        raise InputError("the scans have different stripes, so they are not from one detector")


def _some_bins(summary: Summary) -> tuple[np.ndarray, np.ndarray]:
    rows = np.arange(0, summary.shape[0], -(-summary.shape[0] // 64))
    return rows, summary.read(rows, range(_sampling(summary).n_bins))


def _finest_stripes(bins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of the second differences along x, and its variance."""
    fine = np.diff(bins, 2)
    return fine.mean(axis=1, dtype=float), fine.var(axis=1, dtype=float) / bins.shape[1]


def _disagree(
    seen: np.ndarray, model: np.ndarray, leak: np.ndarray, share: float = MIN_AGREEMENT
) -> bool:
    """Return whether the stripes `seen` surely hold less than a `share` of a notable `model`."""
    if not seen.size:
        return False
    weight = 1 / (leak + seen**2 + model**2 + 4 * np.median(seen**2) + 1e-20)
    gains = weight * model * (seen - share * model)
    is_notable = np.sum(weight * model**2) > 0.02 * np.sum(weight * seen**2)
    return bool(is_notable and gains.sum() < -5 * np.sqrt(np.sum(gains**2)))


def _sampling(summary: Summary) -> AngularSampling:
    summary.require_all_rows()
    assert isinstance(summary.sampling, AngularSampling)
    return summary.sampling


def _unit(summary: Summary) -> float:
    """Return the value that stands for an attenuation of one.

    Some steps compare the data with physical limits, such as how dark a shadow is. But a sinogram
    may have been scaled: to a thickness, or to fill a range of integers.
    """
    rows = range(0, summary.shape[0], -(-summary.shape[0] // 16))
    bins = summary.read(rows, range(0, _sampling(summary).n_bins, 4))
    values = bins[..., :: -(-bins.shape[2] // 256)].ravel()
    contrast = ranked(values, 0.75) - ranked(values, 0.1)
    contrast = max(contrast, CONTRAST_PER_NOISE * ranked(summary.noise[rows].ravel(), 0.5))
    if contrast < MIN_CONTRAST:  # the sample may be small
        contrast = min(np.ptp(bins), MIN_CONTRAST)
    return 1.0 if MIN_CONTRAST <= contrast <= MAX_CONTRAST or contrast == 0 else float(contrast)


def _inspect(scans: Sequence[_Scan], flat: np.ndarray | None, settings: Settings) -> Defects:
    """Find all that the model of the stripes cannot describe, and each scan's axis."""
    first, (n_z, n_x) = scans[0], scans[0].summary.shape
    masks = settings.protected, settings.bad_pixels
    found = [pixels.find_faults(scan.bins, scan.noise, *masks) for scan in scans]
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

    covariance: Any = sum(
        repair.neighbour_covariance(np.diff(p.sums[:, first.sampling.singles], axis=1), ~p.used)
        for p in probes
    )
    is_attenuation = first.unit == 1  # or else light has no meaning
    terms = defects.terms if is_attenuation else None
    repairs = pixels.plan_repairs(first.bins, first.noise, faults, masks[1], covariance, terms)
    if flat is not None and is_attenuation:
        flats.add_flat_terms(defects.terms, flat, probes, first.sampling.n_bins)
    if not any(scan.is_still for scan in scans):
        _add_jumps(defects.terms[:, OFFSET], scans, faults)
    return replace(defects, repairs=repairs)


def _add_jumps(offsets: np.ndarray, scans: Sequence[_Scan], faults: pixels.Faults) -> None:
    """Add runs of faulty columns and steps between modules. They must last for a whole section."""
    n_z, n_x = offsets.shape
    sections = np.array_split(np.arange(n_z), -(-n_z // SECTION_ROWS))

    def find(scan: _Scan, rows: np.ndarray) -> np.ndarray:
        hidden, n_bins = faults.any(rows), scan.sampling.n_bins
        if hidden.all():
            return np.zeros(n_x, np.float32)
        pairing = scan.axis and scan.axis.pairing
        sums = scan.read(rows, [*range(n_bins), *(pairing.seam[:2] if pairing else [])])
        dark_regions.continue_image(sums, hidden)
        image, used = mirror_columns(scan.axis, rows.mean(), n_x), np.asarray(~hidden.all(axis=0))
        return steps.find_jumps(
            sums[:, :n_bins], sums[:, n_bins:] if pairing else None, used, image
        )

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


def _probes(scan: _Scan, faults: pixels.Faults) -> list[Probe]:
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


class _Prepared(NamedTuple):
    """A tile's `sums` (scan, sum, x, z), its columns' `images`, and its `holes` (x, z)."""

    index: int  # type: ignore[assignment]
    sums: np.ndarray
    images: np.ndarray
    holes: np.ndarray


class _StripeFit:
    """The fit of the stripes that the `known` defects leave. It adds them to those, in place."""

    def __init__(
        self,
        ops: Operations,
        scans: Sequence[_Scan],
        known: Defects,
        strength: float,
        progress: Callable[[int, int], object] | None,
    ) -> None:
        self.ops, self.scans, self.known, self.progress = ops, scans, known, progress
        n_z, sampling = known.shape[0], scans[0].sampling
        self.rows = tiles.tile_rows(n_z)
        self.weights = tiles.blend_weights(self.rows)
        n_bins = sampling.n_bins
        # Drift belongs to one scan, so several scans are fitted without it.
        self.n_sums = sampling.n_all_bins if len(scans) == 1 else n_bins
        by_time = slice(self.n_sums - n_bins, self.n_sums) if len(scans) == 1 else None
        harmonics = drift.harmonics_at(sampling.times, drift.count_harmonics(n_bins))
        harmonics = sampling.sums_of(harmonics)[self._sums_of(scans[0])]
        light_share = LIGHT_SHARE * (scans[0].unit == 1)
        self.choices = tiles.Choices(
            n_bins, by_time, harmonics, light_share, strength, any(s.is_still for s in scans)
        )
        self.terms, self.kept = np.zeros_like(known.terms), np.zeros(known.shape, np.float32)
        self.drift: np.ndarray | None = None
        self._lock, self._n_done = threading.Lock(), 0

    def fine_scales(self) -> None:
        """Fit the tiles, and bin what they leave."""
        n_z, n_x = self.known.shape
        self.model = tiles.tile_model(self.ops, n_x, len(self.rows[0]))
        tile_bytes = TILE_BYTES * len(self.scans) * len(self.rows[0]) * n_x
        parts = self.ops.fit_tiles(
            self._prepare, self._fit, self._finish, range(len(self.rows)), tile_bytes
        )
        totals = []
        for i, step in enumerate((wide.STEP, wide.STEP, wide.VIEW_STEP, wide.STEP)):
            total = np.zeros((*parts[0][i][1].shape[:-1], tiles.binning(n_z, step).shape[0]), "f")
            for first, values in (part[i] for part in parts):
                total[..., first : first + values.shape[-1]] += values
            totals.append(total)
        self.binned = wide.Binned(*totals)

    def wide_scales(self) -> None:
        """Fit the binned detector, and join all terms."""
        known, scans, (n_z, n_x) = self.known, self.scans, self.known.shape
        coarse = np.zeros((3, *self.binned.blobs.shape), np.float32)
        if coarse.shape[1] >= 4 and not self.choices.is_still:
            axes, light_share = [scan.axis for scan in scans], float(scans[0].unit == 1)
            coarse, axes = wide.fit_wide(
                self.ops, self.binned, axes, known.shape, self.choices.strength, light_share
            )
            for scan, axis in zip(scans, axes, strict=True):
                scan.axis = axis
        along_z, along_x = wide.enlarging(n_z), wide.enlarging(n_x)

        def join(z: slice) -> None:
            first, terms, is_fitted = known.terms[z], self.terms[z], ~known.excluded[z]
            for term, values in zip(terms.swapaxes(0, 1), coarse, strict=True):
                if values.any():
                    term += (along_x @ (along_z[z] @ values.T).T).T
            first[:, LIGHT] += terms[:, LIGHT] * np.exp(-first[:, OFFSET])
            first[:, OFFSET] += terms[:, OFFSET] - terms[:, SLOPE] * first[:, OFFSET]
            first[:, SLOPE] += terms[:, SLOPE]
            first *= is_fitted[:, None]
            known.kept[z] = self.kept[z] * is_fitted
            if self.drift is not None and not is_fitted.all():
                self.drift[z] *= is_fitted[:, None]
            bins = scans[0].read(range(z.start, z.stop), range(1, self.choices.n_bins, 4))
            times = np.zeros(bins.shape[1], np.float32)
            known.offsets[z] = ON_HOST.subtract_terms(bins, times, first) / len(times)

        pixels.in_strips(join, n_z)
        known.offsets[tuple(known.repairs.pixels.T)] = 0
        self._count_step()

    def _sums_of(self, scan: _Scan) -> list[int]:
        pairing = scan.axis and scan.axis.pairing
        return [*range(self.n_sums), *(pairing.seam if pairing else [0] * 4)]

    def _prepare(self, index: int) -> _Prepared:
        """Read a tile, and take out the known defects."""
        rows, n_x = self.rows[index], self.known.shape[1]
        known = self.known.for_rows(rows.start, rows.stop)
        out = np.zeros((len(self.scans), self.n_sums + 4, n_x, len(rows)), np.float32)
        images = np.array([mirror_columns(s.axis, float(np.mean(rows)), n_x) for s in self.scans])
        for i, scan in enumerate([] if known.excluded.all() else self.scans):
            sums = scan.read(rows, self._sums_of(scan))
            subtract_at(ON_HOST, known, sums, np.zeros(sums.shape[1], np.float32))
            if known.excluded.any():
                dark_regions.continue_image(sums, known.excluded)
            for plane, given in zip(out[i], sums.swapaxes(0, 1), strict=True):
                plane[:] = given.T
        return _Prepared(index, out, images, is_in_wide_run(known.repairs.mask(known.shape)).T)

    def _fit(self, batch: list[_Prepared]) -> list[tiles.TileFit]:
        ops = self.ops
        sums = batch[0].sums[None] if len(batch) == 1 else np.stack([tile.sums for tile in batch])
        images, holes = np.stack([t.images for t in batch]), np.stack([t.holes for t in batch])
        fitted = self.model.fit(ops.upload(sums), images, holes, self.choices)
        arrays = [[None] * len(batch) if each is None else ops.download(each) for each in fitted]
        return [tiles.TileFit(*own) for own in zip(*arrays, strict=True)]

    def _finish(self, tile: _Prepared, fitted: tiles.TileFit) -> list[tuple[int, np.ndarray]]:
        """Add a tile's share to the terms. Return its shares of `wide.Binned`, with their rows."""
        rows, weight, (n_z, n_x) = self.rows[tile.index], self.weights[tile.index], self.known.shape
        z = slice(rows.start, rows.stop)
        terms, kept = (fitted.terms * weight).transpose(2, 0, 1), (fitted.kept * weight).T
        if has_drift := fitted.drift is not None and fitted.drift.any():
            knots = drift.to_knots((fitted.drift * weight).transpose(2, 0, 1))
        with self._lock:  # at most two tiles add to a row, so their order does not matter
            self.terms[z] += terms
            self.kept[z] += kept
            if has_drift:
                if self.drift is None:
                    self.drift = np.zeros((n_z, drift.N_KNOTS, n_x), np.int16)
                self.drift[z] += knots
        self._count_step()

        def binned(maps: np.ndarray, step: int, is_narrow: bool = True) -> tuple[int, np.ndarray]:
            if not is_narrow:
                maps = Filter(ON_HOST, [tiles.binning(n_x, step)])(maps)
            matrix = tiles.binning(n_z, step)[:, z].toarray() * weight
            reached = np.flatnonzero(matrix.any(axis=1))
            matrix = matrix[reached[0] : reached[-1] + 1]
            return reached[0], Filter(ON_HOST, [blur(maps.shape[-2], 0)], [matrix])(maps)

        slack = np.array([CLIP * scan.summary.noise[z] / scan.unit for scan in self.scans])[:, None]
        views = clip_zingers(fitted.views.swapaxes(2, 3), slack).swapaxes(2, 3)
        return [
            binned(fitted.narrowed, wide.STEP),
            binned(fitted.blobs, wide.STEP),
            binned(views, wide.VIEW_STEP, False),
            binned((self.known.excluded[z].T | tile.holes).astype(np.float32), wide.STEP, False),
        ]

    def _count_step(self) -> None:
        with self._lock:
            self._n_done += 1
            if self.progress is not None:
                self.progress(self._n_done, len(self.rows) + 1)
