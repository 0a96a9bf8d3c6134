"""Volumes that are one block of voxels, plain or compressed, behind a header or beside one."""

import bz2
import math
import os
import re
import struct
import zlib
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any, cast

import numpy as np

from ...errors import InputError, OptionError
from ..frames import Images
from ..messages import naming_damage
from ..paths import ending
from ..raw import RawImages, copy_around
from ..reader import first_bytes
from ..writer import Corrected, Output, Target, Writer

WINDOW_BITS = {"gzip": 31, "zlib": 15}  # how zlib is told the two apart
PIECE_BYTES = 2**20
# A compressed stream is entered at the last of these marks before the slice that is wanted.
MIN_MARK_BYTES, MAX_MARKS = 2**23, 1000


class Block(Images):
    """Voxels in the order z, y, x, from the byte `offset` of a file on. With -1, they end the file.

    `sizes` begins with x. `packing` is "raw", "gzip", "zlib", "bzip2" or "text". `skip` counts the
    bytes that come before the voxels inside a compressed stream.
    """

    # All the voxels, if they are packed in a way that cannot be read in parts.
    loaded: np.ndarray | None = None

    def __init__(
        self, path: Path, offset: int, sizes: Any, dtype: Any, packing: str = "raw", skip: int = 0
    ) -> None:
        n_x, n_y, n_z, *others = *map(int, sizes), 1, 1
        self.shape, self.dtype = (n_z, n_y, n_x), (dtype := np.dtype(dtype))
        self.path, self.files, self.packing, self.skip = path, (path,), packing, skip
        if dtype.kind not in "fiu" or len(sizes) < 2 or min(n_x, n_y, n_z) < 1:
            raise InputError(f"{path} is not a grey-level image: it is {dtype} {tuple(sizes)}")
        if math.prod(others) != 1:
            raise InputError(f"{path} holds several volumes or colours: save each one on its own")
        if not path.is_file():
            raise InputError(f"{path} should hold the voxels, and is missing")
        size, self.n_bytes = path.stat().st_size, n_z * n_y * n_x * dtype.itemsize
        if packing == "raw" and size < (needed := max(offset, 0) + self.n_bytes):
            raise InputError(f"{path} is truncated: it has {size} bytes, and needs {needed}")
        self.offset = size - self.n_bytes if offset < 0 else offset

    def plain_in(self, path: Path) -> RawImages:
        """Locate voxels that are not packed, in this file or in a copy of it."""
        return RawImages.in_a_row(path, self.offset, self.shape, self.dtype)

    def read(self, images: range, lines: range, out: np.ndarray) -> None:
        if self.loaded is not None:
            out[...] = self.loaded.reshape(self.shape)[images][:, lines]
        elif self.packing == "raw":
            self.plain_in(self.path).read(images, lines, out)
        else:
            size, pending, done = self.n_bytes // self.shape[0], bytearray(), 0
            for piece in self.unpack(*(self.skip + z * size for z in (images.start, images.stop))):
                pending += piece
                while len(pending) >= size:
                    image = np.frombuffer(pending[:size], self.dtype).reshape(self.shape[1:])
                    out[done], done = image[lines.start : lines.stop], done + 1
                    del pending[:size]

    def unpack(self, start: int, stop: int) -> Iterator[bytes]:
        """Yield the bytes ``start:stop`` of the stream, unpacked. At its end, test its checksum."""
        end = self.skip + self.n_bytes
        step, bits = max(MIN_MARK_BYTES, end // MAX_MARKS), WINDOW_BITS[self.packing]
        with naming_damage(self.path, self.packing), open(self.path, "rb") as file:
            marks = _marks(self.path, (stat := self.path.stat()).st_mtime_ns, stat.st_size)
            marks.setdefault(0, (0, self.offset, zlib.decompressobj(bits)))
            usable = (mark for mark in list(marks.values()) if mark[0] <= start)
            position, place, state = max(usable, key=lambda mark: mark[0])
            file.seek(place)
            state = state.copy()
            while position < stop or (stop == end and not state.eof):
                state = zlib.decompressobj(bits) if state.eof else state  # gzip files can be joined
                packed = file.read(PIECE_BYTES)
                piece = state.decompress(packed, 4 * PIECE_BYTES)
                if not (packed or piece or state.eof):
                    raise InputError(f"{self.path} is truncated")
                file.seek(-len(state.unused_data or state.unconsumed_tail), os.SEEK_CUR)
                yield piece[max(0, start - position) : max(0, stop - position)]
                position += len(piece)
                if position // step not in marks and not state.eof:
                    marks[position // step] = position, file.tell(), state.copy()


@lru_cache(maxsize=4)
def _marks(*file: object) -> dict[int, tuple[int, int, Any]]:
    """Keep a file's marks: the place in the stream and in the file, and zlib's state there."""
    return {}


class BlockWriter(Writer):
    """Copies the headers, and writes the new voxels as the old ones were stored."""

    is_copy = True
    # Matches the entry of a header that names the file of voxels. Its group is all before the name.
    data_entry: bytes | None = None

    def edit_header(self, header: bytes, n_packed: int) -> bytes:
        """Put in the size of the compressed voxels. The length must not depend on that size."""
        return header

    def check_name(self, source: Any, path: Path) -> None:
        if ending(path).lower() not in [ending(file).lower() for file in source.files]:
            raise OptionError(f"a copy of {source.path.name} must end in {ending(source.path)}")

    def side_files(self, output: Output) -> dict[Path, Path]:
        targets = _targets(output.path, output)
        return {old: new for old, new in targets.items() if new != output.path}

    def takes_slabs(self, output: Output) -> bool:
        return _block(output).packing == "raw"

    def create(self, path: Path, output: Output, description: dict) -> None:
        block = _block(output)
        copy_around(block.path, _targets(path, output)[block.path], [(block.offset, block.n_bytes)])
        self._write_headers(path, output, output.n_bytes)

    def open(self, path: Path, output: Output) -> Target:
        block = _block(output)
        data = _targets(path, output)[block.path]
        if data.stat().st_size != block.path.stat().st_size:
            raise OSError(f"{data} is not a whole copy of {block.path}")
        return Target(block.plain_in(data), output.layout)

    def write(self, path: Path, output: Output, description: dict, corrected: Corrected) -> None:
        block = _block(output)
        header = first_bytes(block.path, block.offset)
        with open(_targets(path, output)[block.path], "wb") as new:
            start = new.write(self.edit_header(header, 0))
            new.writelines(_packed(block, corrected))
            n_packed = new.tell() - start
            new.seek(0)
            new.write(self.edit_header(header, n_packed))
        self._write_headers(path, output, n_packed)

    def _write_headers(self, path: Path, output: Output, n_packed: int) -> None:
        """Write the headers that are files of their own."""
        targets = _targets(path, output)
        name = os.fsencode(targets.pop(_block(output).path).name)
        for old, new in targets.items():
            header = self.edit_header(old.read_bytes(), n_packed)
            if self.data_entry:
                header = re.sub(self.data_entry, lambda entry: entry[1] + name, header, count=1)
            new.write_bytes(header)


def _block(output: Output) -> Block:
    return cast(Block, output.frames.images)


def _targets(path: Path, output: Output) -> dict[Path, Path]:
    """Map each file of the volume to its copy, which is `path` or is named like it."""
    stem = path.name.removesuffix(ending(path))
    targets = {file: path.with_name(stem + ending(file)) for file in output.source.files}
    return {old: path if t.name.lower() == path.name.lower() else t for old, t in targets.items()}


def _packed(block: Block, corrected: Corrected) -> Iterator[bytes]:
    """Yield the corrected voxels, packed as those of `block` are."""
    images = (corrected.image(z).astype(block.dtype) for z in range(block.shape[0]))
    if block.packing == "text":
        yield from (f"{' '.join(map(str, line))}\n".encode() for image in images for line in image)
    elif block.packing == "bzip2":
        packer = bz2.BZ2Compressor()
        yield from (packer.compress(image.data) for image in images)
        yield packer.flush()
    else:
        yield from _deflated(block, corrected)


def _deflated(block: Block, corrected: Corrected) -> Iterator[bytes]:
    """Compress the slices in several threads, and join them into one stream, as pigz does."""

    def deflate(data: bytes, bits: int = -15) -> tuple[bytes, bytes]:
        packer = zlib.compressobj(1, wbits=bits)
        return data, packer.compress(data) + packer.flush(zlib.Z_SYNC_FLUSH)

    def deflate_slice(z: int) -> tuple[bytes, bytes]:
        return deflate(corrected.image(z).astype(block.dtype, copy=False).tobytes())

    is_gzip = block.packing == "gzip"
    add, checksum = (zlib.crc32, 0) if is_gzip else (zlib.adler32, 1)
    first = deflate(b"".join(block.unpack(0, block.skip)), WINDOW_BITS[block.packing])
    for data, packed in chain([first], corrected.map(deflate_slice, range(block.shape[0]))):
        checksum = add(data, checksum)
        yield packed
    length = (block.skip + block.n_bytes) % 2**32
    yield b"\x03\x00"  # an empty last block
    yield struct.pack("<II", checksum, length) if is_gzip else struct.pack(">I", checksum)
