"""A Matplotlib figure laid out in pixels, so that images are not resampled a second time."""

import io
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Affine2D
from PIL import Image

from .greys import GreyScale

DPI = 100
INK, FAINT, ALERT, ACCENT = "#1b1f24", "#59636e", "#b3400e", "#f5b400"

# Matplotlib's settings and fonts are global, so one thread draws at a time.
_drawing = threading.RLock()
# A letter that the font lacks is drawn as a box, which says enough.
warnings.filterwarnings("ignore", "Glyph .* missing", module="nabu_rings")


class Sheet:
    """A figure on which places are in pixels from the top left."""

    def __init__(self, width: int, height: int) -> None:
        self.width, self.height = width, height
        self.figure = Figure(figsize=(width / DPI, height / DPI), dpi=DPI)
        self.pixels = Affine2D().scale(1 / DPI) + self.figure.dpi_scale_trans  # from the bottom

    def axes(self, left: float, top: float, width: float, height: float) -> Axes:
        bottom = 1 - (top + height) / self.height
        return self.figure.add_axes(
            (left / self.width, bottom, width / self.width, height / self.height)
        )

    def text(self, left: float, top: float, text: str, size: float, **looks: Any) -> None:
        looks = {"color": INK, "va": "top"} | looks
        self.figure.text(left / self.width, 1 - top / self.height, text, size=size, **looks)

    def image(self, left: float, top: float, values: np.ndarray, scale: GreyScale) -> None:
        colours = np.asarray(Image.fromarray(scale.as_bytes(values)).convert("RGBA"))
        self.figure.figimage(colours, left, self.height - top - len(values), zorder=-1)

    def grey_bar(self, left: float, top: float, height: float, scale: GreyScale) -> None:
        axes, ticks = self.axes(left, top, 16, height), np.linspace(0, 1, 5)
        greys = np.linspace(1, 0, 256)[:, None]
        axes.imshow(greys, "gray", extent=(0, 1, 0, 1), aspect="auto")
        axes.set_xticks([])
        axes.set_yticks(ticks, [f"{value:.2g}" for value in scale.value_of(ticks)], size=13)
        axes.yaxis.tick_right()

    def as_bytes(self, format: str = "png") -> bytes:
        """Return a PNG, PDF or SVG file. Noisy pictures gain little from slower compression."""
        quickly = {"pil_kwargs": {"compress_level": 1}} if format == "png" else {}
        with plain_style():
            self.figure.savefig(file := io.BytesIO(), format=format, **quickly)
        return file.getvalue()


@contextmanager
def plain_style() -> Iterator[None]:
    """Draw with Matplotlib's default settings, and take no text for a formula."""
    with _drawing, style.context(["default", {"text.parse_math": False}]):
        yield
