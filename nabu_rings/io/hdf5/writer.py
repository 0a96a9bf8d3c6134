"""Writing plain HDF5 and copies of HDF5 files, and the base of the other writers of HDF5."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import h5py
import numpy as np

from ...errors import OptionError, flag
from .. import arrays, formats, record
from ..frames import PACKING_ATTRIBUTES
from ..paths import reference_paths
from ..raw import RawImages
from ..reader import first_bytes
from ..scan import ROLES, Scan
from ..writer import AsStored, Corrected, Output, Target, Writer
from . import datasets
from . import images as hdf5
from .carry_over import Selection, TreeCopy, identity
from .safe_file import SafeFile

# The corrected values start on a page of the disk.
ALIGNMENT = {"alignment_threshold": 2**16, "alignment_interval": 4096}
# Attributes of the raw frames that are not true of the corrected ones.
RANGE_ATTRIBUTES = ("valid_min", "valid_max", "min", "max", "NDArrayDimOffset", *PACKING_ATTRIBUTES)
STALE_ATTRIBUTES = (*RANGE_ATTRIBUTES, "units", "unit")
# A list can have the length of an axis by chance. Then its name decides.
MAX_CHANCE_LENGTH = 4
ROW_NAMES = re.compile(r"(^|_)(rows?|[yz]|vertical|height)(_|$)(?!trans)", re.IGNORECASE)
PIXEL_NAMES = re.compile(r"^[xyz]$|(^|_)(rows?|col(umn)?s?|pixels?)(_|$)", re.IGNORECASE)


class HdfWriter(Writer):
    """One dataset in the input's layout and units. A subclass has its `dataset` and `lay_out`."""

    suffixes = (".h5", ".hdf5", ".hdf", ".he5", ".nx", ".nxs")
    compressions = formats.COMPRESSIONS
    holds_record = True
    # The number of frames that come before the projections in the dataset.
    n_leading = 0

    def dataset(self, output: Output) -> str | None:
        return output.source.dataset if output.keeps_format else "/data"

    def lay_out(self, file: SafeFile, output: Output, copy: TreeCopy | None) -> None:
        """Write all but the corrected values, whose dataset exists. Run `copy`, if there is one."""
        data = file[output.dataset]
        if copy:
            copy.run()
        # The columns are always the last axis here, whatever they were in the input.
        _, stack = arrays.oriented(hdf5.stack_of(data), arrays.axis_names(data))
        if data.ndim == 3 and (not copy or stack.axes != (0, 1, 2)):
            data.attrs["axes"] = "theta:y:x" if output.layout == "projections" else "y:theta:x"

    def places(self, output: Output) -> np.ndarray:
        """Return the numbers of the corrected images in the dataset."""
        return self.n_leading + np.arange(output.shape[0])

    def create(self, path: Path, output: Output, description: dict) -> None:
        with SafeFile(path, "w", **ALIGNMENT) as file:
            self._start(file, output)

    def open(self, path: Path, output: Output) -> Target:
        with hdf5.open_file(path) as file:
            data, places = hdf5.follow(file, str(output.dataset)), self.places(output).tolist()
            offset, dtype, shape = data.id.get_offset(), data.dtype, hdf5.stack_of(data).shape
        if offset is None or shape[0] <= places[-1] or shape[1:] != output.shape[1:]:
            raise OSError(f"{path} was not laid out for this output")
        stored = RawImages.in_a_row(path, offset, shape, dtype).places
        images = RawImages(tuple(stored[i] for i in places), output.shape, dtype)
        return Target(images, output.layout)

    def write(self, path: Path, output: Output, description: dict, corrected: Corrected) -> None:
        with SafeFile(path, "w", **ALIGNMENT) as file:
            data = self._start(file, output)
            datasets.fill(file, data, hdf5.stack_of(data), corrected, self.n_leading)

    def _start(self, file: SafeFile, output: Output) -> h5py.Dataset:
        scan, (n_images, height, width) = output.scan, output.shape
        shape: tuple[int, ...] = self.n_leading + n_images, height, width
        shape = shape[1:] if scan.is_2d and not self.holds_transmission else shape
        data = datasets.create(file, str(output.dataset), shape, output.dtype, output.compression)
        if not output.keeps_format:
            self.lay_out(file, output, None)
            return data
        with hdf5.open_file(scan.path) as source:
            select = _selector(output, self.n_leading)
            copy = TreeCopy(source, file, _raw_data_filter(source, output), select)
            keeps_units = not (scan.flats or self.holds_transmission) and output.dtype.kind == "f"
            for path in hdf5.aliases(source, str(scan.dataset)):
                copy.substitute(path, data, RANGE_ATTRIBUTES if keeps_units else STALE_ATTRIBUTES)
            self.lay_out(file, output, copy)
        return data


def _raw_data_filter(source: h5py.File, output: Output) -> Callable[[str, Any], bool]:
    """Return a test for what is not carried over: raw frames, other scans and an old record."""
    scan = output.scan
    own_top = "/" + str(scan.dataset).split("/")[1]
    others = list(scan.storage.other_scans)
    left_out = {"/" + path.split("/")[1] for path in others} - {own_top} | {f"/{record.GROUP}"}
    stacks = [own.images for own in scan.all_frames if isinstance(own.images, hdf5.HdfImages)]
    paths = others + [own.dataset for own in stacks if own.path == scan.path]
    nodes = [hdf5.get(source, path) for path in paths]
    raw = {identity(node) for node in nodes if node is not None}

    def leaves_out(path: str, node: Any) -> bool:
        if not isinstance(node, h5py.Dataset):
            return path in left_out
        # A single image can be a mask or a gain map.
        is_stack = node.ndim == 3 and node.shape[1:] == scan.shape[1:] and len(node) > 1
        return (is_stack and not scan.is_2d) or identity(node) in raw

    return leaves_out


def _selector(output: Output, n_leading: int) -> Callable[[str, h5py.Dataset], Selection]:
    """Return a function that cuts lists by frame, and maps by row, as the frames are cut.

    The frames that lead the projections get the values of the first projection.
    """
    scan, rows = output.scan, output.rows
    _, n_z, n_x = scan.shape
    n_frames = scan.projections.images.shape[scan.layout == "sinograms"]
    frames = scan.projections.indices[np.r_[[0] * n_leading, : scan.shape[0]].astype(int)]
    cuts_frames = not np.array_equal(frames, np.arange(n_frames))
    row_slice = slice(rows.start, rows.stop)

    def select(path: str, dataset: h5py.Dataset) -> Selection:
        name, shape = path.rpartition("/")[2], dataset.shape
        by_row = (np.array(rows), slice(None)) if len(rows) < n_z else None
        if shape[:2] == (n_z, n_x):
            return by_row
        if shape == (1, n_z, n_x):
            return (np.zeros(1, int), row_slice) if by_row else None
        if shape[0] == n_frames and not (n_frames in (n_z, n_x) and PIXEL_NAMES.search(name)):
            if by_row and shape[1:2] == (n_z,) and (n_z != n_x or ROW_NAMES.search(name)):
                return frames, row_slice
            return (frames, slice(None)) if cuts_frames else None
        is_by_chance = n_z <= MAX_CHANCE_LENGTH or n_z in (n_x, scan.shape[0])
        return by_row if shape[0] == n_z and (not is_by_chance or ROW_NAMES.search(name)) else None

    return select


class HdfCopyWriter(HdfWriter):
    """A copy in which only the values of the projections differ.

    Frames in linked or virtual files are stored in the copy, compressed as they were there.
    """

    is_copy = True

    def places(self, output: Output) -> np.ndarray:
        return output.replaced_images

    def side_files(self, output: Output) -> dict[Path, Path]:
        pairs = zip(reference_paths(output.source.path), reference_paths(output.path), strict=True)
        return {old: new for old, new in pairs if isinstance(output.source, Scan) and old.is_file()}

    def check(self, output: Output) -> list[str]:
        if not isinstance(output.frames.images, hdf5.HdfImages):
            raise OptionError(f"{flag('like_input', True)} cannot write {output.format} files")
        if not isinstance(scan := output.source, Scan):
            return []
        others = ", ".join(scan.storage.other_scans)
        warnings = [f"the file's other scans are copied uncorrected: {others}"] if others else []
        for role in sorted(set(ROLES) - scan.storage.overridden):
            files = [path for own in getattr(scan, role) for path in own.frames.images.files[:1]]
            if files and files[0] not in (scan.path, *self.side_files(output)):
                warnings.append(f"the {role} are in {files[0]}, which is not copied")
        return warnings

    def takes_slabs(self, output: Output) -> bool:
        images = _images(output)
        with hdf5.open_file(images.path) as source:
            _, chunks, _ = hdf5.Sources(source[images.dataset]).largest
        return not chunks and images.stack.axes == (0, 1, 2) and not images.packing

    def create(self, path: Path, output: Output, description: dict) -> None:
        others = np.setdiff1d(range(_images(output).shape[0]), output.replaced_images).tolist()
        with _copying(path, _images(output)) as (file, data, original):
            datasets.fill_frames(file, data, others, original)

    def write(self, path: Path, output: Output, description: dict, corrected: Corrected) -> None:
        source = _images(output)
        with _copying(path, source) as (file, data, _):
            stored = replace(corrected, images=AsStored(output, corrected.images, data.dtype))
            datasets.fill(file, data, source.stack, stored)


def _images(output: Output) -> hdf5.HdfImages:
    return cast(hdf5.HdfImages, output.frames.images)


@contextmanager
def _copying(path: Path, images: hdf5.HdfImages) -> Iterator[tuple[SafeFile, Any, Any]]:
    """Copy all but the frames. Yield the new file, their empty dataset, and the original."""
    with hdf5.open_file(images.path) as source:
        n_user_bytes = source.userblock_size  # MATLAB keeps its own header there
        settings = {"userblock_size": n_user_bytes} if n_user_bytes else ALIGNMENT
        with SafeFile(path, "w", **settings) as file:
            frames = source[images.dataset]
            data = datasets.create_like(file, images.dataset, frames, frames.shape)
            copy = TreeCopy(source, file, lambda path, _: path == f"/{record.GROUP}")
            for alias in hdf5.aliases(source, images.dataset):
                copy.substitute(alias, data)
            copy.run()
            yield file, data, frames
    with open(path, "r+b") as written:
        written.write(first_bytes(images.path, n_user_bytes))
