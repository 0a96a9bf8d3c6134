"""A first look at every frame of a scan, in a few rows: for blank frames and a moving beam."""

from dataclasses import replace

import numpy as np

from ...io.frames import Frames, runs
from ...preprocessing.attenuation import blank_frames
from ...preprocessing.data_kind import sample_indices
from .motion import find_motion
from .normalization import Normalization

MAX_NAMED_RUNS = 6


def survey(
    frames: Frames, normalization: Normalization
) -> tuple[Normalization, list[str], list[str]]:
    """Complete a normalization. Also return notes and warnings."""
    notes, warnings = [], []
    n_frames, n_z, _ = frames.shape

    def signal(z: int) -> np.ndarray:
        return frames.read(range(z, z + 1))[:, 0] - np.float32(normalization.dark_level)

    rows = sorted({*sample_indices(n_z, n_frames)[0], n_z - 1})  # a cut file lacks its last rows
    is_blank = blank_frames(map(signal, rows), normalization.take_log)
    is_used, angles = ~is_blank[normalization.order], normalization.angles
    normalization = replace(
        normalization,
        order=normalization.order[is_used],
        angles=None if angles is None else angles[is_used],
        is_surveyed=True,
    )
    if len(blank := np.flatnonzero(is_blank)):
        ends = [dict.fromkeys(map(str, blank[run][[0, -1]])) for run in runs(blank)]
        names = [" to ".join(pair) for pair in ends[:MAX_NAMED_RUNS]]
        names += ["..."] * (len(ends) > MAX_NAMED_RUNS)
        warnings.append(
            f"{len(blank)} of the {n_frames} projections are blank, torn or stuck"
            f" ({', '.join(names)}, counted from 0). They are not corrected: leave them out of the"
            " reconstruction"
        )
    if motion := find_motion(frames, normalization):
        count = len(motion.mixing)
        notes.append(f"the beam moves: {count} eigen flats follow it from frame to frame")
    return replace(normalization, motion=motion), notes, warnings
