"""Writing NumPy's ``.npy`` files."""

from pathlib import Path
from typing import Any

import numpy as np

from ..errors import OptionError
from .raw import RawImages
from .writer import Output, Target, Writer


class NpyWriter(Writer):
    suffixes = (".npy",)

    def takes_slabs(self, output: Output) -> bool:
        return True

    def create(self, path: Path, output: Output, description: dict[str, Any]) -> None:
        np.lib.format.open_memmap(path, "w+", output.dtype, output.shape[output.source.is_2d :])

    def open(self, path: Path, output: Output) -> Target:
        try:
            offset = np.load(path, "r").offset
        except (ValueError, EOFError) as error:
            raise OSError(f"{path} is damaged") from error
        return Target(RawImages.in_a_row(path, offset, output.shape, output.dtype), output.layout)


class NpyCopyWriter(NpyWriter):
    """The file holds nothing but the array, so its copy needs only the same type and shape."""

    is_copy = True

    def check(self, output: Output) -> list[str]:
        if output.source.dataset or output.shape != output.frames.images.shape:
            raise OptionError(f"a copy like the input cannot be of a part of {output.source.path}")
        return []
