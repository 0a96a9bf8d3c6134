"""Writing a copy of an HDF5 scan in which only the values of the projections differ."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import numpy as np

from ...errors import OptionError, flag
from .. import record
from ..reader import first_bytes
from ..scan import ROLES, Scan
from ..writer import Corrected, Output
from . import datasets
from . import images as hdf5
from .carry_over import TreeCopy, identity, size_of_copy
from .reader import find_scans, reference_paths
from .safe_file import SafeFile
from .writer import ALIGNMENT, HdfWriter


class HdfCopyWriter(HdfWriter):
    """Frames in linked or virtual files are stored in the copy, compressed as they were there."""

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
        with hdf5.open_file(scan.path) as source:
            others = ", ".join(path for path in find_scans(source) if path != scan.dataset)
        warnings = [f"the file's other scans are copied uncorrected: {others}"] if others else []
        for role in sorted(set(ROLES) - scan.storage.overridden):
            files = [path for own in getattr(scan, role) for path in own.frames.images.files[:1]]
            if files and files[0] not in (scan.path, *self.side_files(output)):
                warnings.append(f"the {role} are in {files[0]}, which is not copied")
        return warnings

    def extra_bytes(self, output: Output) -> int:
        images = _images(output)
        with hdf5.open_file(images.path) as source:
            frames = {identity(source[path]) for path in hdf5.aliases(source, images.dataset)}
            rest = size_of_copy(source, lambda _, node: identity(node) in frames)
        rest += sum(path.stat().st_size for path in self.side_files(output))
        return rest + output.n_bytes // output.shape[0] * (images.shape[0] - output.shape[0])

    def takes_slabs(self, output: Output) -> bool:
        images = _images(output)
        with hdf5.open_file(images.path) as source:
            _, chunks, _ = hdf5.Sources(source[images.dataset]).largest
        return not chunks and images.stack.axes in [(0, 1), (0, 1, 2)] and not images.packing

    def create(self, path: Path, output: Output, description: dict[str, Any]) -> None:
        others = np.setdiff1d(range(_images(output).shape[0]), output.replaced_images).tolist()
        with _copying(path, _images(output)) as (file, data, original):
            if others:
                datasets.fill_frames(file, data, others, original)

    def write(
        self, path: Path, output: Output, description: dict[str, Any], corrected: Corrected
    ) -> None:
        source = _images(output)
        with _copying(path, source) as (file, data, _):
            read = output.stored_values(corrected, source.packing, data.dtype)
            datasets.fill(file, data, source.stack, 0, read, corrected)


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
            copy = TreeCopy(source, file, _is_record, keeps_broken_links=True)
            for alias in hdf5.aliases(source, images.dataset):
                copy.substitute(alias, data)
            copy.run()
            yield file, data, frames
    with open(path, "r+b") as written:
        written.write(first_bytes(images.path, n_user_bytes))


def _is_record(path: str, node: Any) -> bool:
    return path == f"/{record.GROUP}"
