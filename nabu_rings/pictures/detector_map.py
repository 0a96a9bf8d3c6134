"""The picture of what a correction took from each detector pixel."""

import numpy as np
from PIL import ImageColor

from .drawing import INK, Sheet, resized
from .greys import sample

WIDTH, TALLEST, SHORTEST = 1100, 760, 90  # of the map, in the picture's pixels
LEFT, TOP, TEXT = 80, 40, 14
BLUE_TO_RED = ("#053061", "#4393c3", "#f7f7f7", "#d6604d", "#67001f")
# The maps whose pixels are marked: what each means, its colour, and its marker in the viewer.
MARKS = {
    "dead_pixels": ("dead in the flats", "#000000", "circle"),
    "repaired": ("replaced by the method", "#00b33c", "circle"),
    "protect": ("protected", "#7b2ff7", "square"),
    "bad_pixels": ("to mend", "#000000", "x"),
}
MAX_MARKS = 10_000


def maps_png(maps: dict[str, np.ndarray], first_row: int = 0) -> bytes:
    """Draw the map of "offsets", and mark the pixels in those of `MARKS`."""
    n_z, n_x = maps["offsets"].shape
    height = int(np.clip(WIDTH * n_z / n_x, SHORTEST, TALLEST))
    shown = resized(strongest(np.nan_to_num(maps["offsets"]), height, WIDTH), height, WIDTH)
    sheet, limit = Sheet(WIDTH + 180, height + 80), colour_limit(shown)
    sheet.image(LEFT, TOP, _colours(shown / limit))
    sheet.pen.rectangle((LEFT - 1, TOP - 1, LEFT + WIDTH, TOP + height), outline=INK)
    labels = [f"{limit:+.2%}", "0", f"{-limit:+.2%}"]
    sheet.bar(LEFT + WIDTH + 14, TOP, _colours(np.linspace(1, -1, height)), labels, TEXT)

    across = LEFT + (np.arange(n_x) + 0.5) * WIDTH / n_x
    down = TOP + (np.arange(n_z) + 0.5) * height / n_z
    for x in _ticks(n_x, 8):
        sheet.text(across[x] - 2, TOP + height, f"| column {x}", TEXT)
    for z in _ticks(n_z, height / 30):
        sheet.text(LEFT - 2, down[z], f"row {first_row + z} -", TEXT, anchor="rm")
    for i, (name, (meaning, colour, _)) in enumerate(MARKS.items()):
        if len(places := marked(maps, name)):
            sheet.text(LEFT + 200 * i, TOP - 26, f"○ {meaning}", TEXT, fill=colour)
        r = 6 if len(places) < 300 else 2
        for y, x in zip(down[places[:, 0]], across[places[:, 1]], strict=True):
            sheet.pen.ellipse((x - r, y - r, x + r, y + r), outline=colour, width=r // 4 + 1)
    return sheet.as_bytes()


def colour_limit(offsets: np.ndarray) -> float:
    """Return the offset that is drawn in full red. The few strongest pixels do not set it."""
    sizes = abs(sample(offsets))
    return float(np.percentile(sizes, 99) or sizes.max() or 0.01)


def marked(maps: dict[str, np.ndarray], name: str) -> np.ndarray:
    """List the (row, column) of a map's pixels, or as many of them as can be drawn."""
    places = np.argwhere(maps.get(name, [[]]))
    return places[:: len(places) // MAX_MARKS + 1]


def strongest(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """Shrink an image, keeping the value furthest from 0: a mean would hide single pixels."""
    highs = lows = image
    for axis, size in enumerate(np.minimum(image.shape, (height, width))):
        starts = np.arange(size) * image.shape[axis] // size
        highs = np.maximum.reduceat(highs, starts, axis)
        lows = np.minimum.reduceat(lows, starts, axis)
    return np.where(highs > -lows, highs, lows)


def _colours(values: np.ndarray) -> np.ndarray:
    """Colour values from -1 to 1."""
    stops, channels = np.linspace(-1, 1, 5), np.transpose([*map(ImageColor.getrgb, BLUE_TO_RED)])
    return np.stack([np.interp(values, stops, each) for each in channels], -1).astype(np.uint8)


def _ticks(size: int, most: float) -> range:
    steps = (n * 10**power for power in range(7) for n in (1, 2, 5))
    return range(0, size, min(step for step in steps if step * most >= size))
