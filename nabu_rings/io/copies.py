"""Copying image files, or a folder of them, with corrected pixels in the place of the old."""

import math
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ..errors import OptionError, flag
from . import record
from .folders.grouping import subfolders
from .folders.series import grouped
from .planes import Plane, planes_of
from .raw import RawImages, copy_around
from .scan import Scan
from .side_files import is_settings
from .writer import Corrected, Output, Target, Writer

# The planes of one file in turn, each with the pixels to store.
NewPixels = Iterable[tuple[Plane, np.ndarray]]


class CopyWriter(Writer):
    """Copies files of headers and plain pixels. For other files, override `rewrite`.

    Every other file of the scan's folder is copied as it is.
    """

    is_copy = can_be_folder = True
    # Whether `rewrite` takes planes that are compressed.
    can_compress = False

    def rewrite(self, source: Path, target: Path, pixels: NewPixels) -> None:
        """Copy one file, with new pixels."""
        shutil.copyfile(source, target)
        with open(target, "r+b") as file:
            for plane, values in pixels:
                file.seek(plane.offset or 0)
                file.write(values.data)

    def is_folder(self, output: Output) -> bool:
        return not output.source.path.is_file()

    def check(self, output: Output) -> list[str]:
        if output.is_folder and output.path.suffix.lower() in self.suffixes:
            raise OptionError(f"the copy of a folder is a folder: leave out {output.path.suffix}")
        for plane in planes_of(output.frames):
            if plane.offset is None and not self.can_compress:
                raise OptionError(f"{flag('like_input', True)} cannot copy compressed {plane.path}")
        root, files = _root(output), output.source.files if output.is_folder else []
        outside = [file for file in files if not file.is_relative_to(root)]
        return [f"files outside {root}, such as {file}, are not copied" for file in outside[:1]]

    def extra_bytes(self, output: Output) -> int:
        own = {plane.path for plane in planes_of(output.frames)}
        others = self.targets(output.path, output).keys() - own
        return sum(path.stat().st_size for path in others) + 2**13 * len(own)

    def takes_slabs(self, output: Output) -> bool:
        planes = planes_of(output.frames)
        is_plain = all(plane.offset is not None and not plane.packing for plane in planes)
        is_uniform = len({plane.stored for plane in planes}) == 1
        return is_plain and is_uniform and len(planes) == output.shape[0]

    def create(self, path: Path, output: Output, description: dict) -> None:
        targets = self._copy_other_files(path, output)
        for planes in grouped(planes_of(output.frames), lambda plane: plane.path):
            size = math.prod(planes[0].shape) * planes[0].stored.itemsize
            holes = [(plane.offset or 0, size) for plane in planes]
            copy_around(planes[0].path, targets[planes[0].path], holes)

    def open(self, path: Path, output: Output) -> Target:
        targets, planes = self.targets(path, output), planes_of(output.frames)
        for source, target in targets.items():
            if target.stat().st_size != source.stat().st_size:
                raise OSError(f"{target} is not a whole copy of {source}")
        places = tuple((targets[plane.path], plane.offset or 0) for plane in planes)
        return Target(RawImages(places, output.shape, planes[0].stored), output.layout)

    def write(self, path: Path, output: Output, description: dict, corrected: Corrected) -> None:
        targets, planes = self._copy_other_files(path, output), planes_of(output.frames)
        height = planes[0].shape[0]

        def pixels(i: int) -> tuple[Plane, np.ndarray]:
            image, top = divmod(i * height, output.shape[1])  # a joined frame has several planes
            values = corrected.read(range(image, image + 1), range(top, top + height))[0]
            return planes[i], planes[i].packing.pack(values, planes[i].stored)

        def rewrite(numbers: list[int]) -> None:
            source = planes[numbers[0]].path
            in_order = sorted(numbers, key=lambda i: planes[i].number)
            self.rewrite(source, targets[source], map(pixels, in_order))

        by_file = grouped(range(len(planes)), lambda i: planes[i].path)
        image_bytes = math.prod(output.shape[1:]) * max(4, output.dtype.itemsize)
        list(corrected.map(rewrite, by_file, image_bytes))

    def targets(self, path: Path, output: Output) -> dict[Path, Path]:
        """Map each file to copy to its place in the output at `path`."""
        source, root = output.source, _root(output)
        if not output.is_folder:
            return {source.path: path}
        if source.path.is_dir():
            files = _files_below(root, output.path.resolve())
        else:  # beside a pattern, other images and other settings are not the scan's
            endings = {*self.suffixes, output.frames.images.files[0].suffix.lower()}
            files = [file for file in _files_in(root) if file.suffix.lower() not in endings]
            files = [file for file in files if not (isinstance(source, Scan) and is_settings(file))]
            files += [file for file in source.files if file.is_relative_to(root)]
        return {file: path / file.relative_to(root) for file in files}

    def _copy_other_files(self, path: Path, output: Output) -> dict[Path, Path]:
        """Make the folders and copy the files that hold no projections. Return `targets`."""
        targets, own = self.targets(path, output), {own.path for own in planes_of(output.frames)}
        for source, target in targets.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            if source not in own:
                shutil.copyfile(source, target)
        for folder in subfolders(output.source.path):
            if not os.listdir(folder) and folder.resolve() != output.path.resolve():
                (path / folder.name).mkdir()
        return targets


def _root(output: Output) -> Path:
    """Return the folder that is copied."""
    source, frames = output.source, set(output.frames.images.files)
    if source.path.is_dir():
        return source.path
    own = (file for file in source.files if file in frames or is_settings(file))
    return Path(os.path.commonpath([*{file.parent for file in own}]))


def _files_in(folder: Path) -> list[Path]:
    return sorted(set(filter(Path.is_file, folder.iterdir())) - {folder / record.FILE_NAME})


def _files_below(folder: Path, *skipped: Path) -> list[Path]:
    """List the files in a folder and below it. Links are followed, but not round a loop."""
    files, skipped = _files_in(folder), (*skipped, folder.resolve())
    for child in subfolders(folder):
        files += [] if child.resolve() in skipped else _files_below(child, *skipped)
    return files
