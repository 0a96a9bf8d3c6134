"""The step for a reconstructed volume, and the signs that tell one from a scan.

A filter for either harms the other, and often the files do not say which they hold.
"""

import os
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError, IsVolumeError, flag
from ...io import record
from ...io.frames import Images
from ...io.guesses import RAW, SINOGRAMS, SLICE_WORDS, tokens_of
from ...io.scan import Scan
from ...io.volumes.volume import Volume
from ...preprocessing.masks import read_mask_file
from ..table import NO_RINGS, SLICES
from .step import Step

SCAN_WORDS = (RAW | SINOGRAMS) - {"ct", "tomo", "raw"}  # volumes have those names too
MIN_SIZE = 48  # smaller images say too little
MAX_PIXELS = 2**26
BORDER = 0.02  # of the size
ROUND_RIM = 0.15  # of the size: around the largest square in a round mask
AIR = 0.1  # of the contrast: how far the sides of an image may be above its darkest parts
# In projections, the sums of the lines change by less than this share of those of the columns.
STEADY_LINES = 0.3


def read_slice(volume: Volume, z: int) -> np.ndarray:
    return volume.frames.read(range(z, z + 1))[:, 0].astype(np.float32)


def make_volume_step(volume: Volume, options: dict[str, Any], backend: str) -> Step:
    """Turn a user's options into those of the deringer. The axis is found once, for all slabs."""
    from ...methods.slices import find_axis  # it is slow to import, and scans seldom need it

    options = dict(options)
    centre = options.pop("centre", None)
    if isinstance(options.get("protect"), str | os.PathLike):
        options["protect"] = read_mask_file("protect", Path(options["protect"]).expanduser()) != 0
    read_slice(volume, volume.shape[0] - 1)  # a compressed file shows only there that it is cut
    options["axis"] = axis = find_axis(lambda z: read_slice(volume, z), volume.shape, centre)
    if centre is None:
        _refuse_projections(volume, axis.is_found)
    options["rounds"] = volume.dtype.kind != "f"
    step = Step(volume, volume.frames).noting(volume.notes, volume.warnings)
    step = step.with_method(SLICES, options, backend)
    if not axis.is_found:
        return step.noting(warnings=[NO_RINGS])
    how = "as found" if centre is None else "as given"
    return step.noting([f"the centre of the rings is at Y,X = {axis}, {how}"])


def refuse_slices(scan: Scan) -> None:
    """Raise an `InputError` if a scan has nothing that says it is one, and looks like slices."""
    if "layout" in scan.storage.overridden or scan.flats or scan.darks or scan.angles is not None:
        return
    if sign := _sign_of_slices(scan):
        raise IsVolumeError(
            f"{scan.path} seems to hold reconstructed slices, since {sign}: use `nabu-rings"
            f" slices`. If it holds projections or sinograms, say which with {flag('layout')}"
        )


def _refuse_projections(volume: Volume, has_centre: bool) -> None:
    """Raise an `InputError` unless something shows that a volume holds slices."""
    from ...methods.slices.centre import has_rings

    words = _words(volume.dataset, volume.images)
    if volume.is_stated or words & SLICE_WORDS or record.find(volume.path):
        return
    image, change = _look(volume.images)
    turns = change < STEADY_LINES
    is_like_slices = has_centre or volume.spacing[0] or _is_surrounded_by_air(image)
    # A detector's round field of view gives a centre too, and its edge looks like a ring.
    if np.ptp(image[[0, -1]][:, [0, -1]]) == 0:
        turns = change < 2 * STEADY_LINES  # the sample moves in and out of view
        rows, columns = (int(ROUND_RIM * size) for size in image.shape)
        image = image[rows : len(image) - rows, columns : image.shape[1] - columns].copy()
    if not is_like_slices or ((turns or words & SCAN_WORDS) and not has_rings(image)):
        raise InputError(
            f"no rings were found in {volume.path}, and it could hold projections: if so, use"
            f" `nabu-rings correct`. If it holds slices, give {flag('centre')}"
        )


def _sign_of_slices(scan: Scan) -> str | None:
    from ...methods.slices.centre import has_rings, has_round_mask

    if (own := record.read(scan.path)) and own.method == "slices":
        return "its record says so"
    images, words = scan.projections.images, _words(scan.dataset, scan.projections.images)
    _, height, width = images.shape
    if scan.data_kind or min(height, width) < MIN_SIZE or height * width > MAX_PIXELS:
        return None
    if height == width and words & SLICE_WORDS and not words & (RAW | SINOGRAMS):
        return "it is named so"
    image, change = _look(images)
    if change < STEADY_LINES:
        return None
    if has_round_mask(image):
        return "its images have a round mask"
    if _is_surrounded_by_air(image):
        return "its sample has air on all sides"
    return "its images have rings" if has_rings(image) else None


def _words(dataset: str | None, images: Images) -> set[str]:
    return set(tokens_of(f"{dataset or ''} {images.files[0].stem if images.files else ''}"))


def _look(images: Images) -> tuple[np.ndarray, float]:
    """Return the middle image, and the change of the lines' sums over that of the columns'.

    A turning sample moves along the lines, and each line keeps its sum of attenuation.
    """
    n_images, height, width = images.shape
    image, by_line, by_column = np.empty((height, width), np.float32), [], []
    with np.errstate(all="ignore"):
        for sixths in (1, 2, 4, 3):  # one at a time, to spare memory
            number = n_images * sixths // 6
            images.read(range(number, number + 1), range(height), image[None])
            image[~np.isfinite(image)] = 0
            views = [image, np.log(image)]  # it may be attenuation, or counts
            by_line.append([view.mean(axis=1, dtype=float) for view in views])
            by_column.append([view.mean(axis=0, dtype=float) for view in views])
        # The mean of a long line is steadier than that of a short column, whatever it shows.
        shares = _change(by_line) / _change(by_column) / min(1, height / width) ** 0.5
    return image, np.fmin.reduce(shares) if height > 1 else np.inf


def _change(profiles: list[list[np.ndarray]]) -> np.ndarray:
    return np.std(profiles - np.mean(profiles, axis=0), axis=-1).mean(axis=0)


def _is_surrounded_by_air(image: np.ndarray) -> bool:
    """In a sinogram the sample is in every line, and in a projection its holder leaves the view."""
    rows, columns = (min(size, max(2, int(BORDER * size))) for size in image.shape)
    height, width = image.shape[0] // rows, image.shape[1] // columns
    blocks = image[: height * rows, : width * columns].reshape(height, rows, width, columns)
    means = blocks.mean(axis=(1, 3))
    border = np.concatenate([means[0], means[-1], means[:, 0], means[:, -1]])
    air, sample = np.median(border), np.percentile(means, 98)
    return bool(np.percentile(abs(border - air), 99) < AIR * (sample - air))
