"""Finding the centre of the rings roughly, anywhere in a slice.

In a small patch, rings are parallel lines. Each patch votes for the points that they face.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

PATCH = 32  # pixels
N_PATCHES = 32  # at most, along each side
N_POINTS = 40  # that are voted for, along each side
N_DIRECTIONS = 60
FREQUENCIES = 0.15, 0.5  # cycles a pixel. Below, the sample is stronger than the rings
FINAL_SPACING = 4  # pixels between the points of the last round
ZOOM = 3


def vote_for_centre(image: np.ndarray) -> np.ndarray:
    """Return the point ``(y, x)`` that most of the fine lines in `image` curve around."""
    shape = np.array(image.shape)
    centre, reach = (shape - 1) / 2, shape / 2
    if shape.min() < 2 * PATCH:
        return centre
    while True:
        low = np.clip(centre - np.maximum(2 * reach, 4 * PATCH), 0, shape).astype(int)
        high = np.clip(centre + np.maximum(2 * reach, 4 * PATCH), 0, shape).astype(int)
        places, votes = _directions(image[low[0] : high[0], low[1] : high[1]])
        ys, xs = np.linspace(centre - reach, centre + reach, N_POINTS).T
        down = (places[:, 0] + low[0] - ys[:, None, None]).astype(np.float32)
        across = (places[:, 1] + low[1] - xs[:, None]).astype(np.float32)
        facing = np.rint(np.arctan2(down, across) * (N_DIRECTIONS / np.pi)).astype(np.int32)
        totals = votes[np.arange(len(votes)), facing % N_DIRECTIONS].sum(axis=-1)
        row, column = np.unravel_index(totals.argmax(), totals.shape)
        centre = np.clip([ys[row], xs[column]], -PATCH, shape + PATCH)
        if 2 * reach.max() <= FINAL_SPACING * N_POINTS:
            return centre
        reach = reach / ZOOM


def _directions(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the middle of each patch, and how much its power stands out in each direction."""
    strides = np.maximum(np.array(image.shape) // N_PATCHES, PATCH // 2)
    patches = sliding_window_view(image, (PATCH, PATCH))[:: strides[0], :: strides[1]]
    places = np.indices(patches.shape[:2]).reshape(2, -1).T * strides + (PATCH - 1) / 2
    patches = patches.reshape(-1, PATCH, PATCH)
    patches = np.nan_to_num(patches - patches.mean(axis=(1, 2), keepdims=True), posinf=0, neginf=0)
    window = np.hanning(PATCH + 2)[1:-1].astype(np.float32)
    amplitudes = abs(fft.rfft2(patches * np.outer(window, window)))

    down, across = np.meshgrid(fft.fftfreq(PATCH), fft.rfftfreq(PATCH), indexing="ij")
    used = (np.hypot(down, across) > FREQUENCIES[0]) & (np.hypot(down, across) < FREQUENCIES[1])
    amplitudes, down, across = amplitudes[:, used], down[used], across[used]
    amplitudes /= amplitudes.mean(axis=1, keepdims=True) + 1e-30
    amplitudes /= amplitudes.mean(axis=0) + 1e-30
    angles = np.arange(N_DIRECTIONS)[:, None] * np.pi / N_DIRECTIONS
    on_line = np.maximum(1 - PATCH * abs(down * np.cos(angles) - across * np.sin(angles)), 0)
    votes = np.einsum("pf,df->pd", amplitudes, on_line / on_line.sum(axis=1, keepdims=True))
    votes -= votes.mean(axis=1, keepdims=True)
    # One sharp edge must not outvote many faint rings.
    return places, np.minimum(votes, 2 * votes.std())
