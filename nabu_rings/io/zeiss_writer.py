"""Writing a copy of a Zeiss scan, with the new pixels in the place of the old."""

import shutil
from pathlib import Path
from typing import Any, cast

from ..errors import OptionError, flag
from .writer import Corrected, Output, Writer
from .zeiss import SUFFIXES, StreamImages


class ZeissCopyWriter(Writer):
    suffixes = SUFFIXES
    is_copy = True

    def check(self, output: Output) -> list[str]:
        if not isinstance(output.frames.images, StreamImages):
            raise OptionError(f"{flag('like_input', True)} needs Zeiss images of 4 kB or more")
        return []

    def extra_bytes(self, output: Output) -> int:
        return max(0, output.source.path.stat().st_size - output.n_bytes)

    def write(
        self, path: Path, output: Output, description: dict[str, Any], corrected: Corrected
    ) -> None:
        images = cast(StreamImages, output.frames.images)
        shutil.copyfile(output.source.path, path)
        with open(path, "r+b") as file:
            for i, image in enumerate(output.replaced_images):
                pixels = corrected.image(i).astype(images.dtype)
                for offset, piece in images.pieces(image, 0, pixels):
                    file.seek(offset)
                    file.write(piece.data)
                corrected.progress(i + 1, output.shape[0])
