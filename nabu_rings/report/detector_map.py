"""The picture of what a correction took from each detector pixel."""

from typing import Any

import numpy as np

from .drawing import Sheet, plain_style

WIDTH, TALLEST, SHORTEST = 1100, 760, 90  # of the map, in the picture's pixels
MARKS = {
    "dead_pixels": ("dead in the flats", "#000000", "s"),
    "repaired": ("replaced by the method", "#00b33c", "o"),
}
MAX_MARKS = 20_000


@plain_style()
def maps_png(maps: dict[str, np.ndarray], first_row: int = 0) -> bytes:
    """Draw the map of "offsets", and mark the pixels in those of `MARKS`. One row is a curve."""
    removed = maps["offsets"]
    n_z, n_x = removed.shape
    height = 220 if n_z == 1 else int(np.clip(WIDTH * n_z / n_x, SHORTEST, TALLEST))
    sheet = Sheet(WIDTH + 220, height + 110)
    axes = sheet.axes(90, 40, WIDTH, height)
    percent, label = 100 * removed, "removed (%)"
    if n_z == 1:
        axes.plot(percent[0], linewidth=0.8)
        axes.set(ylabel=label, xlim=(-0.5, n_x - 0.5))
    else:
        shown = strongest(percent, height, WIDTH)
        limit = float(np.percentile(abs(shown), 99)) or float(abs(shown).max()) or 1.0
        extent = (-0.5, n_x - 0.5, first_row + n_z - 0.5, first_row - 0.5)
        image = axes.imshow(
            shown, "RdBu_r", vmin=-limit, vmax=limit, extent=extent, interpolation="nearest"
        )
        axes.set(ylabel="detector row", aspect="auto")
        axes.locator_params(integer=True)
        bar = sheet.figure.colorbar(image, sheet.axes(WIDTH + 104, 40, 14, height))
        bar.ax.set_title("%", size=10)
    axes.set_xlabel("detector column")

    for name, (meaning, colour, marker) in MARKS.items():
        z, x = np.nonzero(maps.get(name, np.zeros((0, 0))))
        if len(x):
            step = len(x) // MAX_MARKS + 1
            y = percent[0, x] if n_z == 1 else z + first_row
            size = 11 if len(x) < 300 else 4
            looks: dict[str, Any] = {"mec": colour, "mfc": "none", "ms": size, "mew": size / 6}
            axes.plot(x[::step], y[::step], marker, label=meaning, clip_on=False, **looks)
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False, borderpad=0)
    return sheet.as_bytes()


def strongest(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """Shrink an image, keeping the value furthest from 0: a mean would hide single pixels."""
    highs = lows = image
    for axis, size in enumerate((height, width)):
        if image.shape[axis] > size:
            starts = np.arange(size) * image.shape[axis] // size
            highs = np.maximum.reduceat(highs, starts, axis)
            lows = np.minimum.reduceat(lows, starts, axis)
    return np.where(highs > -lows, highs, lows)
