"""Reading a few lines of a scan, from which it is judged. They never depend on the slabs."""

import numpy as np

from ...io.frames import Frames
from ...preprocessing.data_kind import sample_indices

# One read of this many pixels takes less time than many small ones.
FEW_PIXELS = 2**20


def sample(frames: Frames, which: np.ndarray | None = None) -> np.ndarray:
    """Read three rows of some frames, by default of a few from the first to the last."""
    n_frames, n_z, _ = frames.shape
    numbers, picks = sample_indices(n_z, n_frames)
    which = picks if which is None else which
    chunk = frames.compressed_chunk_shape
    if frames.layout == "projections" and chunk and chunk[1] > n_z // 4:
        # Three reads would decompress a frame three times.
        span, wanted = range(numbers[0], numbers[-1] + 1), np.subtract(numbers, numbers[0])
        return np.concatenate([frames[i : i + 1].read(span)[:, wanted] for i in which])
    if n_frames * n_z * frames.shape[2] < FEW_PIXELS and len(frames.images.files) < 2:
        return frames.read(range(n_z))[which][:, numbers]
    return np.concatenate([read_frames(frames, which, range(z, z + 1)) for z in numbers], axis=1)


def read_frames(frames: Frames, which: np.ndarray, rows: range) -> np.ndarray:
    """Read some rows of the frames `which`, in any order, as a contiguous array."""
    if frames.layout == "sinograms":  # there, frames are read in one piece
        stored, places = np.arange(which.min(), which.max() + 1), which - which.min()
    else:
        stored, places = np.unique(which, return_inverse=True)
    values = frames[stored].read(rows)
    return np.ascontiguousarray(values if np.array_equal(stored, which) else values[places])
