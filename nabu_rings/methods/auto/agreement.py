"""Whether a model and a scan, or two scans, have the same stripes. If not, rings would be added."""

import numpy as np

from ...errors import InputError, OptionError
from .defects import Defects
from .operations import ON_HOST
from .summary import Summary

N_ROWS = 64  # that are compared
MIN_AGREEMENT = 0.5  # of a model's stripes with a scan's. With less, they would grow


def require_same_detector(defects: Defects, summary: Summary) -> None:
    """Raise `OptionError` if the `defects` would add more stripes to a scan than they remove."""
    n_z, n_x = summary.shape
    if defects.shape != summary.shape:
        raise OptionError(
            f"the defects are those of a detector of {defects.shape[0]} rows and"
            f" {defects.shape[1]} columns, but the data has {n_z} and {n_x}"
        )
    rows, bins = summary.some_bins(N_ROWS)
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


def require_same_stripes(first: Summary, other: Summary) -> None:
    """Raise `InputError` if each of two scans has plain stripes, and the other lacks them."""
    (a, a_leak), (b, b_leak) = (
        _finest_stripes(each.some_bins(N_ROWS)[1]) for each in (first, other)
    )
    # Each scan has stripes of its own too, from its flats, so a small share is enough.
    is_plain = (a * a > 9 * a_leak) & (b * b > 9 * b_leak)
    given = a[is_plain], b[is_plain], 0 * a[is_plain]
    if is_plain.mean() > 0.05 and _disagree(*given, MIN_AGREEMENT / 2):
        raise InputError("the scans have different stripes, so they are not from one detector")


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
