"""Writing a copy of an HDF5 scan in which only the values of the projections differ."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import h5py
import numpy as np

from ...errors import OptionError, flag
from .. import record
from ..frames import runs
from ..reader import first_bytes
from ..scan import Scan
from ..writer import Corrected, Output, Target, Writer
from . import datasets
from . import images as hdf5
from .carry_over import TreeCopy, identity, size_of_copy
from .reader import find_scans, reference_paths
from .safe_file import SafeFile
from .writer import ALIGNMENT, SUFFIXES, contiguous_images


class HdfCopyWriter(Writer):
    """Frames in linked or virtual files are stored in the copy, compressed as they were there."""

    suffixes = SUFFIXES
    holds_record = True
    is_copy = True

    def dataset(self, output: Output) -> str | None:
        return output.source.dataset

    def side_files(self, output: Output) -> dict[Path, Path]:
        if not isinstance(output.source, Scan):
            return {}
        pairs = zip(reference_paths(output.scan.path), reference_paths(output.path), strict=True)
        return {source: target for source, target in pairs if source.is_file()}

    def check(self, output: Output) -> list[str]:
        if not isinstance(output.frames.images, hdf5.HdfImages):
            raise OptionError(f"{flag('like_input', True)} cannot write {output.format} files")
        if not isinstance(output.source, Scan):
            return []
        scan, warnings = output.scan, []
        copied = {scan.path, *self.side_files(output)}
        with hdf5.open_file(scan.path) as source:
            if others := [path for path in find_scans(source) if path != scan.dataset]:
                warnings.append(
                    f"the file's other scans are copied uncorrected: {', '.join(others)}"
                )
        for role in ("flats", "darks"):
            files = [path for s in getattr(scan, role) for path in s.frames.images.files[:1]]
            if role not in scan.storage.overridden and files and files[0] not in copied:
                warnings.append(f"the {role} are in {files[0]}, which is not copied")
        return warnings

    def extra_bytes(self, output: Output) -> int:
        images, n_corrected = _images(output), output.shape[0]
        other_frames = (images.shape[0] - n_corrected) * images.shape[1] * images.shape[2]
        with hdf5.open_file(images.path) as source:
            frames = {identity(source[path]) for path in hdf5.aliases(source, images.dataset)}
            rest = size_of_copy(source, lambda _, node: identity(node) in frames)
        rest += sum(path.stat().st_size for path in self.side_files(output))
        return rest + other_frames * images.dtype.itemsize

    def takes_slabs(self, output: Output) -> bool:
        images = _images(output)
        with (
            hdf5.open_file(images.path) as source,
            hdf5.main_source(source[images.dataset]) as data,
        ):
            return not data.chunks and images.axes == (0, 1, 2) and not images.packing

    def create(self, path: Path, output: Output, description: dict[str, Any]) -> None:
        _copy(path, output, lambda file, data: _copy_other_frames(file, data, output))

    def open(self, path: Path, output: Output) -> Target:
        images, indices = _images(output), output.replaced_images
        n_others = images.shape[0] - len(indices)
        pixels = contiguous_images(path, images.dataset, output, n_others, indices)
        return Target(pixels, output.layout)

    def write(
        self, path: Path, output: Output, description: dict[str, Any], corrected: Corrected
    ) -> None:
        source, indices = _images(output), output.replaced_images
        # For each stored image, its number among the corrected ones, or -1.
        numbers = np.full(source.shape[0], -1)
        numbers[indices] = np.arange(len(indices))

        def read(images: range, lines: range) -> np.ndarray:
            values = np.empty((len(images), len(lines), source.shape[2]), source.dtype)
            wanted = numbers[images.start : images.stop]
            for run in runs((wanted >= 0).astype(int), step=0):
                if (first := int(wanted[run.start])) < 0:
                    source.read(images[run], lines, values[run])
                else:
                    values[run] = corrected.read(range(first, first + len(images[run])), lines)
            return source.packing.pack(values, stored_type) if source.packing else values

        with hdf5.open_file(source.path) as file:
            stored_type = file[source.dataset].dtype
        _copy(path, output, lambda f, data: datasets.fill(f, data, read, corrected, 0, source.axes))


def _images(output: Output) -> hdf5.HdfImages:
    return cast(hdf5.HdfImages, output.frames.images)


def _copy(path: Path, output: Output, fill: Callable[[SafeFile, h5py.Dataset], None]) -> None:
    """Copy everything but the frames, and call `fill` with their empty dataset."""
    images = _images(output)
    with hdf5.open_file(images.path) as source:
        n_user_bytes = source.userblock_size  # MATLAB keeps its own header there
        settings = {"userblock_size": n_user_bytes} if n_user_bytes else ALIGNMENT
        with SafeFile(path, "w", **settings) as file:
            frames = source[images.dataset]
            with hdf5.main_source(frames) as model:
                data = datasets.create_like(file, images.dataset, frames, model, frames.shape)
            copy = TreeCopy(source, file, _is_record, keeps_broken_links=True)
            for alias in hdf5.aliases(source, images.dataset):
                copy.substitute(alias, data)
            copy.run()
            fill(file, data)
    with open(path, "r+b") as written:
        written.write(first_bytes(images.path, n_user_bytes))


def _is_record(path: str, node: Any) -> bool:
    return path == f"/{record.GROUP}"


def _copy_other_frames(file: SafeFile, data: h5py.Dataset, output: Output) -> None:
    source = _images(output)
    n_images, n_lines, n_x = source.shape
    step = max(1, datasets.TARGET_CHUNK_BYTES // (n_x * source.dtype.itemsize))
    others = np.setdiff1d(np.arange(n_images), output.replaced_images).tolist()
    with hdf5.open_file(source.path) as original:
        frames = original[source.dataset]
        for image, top in itertools.product(others, range(0, n_lines, step)):
            data[image, top : top + step] = frames[image, top : top + step]
            file.check()
