"""The second stage, fitting: the summaries of one or more scans give the detector's `Defects`.

In order: the unit, faulty pixels, the axis, the flats' pattern, the fine scales in tiles, and the
wide scales on the binned detector. The summaries are read in pieces.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ...errors import InputError
from ...threads import get_num_threads, using_threads
from . import drift, tiles, zingers
from .agreement import require_same_stripes
from .defects import OFFSET, Defects, OneScan
from .inspection import Scan, Settings, inspect
from .operations import Operations, ranked
from .stripes import TILE_BYTES, StripeFit
from .summary import Summary

# A scan whose contrast is outside these limits is not in attenuation: it is divided by a unit.
MIN_CONTRAST, MAX_CONTRAST = 1e-2, 10.0
CONTRAST_PER_NOISE = 4  # for a scan that shows only air
DETECTOR_BYTES, SCAN_BYTES = 110, 40  # for each pixel


def fit_bytes(n_z: int, n_x: int, n_scans: int, n_threads: int) -> int:
    """Return the most memory that a fit needs, with its result but without the summaries."""
    rows = tiles.tile_rows(n_z)
    in_tiles = min(n_threads, len(rows)) * len(rows[0]) * TILE_BYTES * n_scans
    return n_x * (n_z * (DETECTOR_BYTES + SCAN_BYTES * n_scans) + in_tiles) + 2**24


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
        scans = [Scan(summary, summary.sampling, unit) for summary in summaries]
        for other in summaries[1:]:
            require_same_stripes(summaries[0], other)
        defects = inspect(scans, flat, settings)
        fit = StripeFit(ops, scans, defects, max(settings.strength, 1), progress)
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
    sampling = summary.sampling
    own = OneScan(sampling.times, sampling.order, summary.signature)
    spikes = np.concatenate(summary.spikes)
    if settings.zingers or (settings.zingers is None and zingers.has_zingers(spikes)):
        noise = np.where(defects.excluded, np.float32(np.inf), summary.noise)
        own = own._replace(zinger_noise=noise)
    return own


def _unit(summary: Summary) -> float:
    """Return the value that stands for an attenuation of one.

    Some steps compare the data with physical limits, such as how dark a shadow is. But a sinogram
    may have been scaled: to a thickness, or to fill a range of integers.
    """
    rows, bins = summary.some_bins(16)
    values = bins[:, ::4, :: -(-bins.shape[2] // 256)].ravel()
    contrast = ranked(values, 0.75) - ranked(values, 0.1)
    contrast = max(contrast, CONTRAST_PER_NOISE * ranked(summary.noise[rows].ravel(), 0.5))
    if contrast < MIN_CONTRAST:  # the sample may be small
        contrast = min(np.ptp(bins), MIN_CONTRAST)
    return 1.0 if MIN_CONTRAST <= contrast <= MAX_CONTRAST or contrast == 0 else float(contrast)
