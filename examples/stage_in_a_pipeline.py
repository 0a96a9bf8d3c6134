"""A small reconstruction pipeline: a detector model, chunks of rows, back-projection.

python examples/stage_in_a_pipeline.py tooth.h5 result.h5

The result has the corrected sinograms, and beside it is a picture of the middle slice.
"""

import sys
from pathlib import Path

import h5py
import numpy as np
from matplotlib.image import imsave

from nabu_rings import fit_detector, open_scan
from nabu_rings.pipeline import RingsStage

ROWS_PER_CHUNK = 32


def back_project(sinogram, degrees, axis):
    """Filtered back-projection, as plain as can be. A real pipeline has a faster one."""
    n_x = sinogram.shape[1]
    ramp = np.fft.rfftfreq(2 * n_x)
    filtered = np.fft.irfft(np.fft.rfft(sinogram, 2 * n_x) * ramp)[:, :n_x]
    y, x = np.mgrid[:n_x, :n_x] - n_x / 2
    image = np.zeros((n_x, n_x))
    for view, angle in zip(filtered, np.radians(degrees), strict=True):
        image += np.interp(axis + x * np.cos(angle) - y * np.sin(angle), np.arange(n_x), view)
    return image * np.pi / len(degrees)


path, output = sys.argv[1:]

scan = open_scan(path)
model = fit_detector(scan)  # it holds the flat-field, so the stage takes raw counts
stage = RingsStage("auto", layout="projections", defects_from=model)
_, n_z, n_x = scan.shape

with h5py.File(output, "x") as target:
    corrected = target.create_dataset("attenuation", scan.shape, "float32")
    corrected.attrs["axes"] = "theta:y:x"
    for read, kept in stage.chunks(n_z, ROWS_PER_CHUNK):
        chunk = scan.read(read.start, read.stop).astype("float32")
        transmission = stage(chunk, first_row=read.start)[:, kept]
        corrected[:, read.start + kept.start : read.start + kept.stop] = -np.log(transmission)

    # The fit looks for the axis of rotation on its way. It is NaN if it found none.
    axis = np.nan_to_num(model.maps["axis"][n_z // 2], nan=n_x / 2)
    middle = back_project(corrected[:, n_z // 2], scan.angles, axis)

low, high = np.percentile(middle, [0.5, 99.5])
imsave(Path(output).with_suffix(".png"), middle, cmap="gray", vmin=low, vmax=high)
