"""NumPy's ``.npy`` files."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..errors import InputError, OptionError
from . import guesses
from .arrays import is_images
from .frames import Images, Packing
from .messages import naming_damage
from .raw import RawImages
from .reader import Reader, Wanted, first_bytes
from .scan import Scan
from .stacks import BLOCK_BYTES, Stack, StackImages, choose_stack, split_name, stacks_of
from .writer import Output, Target, Writer


class NpyWriter(Writer):
    suffixes = (".npy",)

    def create(self, path: Path, output: Output, description: dict) -> None:
        np.lib.format.open_memmap(path, "w+", output.dtype, output.shape[output.source.is_2d :])

    def open(self, path: Path, output: Output) -> Target:
        images = RawImages.in_a_row(path, _mapped(path).offset, output.shape, output.dtype)
        return Target(images, output.layout)


class NpyCopyWriter(NpyWriter):
    """The file holds nothing but the array, so its copy needs only the same type and shape."""

    is_copy = True

    def check(self, output: Output) -> list[str]:
        if output.source.dataset or output.shape != output.frames.images.shape:
            raise OptionError(f"a copy like the input cannot be of a part of {output.source.path}")
        return []


class NpyReader(Reader):
    has_datasets = True
    formats = ("npy",)
    file_suffixes = NpyWriter.suffixes
    copy_writer = NpyCopyWriter

    def accepts(self, path: Path) -> bool:
        return first_bytes(path, 6) == b"\x93NUMPY"

    def datasets(self, path: Path) -> list[str | None]:
        stacks = stacks_of(array.shape) if is_images(array := _mapped(path)) else []
        return [stack.name("") or None for stack in stacks]

    def read(self, path: Path, wanted: Wanted) -> Scan:
        array, (name, position) = _mapped(path), split_name(wanted.dataset)
        if not is_images(array):
            raise InputError(f"{path} does not hold images: it is {array.dtype} {array.shape}")
        if name:
            raise InputError(f"{path} holds one array, and nothing named {name}")
        stack = choose_stack(path, "", array.shape, position)
        images: Images = FortranImages(path, stack, array.dtype)
        if array.flags.c_contiguous:
            offset = array.offset + int(np.dot(stack.corner, array.strides))
            images = RawImages.in_a_row(path, offset, stack.shape, array.dtype)
        scan = Scan.of(path, "npy", images, wanted.layout, array.ndim == 2)
        return replace(scan, dataset=stack.name("") or None)

    def read_angles(self, path: Path, dataset: str | None) -> np.ndarray | None:
        values = _mapped(path)
        if values.size != max(values.shape, default=1) or values.dtype.kind not in "fiu":
            raise InputError(f"{path} is not a list of angles: its shape is {values.shape}")
        return guesses.in_degrees(np.array(values, float).ravel(), "", path)


def _mapped(path: Path) -> np.memmap:
    with naming_damage(path, "a NumPy array, and may be truncated"):
        return np.load(path, "r")


class FortranImages(StackImages):
    """An array that is stored column by column, as NumPy saves a transposed one."""

    def __init__(self, path: Path, stack: Stack, dtype: np.dtype) -> None:
        super().__init__(stack, dtype, Packing())
        self.files = (path,)

    def read_stored(self, images: range, lines: range, out: np.ndarray) -> None:
        column_bytes = math.prod(self.stack.array_shape[:-1]) * self.dtype.itemsize
        step = max(1, 2 * BLOCK_BYTES // column_bytes)
        for x in range(0, self.shape[2], step):
            # Mapped pages count as memory until their map is closed.
            wanted = _mapped(self.files[0])[self.stack.selection(images, lines)]
            self.stack.as_stored(out)[..., x : x + step] = wanted[..., x : x + step]
