"""The flats as evidence of the stripes.

The flats show every speck of the scintillator, with no sample in the way. The flat-field does not
cancel that pattern if the optics have moved or blurred since, or if the hardened beam behind the
sample gives it another contrast. Then the stripes are a mix of the pattern's eight shifts by one
pixel, of those times the attenuation, and of the pattern times the attenuation. The 17 amounts are
fitted to the finest detail, where the sample is weak, and hold at every scale.
"""

from collections.abc import Sequence

import numpy as np

from .axis import Probe
from .defects import OFFSET, SLOPE
from .filters import Filter, blur, grid, resample
from .operations import ON_HOST, ranked
from .pixels import in_strips

SHIFTS = [(dz, dx) for dz in range(3) for dx in range(3) if (dz, dx) != (1, 1)]
BEAM_OCTAVES = 6  # what is wider is the profile of the beam, and no pattern
MAX_STEP = 0.3  # in attenuation: a pixel further from its neighbours is faulty, and no pattern
USUAL_AMOUNT = 0.3
MIN_SIGNIFICANCE = 5.0  # times the power that chance explains
MAX_PIXELS = 2**14  # of each block of rows, to which the amounts are fitted


def add_flat_terms(
    terms: np.ndarray, flat: np.ndarray, probes: Sequence[Probe], n_bins: int
) -> None:
    """Add the stripes that the `flat` explains to the `terms` of `Defects`."""
    is_lit = np.isfinite(flat) & (flat > 0)
    log = np.log(np.where(is_lit, flat, 1), dtype=np.float32)
    pattern = np.pad(np.where(is_lit, log - _smooth(log, is_lit), 0), 1, "edge")
    amounts = _fit_amounts(np.concatenate([_examples(pattern, p, n_bins) for p in probes], axis=1))
    if not amounts.any():
        return

    def add(z: slice) -> None:
        *shifts, own = _features(pattern, z)
        terms[z, OFFSET] += np.einsum("k,kzx->zx", amounts[:8], shifts)
        terms[z, SLOPE] += np.einsum("k,kzx->zx", amounts[8:17], [*shifts, own])

    in_strips(add, len(terms))


def _smooth(values: np.ndarray, is_used: np.ndarray) -> np.ndarray:
    coarse = [grid(n, 2 ** (BEAM_OCTAVES - 2)) for n in values.shape]
    shrink = [blur(n, BEAM_OCTAVES, at) for n, at in zip(values.shape, coarse, strict=True)]
    total, weight = (
        Filter(ON_HOST, shrink[:1], shrink[1:])(each.astype(np.float32))
        for each in (values * is_used, is_used)
    )
    back = [resample(np.arange(n), at) for n, at in zip(values.shape, coarse, strict=True)]
    return Filter(ON_HOST, back[:1], back[1:])(total / np.maximum(weight, 1e-6))


def _features(pattern: np.ndarray, rows: slice | range) -> np.ndarray:
    """Return the changes of the padded `pattern` by each shift, and then the pattern itself."""
    n_x = pattern.shape[1] - 2
    own = pattern[rows.start + 1 : rows.stop + 1, 1:-1]
    shifted = [pattern[rows.start + dz : rows.stop + dz, dx : dx + n_x] - own for dz, dx in SHIFTS]
    return np.array([*np.clip(shifted, -MAX_STEP, MAX_STEP), own.clip(-MAX_STEP, MAX_STEP)])


def _examples(pattern: np.ndarray, probe: Probe, n_bins: int) -> np.ndarray:
    """Return the finest detail of the 18 features and of the stripes, then the sample's leak."""
    bins, features = probe.sums[:, :n_bins].swapaxes(0, 1), _features(pattern, probe.rows)
    level = bins.mean(axis=0)
    attenuation = (blur(level.shape[1], 2) @ level.T).T
    # The flat's own noise is a stripe too. It gets an amount, so that the others do not take it.
    maps = np.array([*features[:8], *features * attenuation, features[8], level], np.float32)
    leak = _finest(bins).var(axis=0) / n_bins
    examples = np.array([*_finest(maps), leak])[:, probe.used[:, 1:-1]]
    return examples[:, :: 1 + examples.shape[1] // MAX_PIXELS].astype(float)


def _finest(maps: np.ndarray) -> np.ndarray:
    return maps[..., 1:-1] - (maps[..., :-2] + maps[..., 2:]) / 2


def _fit_amounts(examples: np.ndarray) -> np.ndarray:
    features, stripes, leak = examples[:-2], examples[-2], examples[-1]
    amounts, prior = np.zeros(len(features)), np.diag([USUAL_AMOUNT**-2] * 17 + [0.01])
    for _ in range(4 * bool(stripes.size)):
        rest = stripes - np.einsum("k,kp->p", amounts, features)
        weighted = features / (leak + rest**2 / 2 + ranked(rest**2, 0.5) + 1e-14)
        normal = np.einsum("ip,kp->ik", weighted, features) + prior
        amounts = np.linalg.solve(normal, np.einsum("kp,p->k", weighted, stripes))
    if not amounts.any():
        return amounts
    # Each group of amounts counts only as far as it is above chance.
    covariance = np.linalg.inv(normal)
    for group in (slice(0, 8), slice(8, 16), slice(16, 17)):
        own = amounts[group]
        power = own @ np.linalg.solve(covariance[group, group], own)
        own *= max(1 - MIN_SIGNIFICANCE * (len(own) + 4) / (float(power) + 1e-12), 0)
    return amounts[:17].astype(np.float32)
