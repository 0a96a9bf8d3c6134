"""An output, the base class of writers, and the two ways in which they get the values."""

import math
import os
import pkgutil
import shutil
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from ..errors import OptionError, flag
from ..threads import get_num_threads
from . import record
from .frames import Frames, Images
from .raw import RawImages
from .scan import Scan
from .stacks import StackImages
from .volumes.volume import Volume

MAX_SUFFIX_LETTERS = 4


@dataclass(frozen=True)
class Target:
    """An unfinished output whose pixels are uncompressed, at known places in files.

    It takes slabs of rows, counted from the output's first. Several processes write to it at once,
    each to its own rows, and any of them can be killed at any time.
    """

    images: RawImages
    layout: str

    def write(self, rows: range, slab: np.ndarray) -> None:
        """Store float32 ``(n_angles, len(rows), n_x)``. The output's type holds them exactly."""
        if self.layout == "projections":
            self.images.write(range(len(slab)), rows.start, slab)
        else:
            self.images.write(rows, 0, slab.swapaxes(0, 1))

    def read(self, frames: range, rows: range) -> np.ndarray:
        """Read back ``(len(frames), len(rows), n_x)``, so that a resumed run can check it."""
        return Frames.whole(self.images, self.layout)[frames.start : frames.stop].read(rows)

    def shared(self) -> "Target":
        """Return a target to which several machines can write at once."""
        return replace(self, images=replace(self.images, is_shared=True))


@dataclass(frozen=True)
class Corrected:
    """The whole corrected scan, in a temporary file, for a writer that does not take slabs."""

    images: Images  # in the output's shape, layout and type
    limit: int  # the memory that the writer may use, in bytes
    progress: Callable[[int, int], object]  # called with how many items `map` has done, and of all

    def read(self, images: range, lines: range | None = None) -> np.ndarray:
        """Read some images, whole or only the given lines."""
        return self.images.values(images, lines)

    def image(self, number: int) -> np.ndarray:
        return self.read(range(number, number + 1))[0]

    def map(self, work: Callable[[Any], Any], items: Sequence, item_bytes: int = 0) -> Iterator:
        """Yield ``work(item)`` in order, using as many threads as the memory allows.

        `item_bytes` is the size of an item's values, if not one image. Compressing makes 4 copies.
        """
        item_bytes = item_bytes or math.prod(self.images.shape[1:]) * self.images.dtype.itemsize
        n_threads = get_num_threads()
        n_ahead = max(1, min(2 * n_threads, self.limit // (4 * item_bytes)))
        running: deque[Future[Any]] = deque()
        with ThreadPoolExecutor(n_threads) as pool:
            for done in range(len(items)):
                following = items[done + len(running) : done + n_ahead]
                running.extend(pool.submit(work, item) for item in following)
                yield running.popleft().result()
                self.progress(done + 1, len(items))


@dataclass(frozen=True)
class Output:
    """An output to be made of the detector rows `rows` of a scan, or of the slices of a volume."""

    path: Path
    writer: "Writer"
    source: Scan | Volume
    rows: range
    dtype: np.dtype
    compression: str  # one of `formats.COMPRESSIONS`
    data_kind: str  # "counts", "transmission" or "attenuation"
    air_level: float | None  # None for attenuation, and for a copy in raw counts
    # Those of "current" and "exposure" that have been divided out of the values. A writer must
    # keep the next program from applying them again.
    normalised_by: tuple[str, ...] = ()

    @classmethod
    def copy_of(cls, volume: Volume, path: Path) -> "Output":
        """Return the output of a volume, which is always a copy like it."""
        writer, slices = copy_writer(volume.copy_writer, volume.format), range(volume.shape[0])
        writer.check_name(volume, path)
        return cls(path, writer, volume, slices, volume.dtype, "none", "attenuation", None)

    @property
    def scan(self) -> Scan:
        """The source, for a writer that takes only scans."""
        return cast(Scan, self.source)

    @property
    def frames(self) -> Frames:
        """The input's values that are corrected."""
        return self.source.projections if isinstance(self.source, Scan) else self.source.frames

    @property
    def format(self) -> str:
        return self.writer.name

    @property
    def keeps_format(self) -> bool:
        return self.format == self.source.format

    @property
    def layout(self) -> str:
        """Projections for reconstruction programs. Other formats keep the input's layout."""
        return "projections" if self.writer.holds_transmission else self.frames.layout

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape of the corrected values, in `layout`."""
        n_angles, _, n_x = self.frames.shape
        if self.layout == "projections":
            return n_angles, len(self.rows), n_x
        return len(self.rows), n_angles, n_x

    @property
    def n_bytes(self) -> int:
        """The size of the corrected values before any compression."""
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def replaced_images(self) -> np.ndarray:
        """For a copy: the numbers of the input's stored images that the corrected ones replace."""
        return self.frames.indices if self.layout == "projections" else np.arange(self.shape[0])

    @property
    def is_folder(self) -> bool:
        return self.writer.is_folder(self)

    @property
    def dataset(self) -> str | None:
        return self.writer.dataset(self)

    @property
    def beside(self) -> list[Path]:
        """The files that belong to the output and lie beside it, such as its record."""
        files = [*self.writer.side_files(self).values(), self._record_of(self.path)]
        return [file for file in files if not file.is_relative_to(self.path)]

    def own_rows(self, rows: range) -> range:
        """Count detector rows from the output's first."""
        return range(rows.start - self.rows.start, rows.stop - self.rows.start)

    def finish(self, path: Path, items: dict[str, Any], maps: dict[str, np.ndarray]) -> None:
        """Give the output at `path`, whose values are written, its side files and its record."""
        for source, target in self.writer.side_files(self).items():
            if not path.with_name(target.name).exists():
                shutil.copyfile(source, path.with_name(target.name))
        holder = self._record_of(path)
        if holder != path:
            holder.unlink(missing_ok=True)  # that of an interrupted run
        if self.is_folder:
            files = sorted(file for file in path.rglob("*") if file.is_file())
            items = items | {"files": [file.relative_to(path).as_posix() for file in files]}
        dtype = self.frames.images.dtype if self.writer.is_copy else self.dtype
        record.write(holder, self.source, items | {"shape": self.shape, "dtype": dtype.str}, maps)

    def _record_of(self, path: Path) -> Path:
        if self.writer.holds_record:
            return path
        return record.own_file(path, self.is_folder and not self.writer.is_always_folder)


class AsStored(Images):
    """The new content of an input's array: corrected images among its flats and darks, packed."""

    def __init__(self, output: Output, corrected: Images, dtype: np.dtype) -> None:
        self.old, self.new = cast(StackImages, output.frames.images), corrected
        self.replaced, self.shape, self.dtype = output.replaced_images, self.old.shape, dtype

    def values(self, images: range, lines: range | None = None, dtype: Any = None) -> np.ndarray:
        first, last = np.searchsorted(self.replaced, [images.start, images.stop])
        values = new = self.new.values(range(first, last), lines)
        if len(new) < len(images):
            values = self.old.values(images, lines)
            values[self.replaced[first:last] - images.start] = new
        return self.old.packing.pack(values, self.dtype) if self.old.packing else values


class Writer:
    """A writer of one format. A subclass implements `write`, or `create` and `open`, or all three.

    With `create` and `open`, slabs go straight into the output, from every worker. With `write`,
    they are collected in a temporary file, and the writer gets the whole scan at the end. That
    suits any library, but needs disk for both. Resuming and Dask work either way.

    `path` is always the unfinished file or folder, with the output's name, in a folder of its own.
    All that is in that folder moves to the output's place when it is complete.
    """

    suffixes: tuple[str, ...] = ()  # the endings of the output's name that suit it, in lower case
    preferred_suffixes: tuple[str, ...] = ()  # those that choose it, where formats share a suffix
    can_be_folder = False  # whether a name without one of the suffixes makes a folder
    is_always_folder = False  # whether one with them does too. The record then lies beside it
    compressions: tuple[str, ...] = ("none",)
    holds_transmission = False  # whether its readers expect projections, and take -log themselves
    holds_record = False  # whether the output is an HDF5 file, which holds the record itself
    is_copy = False  # whether the output is a copy of the input, with its type and units

    def __init__(self, name: str) -> None:
        self.name = name

    def check(self, output: Output) -> list[str]:
        """Raise a `RingsError` if the output cannot be written. Return any warnings."""
        return []

    def is_misnamed(self, path: Path) -> bool:
        """Return whether a name ends like another format: ``a.fits``, but not ``bone_1.5um``."""
        suffix = path.suffix.lower()
        letters = suffix[1:].rstrip("0123456789")
        is_word = letters.isalpha() and (len(letters) > 1 or suffix == ".h5")
        is_label = self.can_be_folder and len(letters) > MAX_SUFFIX_LETTERS  # bone.corrected/
        return is_word and not is_label and suffix not in self.suffixes

    def check_name(self, source: Scan | Volume, path: Path) -> None:
        """Raise an `OptionError` if a copy of `source` cannot have this name."""
        if self.is_misnamed(path) and path.suffix.lower() != source.path.suffix.lower():
            ending = self.suffixes[0] if source.path.is_file() else "no suffix"
            raise OptionError(f"{path.name} is no name for a copy of {self.name}: give it {ending}")

    def is_folder(self, output: Output) -> bool:
        """Return whether the output is a folder, and not one file."""
        has_suffix = output.path.suffix.lower() in self.suffixes
        return self.is_always_folder or (self.can_be_folder and not has_suffix)

    def dataset(self, output: Output) -> str | None:
        """Return the value of `dataset` with which a reader finds the corrected values."""
        return None

    def side_files(self, output: Output) -> dict[Path, Path]:
        """Map the files beside a one-file input to their copies beside the output.

        Those that the writer has not made beside `path` itself are copied as they are.
        """
        return {}

    def extra_bytes(self, output: Output) -> int:
        """Estimate the size on disk of everything but the corrected values."""
        if self.is_copy:
            return max(0, sum(map(os.path.getsize, output.source.files)) - output.n_bytes)
        # The header of each file, or a few flats and darks.
        return (
            2**13 * output.shape[0]
            if output.is_folder
            else 6 * output.n_bytes // len(output.frames)
        )

    def takes_slabs(self, output: Output) -> bool:
        """Return whether to use `create` and `open` for this output, and not `write`."""
        return type(self).create is not Writer.create and output.compression == "none"

    def create(self, path: Path, output: Output, description: dict) -> None:
        """Write everything but the corrected values. `description` says how they are made."""
        raise NotImplementedError

    def open(self, path: Path, output: Output) -> Target:
        """Return the target for what `create` made. Raise `OSError` if that is damaged."""
        raise NotImplementedError

    def write(self, path: Path, output: Output, description: dict, corrected: Corrected) -> None:
        """Write the whole output."""
        raise NotImplementedError


def copy_writer(entry: str | type | None, format: str) -> Writer:
    """Make the writer of copies that a reader names: a class, or ``"module:Class"``."""
    if entry is None:
        raise OptionError(f"{flag('like_input', True)} cannot write {format} files")
    return (pkgutil.resolve_name(entry) if isinstance(entry, str) else entry)(format)
