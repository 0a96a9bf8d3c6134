"""Wide defects with a dead core, such as a saturated flaw in the scintillator.

The problem: the core holds no image, and the pixels of its flanks read ``a * T + b`` for the
transmission T, with a and b far from 1 and 0. The core cannot be predicted from such flanks. So
each flank pixel is first matched to the sound pixels around it. Then the core is interpolated.
"""

import numpy as np

from .dark_regions import MIN_WIDTH, run_ends

MAX_CORE_NOISE = 0.1  # of the noise around it
MIN_LIVE_SHARE = 0.6  # of the pixels on each side of a core, which must have more noise
# A flank goes on while the level keeps returning to normal by this much a pixel: in attenuation,
# and as a share of the core's depth.
MIN_FLANK_STEP, FLANK_STEP_SHARE = 0.01, 0.02
MAX_FLANK, FLANK_PER_CORE = 8, 1.5  # columns: this many, and this many for each one of the core
FLANK_MARGIN = 0.5  # of the flank's width, added to it: the sample's own slope hides its faint end


def find_wide_defects(
    is_quiet: np.ndarray, level: np.ndarray, noise: np.ndarray, swing: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return masks (z, x) of the cores, and of the cores with their flanks.

    `is_quiet` marks the pixels with almost no noise. The sample can pass for a flank, but least so
    at the angles where it is thinnest, so `level` is of those. `swing` is the range of the bins.
    """
    core, defect = np.zeros((2, *noise.shape), bool)
    if not (is_quiet[:, :-2] & is_quiet[:, 1:-1] & is_quiet[:, 2:]).any():
        return core, defect
    from scipy import ndimage  # slow to import, and seldom needed

    labels, _ = ndimage.label(is_quiet)
    for label, (rows, columns) in enumerate(ndimage.find_objects(labels), 1):
        width = columns.stop - columns.start
        if width < MIN_WIDTH or columns.start == 0 or columns.stop == noise.shape[1]:
            continue
        reach = int(MAX_FLANK + FLANK_PER_CORE * width)
        near = tuple(slice(max(at.start - reach, 0), at.stop + reach) for at in (rows, columns))
        own = labels[near] == label
        # Air that saturates the detector is quiet too, but it has no image on both sides.
        is_live, own_x = ~is_quiet[near][own.any(axis=1)], np.flatnonzero(own.any(axis=0))
        if min(is_live[:, : own_x[0]].mean(), is_live[:, own_x[-1] + 1 :].mean()) < MIN_LIVE_SHARE:
            continue
        around = ndimage.maximum_filter1d(own, reach | 1) & ~is_quiet[near]
        is_dead = around.any() and all(
            np.median(values[own]) < MAX_CORE_NOISE * np.median(values[around])
            for values in (noise[near], swing[near])
        )
        if is_dead:
            core[near] |= own
            depth = np.median(level[near][around]) - np.median(level[near][own])
            defect[near] |= _grown(own, np.sign(depth) * level[near], abs(depth))
    return core, defect


def _grown(core: np.ndarray, level: np.ndarray, depth: float) -> np.ndarray:
    """Add to the core each neighbour from which `level` still rises outwards."""
    threshold, region = max(MIN_FLANK_STEP, FLANK_STEP_SHARE * depth), core.copy()
    while True:
        before = region.sum()
        for mask, values in [(region, level), (region.T, level.T)]:
            for part, line in [(mask, values), (mask[:, ::-1], values[:, ::-1])]:
                # A single stripe must not end the flank, so the step is also taken over two pixels.
                rise = line[:, 2:] - line[:, 1:-1]
                rise[:, :-1] = np.maximum(rise[:, :-1], (line[:, 3:] - line[:, 1:-2]) / 2)
                part[:, 1:-1] |= part[:, :-2] & (rise > threshold)
        if region.sum() == before:
            break
    for _ in range(round(FLANK_MARGIN * (region.sum(axis=1).max() - core.sum(axis=1).max()) / 2)):
        region[:, 1:-1] |= region[:, :-2] | region[:, 2:]
    return region


def is_in_wide_run(mask: np.ndarray) -> np.ndarray:
    """Return the pixels of `mask` that are in a run of at least MIN_WIDTH along x."""
    (z, x), wide = np.divmod(np.flatnonzero(mask), mask.shape[1]), np.zeros_like(mask)
    if len(x):
        before, after = run_ends(z, x)
        wide[z, x] = after - before > MIN_WIDTH
    return wide
