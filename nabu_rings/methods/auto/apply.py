"""The last stage, applying: the model is subtracted from any rows and frames, in place."""

import numpy as np

from ..backend import Array
from .defects import Defects
from .operations import NO_DRIFT, Operations, SparseRows
from .repair import MAX_ROWS_AWAY
from .zingers import remove_zingers

MARGIN = MAX_ROWS_AWAY + 2  # rows on which a row's result can depend: by repairs, then by zingers


def subtract(
    ops: Operations,
    defects: Defects,
    sinos: Array,
    frames: np.ndarray,
    blank: np.ndarray,
    removes_zingers: bool,
) -> dict[str, np.ndarray]:
    """Correct the `frames` of a scan that `sinos` holds, with the `defects` of its rows.

    The `blank` ones stay as they are. Return the mean attenuation taken from each pixel, and
    each row's number of zingers.
    """
    scan = defects.scan
    times = np.zeros(len(frames), np.float32) if scan is None else scan.times[frames]
    times[blank] = np.nan
    taken = subtract_at(ops, defects, sinos, times) / max(np.sum(~np.isnan(times)), 1)
    taken[tuple(defects.repairs.pixels.T)] = 0
    n_zingers = np.zeros(len(sinos), np.int64)
    if removes_zingers and scan is not None and scan.zinger_noise.size:
        places = np.full(len(scan.times), -1)
        places[frames] = np.arange(len(frames))
        order = places[scan.order]
        n_zingers = remove_zingers(ops, sinos, order[order >= 0], scan.zinger_noise)
    return {"offsets": taken.astype(np.float32), "n_zingers": n_zingers}


def subtract_at(ops: Operations, defects: Defects, sinos: Array, times: np.ndarray) -> np.ndarray:
    """Subtract the terms from frames at these `times`, and repair. Return the sum of the terms."""
    scan, (pixels, *sums) = defects.scan, defects.repairs
    drift = (NO_DRIFT, 0.0) if scan is None else (scan.drift, scan.drift_step)
    taken = ops.subtract_terms(sinos, times, defects.terms, *drift)
    if len(pixels):
        live = np.flatnonzero(~np.isnan(times)).astype(np.int32)
        ops.repair_pixels(sinos, live, pixels, SparseRows(*sums))
    return ops.download(taken)
