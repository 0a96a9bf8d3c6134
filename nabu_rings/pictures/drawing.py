"""A picture laid out in pixels. Pillow draws it in less time than Matplotlib takes to import."""

import base64
import io
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from PIL import Image, ImageDraw, ImageFont

INK, FAINT, ALERT, ACCENT = "#1b1f24", "#59636e", "#b3400e", "#f5b400"
PLAIN, BOLD, MONO = "Sans", "Sans-Bold", "SansMono"
SVG = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {} {}"><image href="{}"/></svg>'


class Sheet:
    """Places are in pixels from the top left. `pen` draws lines and shapes."""

    def __init__(self, width: int, height: int) -> None:
        self.picture = Image.new("RGB", (width, height), "white")
        self.pen = ImageDraw.Draw(self.picture)

    def text(self, x: float, y: float, text: str, size: int, font: str = PLAIN, **how: Any) -> None:
        """Write a text. `how` is as in Pillow, such as ``fill`` and ``anchor``."""
        self.pen.text((x, y), text, how.pop("fill", INK), _font(font, size), **how)

    def text_upward(self, x: int, middle: float, text: str, size: int, font: str = PLAIN) -> None:
        line = Sheet(size * len(text), size * 5 // 4)
        line.text(line.picture.width / 2, 0, text, size, font, anchor="ma")
        mask = line.picture.convert("L").point(lambda grey: 255 - grey).rotate(90, expand=True)
        self.picture.paste(INK, (x, int(middle - mask.height / 2)), mask)

    def image(self, left: int, top: int, colours: np.ndarray) -> None:
        """Paste 8-bit greys ``(height, width)`` or colours ``(height, width, 3)``."""
        self.picture.paste(Image.fromarray(colours), (int(left), int(top)))

    def bar(self, left: int, top: int, colours: np.ndarray, labels: list[str], size: int) -> None:
        """Draw a scale with one of `colours` in each line of pixels, and evenly spaced labels."""
        self.image(left, top, np.repeat(colours[:, None], 16, axis=1))
        self.pen.rectangle((left, top, left + 16, top + len(colours)), outline=INK)
        for down, label in zip(np.linspace(0, len(colours), len(labels)), labels, strict=True):
            self.text(left + 22, top + down, label, size, anchor="lm")

    def as_bytes(self, format: str = "png") -> bytes:
        """Return a PNG, PDF or SVG file. Noisy pictures gain little from slower compression."""
        if format == "svg":
            return SVG.format(*self.picture.size, data_uri(self.as_bytes())).encode()
        if format == "png":
            unfiltered = imagecodecs.PNG.FILTER.NONE
            return bytes(imagecodecs.png_encode(np.asarray(self.picture), 1, filter=unfiltered))
        self.picture.save(file := io.BytesIO(), format, quality=95)
        return file.getvalue()


def resized(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resize by averaging or repeating pixels. A dropped column could be the stripe."""
    picture = Image.fromarray(np.ascontiguousarray(image, np.float32))
    return np.asarray(picture.resize((width, height), Image.Resampling.BOX))


def data_uri(picture: bytes, format: str = "png") -> str:
    return f"data:image/{format};base64,{base64.b64encode(picture).decode()}"


@cache
def _font(name: str, size: int) -> ImageFont.FreeTypeFont:
    """Load a font that comes with Matplotlib, since Pillow's own has few letters."""
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    folder = Path(spec.origin).with_name("mpl-data") / "fonts" / "ttf"
    return ImageFont.truetype(str(folder / f"DejaVu{name}.ttf"), size)
