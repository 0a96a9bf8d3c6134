"""The picture of what a correction took from each detector pixel."""

import numpy as np
from PIL import ImageColor

from .drawing import INK, Sheet, resized

WIDTH, TALLEST, SHORTEST = 1100, 760, 90  # of the map, in the picture's pixels
LEFT, TOP, TEXT = 80, 40, 14
BLUE_TO_RED = ("#053061", "#4393c3", "#f7f7f7", "#d6604d", "#67001f")
MARKS = {
    "dead_pixels": ("dead in the flats", "#000000"),
    "repaired": ("replaced by the method", "#00b33c"),
}
MAX_MARKS = 20_000


def maps_png(maps: dict[str, np.ndarray], first_row: int = 0) -> bytes:
    """Draw the map of "offsets", and mark the pixels in those of `MARKS`."""
    n_z, n_x = maps["offsets"].shape
    height = int(np.clip(WIDTH * n_z / n_x, SHORTEST, TALLEST))
    shown = resized(strongest(np.nan_to_num(maps["offsets"]), height, WIDTH), height, WIDTH)
    limit = float(np.percentile(abs(shown[::2, ::2]), 99) or abs(shown).max() or 0.01)
    sheet = Sheet(WIDTH + 180, height + 100)
    sheet.image(LEFT, TOP, _colours(shown / limit))
    sheet.pen.rectangle((LEFT - 1, TOP - 1, LEFT + WIDTH, TOP + height), outline=INK)
    labels = f"{limit:+.2%}", "0", f"{-limit:+.2%}"
    sheet.bar(LEFT + WIDTH + 14, TOP, _colours(np.linspace(1, -1, height)), labels, TEXT)

    across, down = (
        LEFT + (np.arange(n_x) + 0.5) * WIDTH / n_x,
        TOP + (np.arange(n_z) + 0.5) * height / n_z,
    )
    for x in range(0, n_x, _tick_step(n_x / 10)):
        sheet.pen.line((across[x], TOP + height, across[x], TOP + height + 4), INK)
        sheet.text(across[x], TOP + height + 6, str(x), TEXT, anchor="ma")
    for z in range(0, n_z, _tick_step(n_z * 30 / height)):
        sheet.text(LEFT - 2, down[z], f"{first_row + z} -", TEXT, anchor="rm")
    sheet.text(LEFT + WIDTH / 2, TOP + height + 30, "detector column", TEXT, anchor="ma")
    sheet.text_upward(8, TOP + height / 2, "row", TEXT)

    for i, (name, (meaning, colour)) in enumerate(MARKS.items()):
        if len(marked := np.argwhere(maps.get(name, False))):
            sheet.text(LEFT + 200 * i, TOP - 26, f"○ {meaning}", TEXT, fill=colour)
            r = 6 if len(marked) < 300 else 2
            for z, x in marked[:: len(marked) // MAX_MARKS + 1]:
                box = across[x] - r, down[z] - r, across[x] + r, down[z] + r
                sheet.pen.ellipse(box, outline=colour, width=r // 4 + 1)
    return sheet.as_bytes()


def _colours(values: np.ndarray) -> np.ndarray:
    """Colour values from -1 to 1."""
    stops, channels = np.linspace(-1, 1, 5), np.transpose([*map(ImageColor.getrgb, BLUE_TO_RED)])
    return np.stack([np.interp(values, stops, each) for each in channels], -1).astype(np.uint8)


def _tick_step(least: float) -> int:
    return min(n * 10**power for power in range(7) for n in (1, 2, 5) if n * 10**power >= least)


def strongest(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """Shrink an image, keeping the value furthest from 0: a mean would hide single pixels."""
    highs = lows = image
    for axis, size in enumerate((height, width)):
        if image.shape[axis] > size:
            starts = np.arange(size) * image.shape[axis] // size
            highs = np.maximum.reduceat(highs, starts, axis)
            lows = np.minimum.reduceat(lows, starts, axis)
    return np.where(highs > -lows, highs, lows)
