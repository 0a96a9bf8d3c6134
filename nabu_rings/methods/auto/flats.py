"""The flats as evidence of the stripes.

The flats show every speck of the scintillator, with no sample in the way. The flat-field does not
cancel that pattern if the optics have moved or blurred since, or if the hardened beam behind the
sample gives it another contrast. Then the stripes are a mix of the pattern's eight shifts by one
pixel, of those times the attenuation, and of the pattern times the attenuation. The 17 amounts are
fitted to the finest detail, where the sample is weak, and checked on wider detail.
"""

from collections.abc import Callable, Sequence

import numpy as np

from ...threads import parallel_map
from .axis import Probe
from .defects import OFFSET, SLOPE
from .filters import Filter, blur, grid, resample
from .operations import ON_HOST, ranked
from .pixels import in_strips

SHIFTS = [(dz, dx) for dz in range(3) for dx in range(3) if (dz, dx) != (1, 1)]
BEAM_OCTAVES = 6  # what is wider is the profile of the beam, and no pattern
WIDE_OCTAVES = 2
MAX_STEP = 0.3  # in attenuation: a pixel further from its neighbours is faulty, and no pattern
USUAL_AMOUNT, USUAL_DOUBT = 0.3, 0.5
MIN_SIGNIFICANCE = 5.0  # times the power that chance explains
MAX_PIXELS = 2**14  # of each block of rows, to which the amounts are fitted


def add_flat_terms(
    terms: np.ndarray, flat: np.ndarray, probes: Sequence[Probe], n_bins: int
) -> None:
    """Add the stripes that the `flat` explains to the `terms` of `Defects`."""
    is_lit = np.isfinite(flat) & (flat > 0)
    log = np.log(np.where(is_lit, flat, 1), dtype=np.float32)
    pattern = np.pad(np.where(is_lit, log - _smooth(log, is_lit), 0), 1, "edge")
    examples = parallel_map(lambda probe: _examples(pattern, probe, n_bins), probes)
    fine, *wide = map(np.hstack, zip(*examples, strict=True))
    amounts = _fit_amounts(fine)
    if not amounts.any():
        return
    # The flat's noise passes for a change of focus, which would then be applied to the beam's
    # structure. So what is wide is subtracted only as far as the wide details bear it out.
    *features, _, stripes, leak = np.hstack(wide)
    predicted = np.einsum("k,kp->p", amounts, features)
    doubt = _robust_fit(np.array([predicted, predicted - stripes, leak]), [USUAL_DOUBT])[0]
    widen = Filter(ON_HOST, [np.clip(doubt[0], 0, 1) * blur(flat.shape[1], WIDE_OCTAVES)])

    def add(z: slice) -> None:
        *shifts, own = _features(pattern, z)
        for term, part, maps in [
            (OFFSET, amounts[:8], shifts),
            (SLOPE, amounts[8:], [*shifts, own]),
        ]:
            stripes = np.einsum("k,kzx->zx", part, maps)
            terms[z, term] += stripes - widen(stripes.T).T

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


def _examples(pattern: np.ndarray, probe: Probe, n_bins: int) -> list[np.ndarray]:
    """Return the finest detail, and the wide one along x and along z, each as (20, pixel).

    It is that of the 18 features and of the stripes. The last is the sample's leak.
    """
    bins, features = probe.sums[:, :n_bins].swapaxes(0, 1), _features(pattern, probe.rows)
    level = bins.mean(axis=0)
    attenuation = (blur(level.shape[1], 2) @ level.T).T
    # The flat's own noise is a stripe too. It gets an amount, so that the others do not take it.
    maps = np.array([*features[:8], *features * attenuation, features[8], level], np.float32)

    def examples(detail: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        found = np.array([*detail(maps), detail(bins).var(axis=0) / n_bins])
        found = found[:, np.isfinite(detail(np.where(probe.used, 0, np.nan)))]
        return found[:, :: 1 + found.shape[1] // MAX_PIXELS].astype(float)

    def wide(maps: np.ndarray) -> np.ndarray:
        step = 2**WIDE_OCTAVES
        return (
            maps[..., : maps.shape[-1] // step * step].reshape(*maps.shape[:-1], -1, step).mean(-1)
        )

    return [
        examples(lambda m: np.diff(m, 2)),
        examples(lambda m: np.diff(wide(m), 2)),
        examples(lambda m: np.diff(wide(m), 2, axis=-2)),
    ]


def _robust_fit(examples: np.ndarray, sizes: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """Return the amounts of the features, whose usual `sizes` are given, and their covariance."""
    features, stripes, leak = examples[:-2], examples[-2], examples[-1]
    amounts = np.zeros(len(features))
    normal = prior = np.diag(1 / np.square(sizes))
    for _ in range(4 * bool(stripes.size)):
        rest = stripes - np.einsum("k,kp->p", amounts, features)
        weighted = features / (leak + rest**2 / 2 + ranked(rest**2, 0.5) + 1e-14)
        normal = np.einsum("ip,kp->ik", weighted, features) + prior
        amounts = np.linalg.solve(normal, np.einsum("kp,p->k", weighted, stripes))
    return amounts, np.linalg.inv(normal)


def _fit_amounts(examples: np.ndarray) -> np.ndarray:
    amounts, covariance = _robust_fit(examples, [USUAL_AMOUNT] * 17 + [10])
    # Each group of amounts counts only as far as it is above chance.
    for group in (slice(0, 8), slice(8, 16), slice(16, 17)):
        own = amounts[group]
        power = own @ np.linalg.solve(covariance[group, group], own)
        own *= max(1 - MIN_SIGNIFICANCE * (len(own) + 4) / (float(power) + 1e-12), 0)
    return amounts[:17].astype(np.float32)
