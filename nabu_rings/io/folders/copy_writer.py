"""The base class of writers that copy image files, or a folder of them, with new projections."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numpy as np

from ...errors import OptionError, flag
from .. import record
from ..planes import PlaneImages
from ..scan import Scan
from ..side_files import is_settings
from ..writer import Corrected, Output, Writer
from .series import subfolders

# Returns the corrected image with a given number.
Read = Callable[[int], np.ndarray]


class FolderCopyWriter(Writer):
    """Every other file of the scan's folder is copied as it is. A subclass implements `rewrite`."""

    is_copy = True
    can_be_folder = True

    def rewrite(
        self, source: Path, target: Path, images: range, output: Output, read: Read
    ) -> None:
        """Copy one file, with the corrected images `images` in place of its own."""
        raise NotImplementedError

    def is_folder(self, output: Output) -> bool:
        return not output.source.path.is_file()

    def check(self, output: Output) -> list[str]:
        if output.is_folder and output.path.suffix.lower() in self.suffixes:
            raise OptionError(f"the copy of a folder is a folder: leave out {output.path.suffix}")
        root = _root(output)
        outside = [file for file in output.source.files if not file.is_relative_to(root)]
        if not output.is_folder or not outside:
            return []
        return [f"files outside {root}, such as {outside[0]}, are not copied"]

    def extra_bytes(self, output: Output) -> int:
        own = self.corrected_files(output)
        sizes = (path.stat().st_size for path in self.sources(output) if path not in own)
        return sum(sizes) + 2**13 * len(own)

    def write(
        self, path: Path, output: Output, description: dict[str, Any], corrected: Corrected
    ) -> None:
        targets, own = self.copy_other_files(path, output), self.corrected_files(output)

        def rewrite(source: Path) -> None:
            self.rewrite(source, targets[source], own[source], output, corrected.image)

        image_bytes = output.shape[1] * output.shape[2] * max(4, output.dtype.itemsize)
        for _ in corrected.map(rewrite, list(own), image_bytes):
            pass

    def corrected_files(self, output: Output) -> dict[Path, range]:
        """Map each file of projections to the numbers of its images in the output."""
        planes, files = cast(PlaneImages, output.frames.images).planes, dict[Path, range]()
        for i, file in enumerate(planes[number].path for number in output.replaced_images):
            files[file] = range(files[file].start if file in files else i, i + 1)
        return files

    def sources(self, output: Output) -> list[Path]:
        """List the files to copy. For a pattern, other images and settings are not the scan's."""
        scan, root = output.source, _root(output)
        if scan.path.is_file():
            return [scan.path]
        if scan.path.is_dir():
            return _files_below(root, output.path)
        own = [file for file in scan.files if file.is_relative_to(root)]
        endings = {*self.suffixes, output.frames.images.files[0].suffix.lower()}
        others = [file for file in _files_in(root) if file.suffix.lower() not in endings]
        if isinstance(scan, Scan):
            others = [file for file in others if not is_settings(file)]
        return list(dict.fromkeys(own + others))

    def targets(self, path: Path, output: Output) -> dict[Path, Path]:
        """Map each file of the input to its place in the unfinished output."""
        if not output.is_folder:
            return {output.source.path: path}
        root = _root(output)
        return {source: path / source.relative_to(root) for source in self.sources(output)}

    def copy_other_files(self, path: Path, output: Output) -> dict[Path, Path]:
        """Make the folders and copy the files that hold no projections. Return `targets`."""
        targets, own = self.targets(path, output), self.corrected_files(output)
        for source, target in targets.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            if source not in own:
                shutil.copyfile(source, target)
        if output.source.path.is_dir():
            for folder in subfolders(output.source.path):
                if not os.listdir(folder) and folder.resolve() != output.path.resolve():
                    (path / folder.name).mkdir()
        return targets


class PlaneCopyWriter(FolderCopyWriter):
    """Copies files of a header and plain pixels, with the new pixels in the place of the old."""

    suffixes: tuple[str, ...] = (".edf",)

    def check(self, output: Output) -> list[str]:
        for plane in cast(PlaneImages, output.frames.images).planes:
            if plane.offset is None:
                raise OptionError(f"{flag('like_input', True)} cannot copy compressed {plane.path}")
        return super().check(output)

    def rewrite(
        self, source: Path, target: Path, images: range, output: Output, read: Read
    ) -> None:
        planes = cast(PlaneImages, output.frames.images).planes
        shutil.copyfile(source, target)
        with open(target, "r+b") as file:
            for number in images:
                plane = planes[output.replaced_images[number]]
                file.seek(plane.offset or 0)
                file.write(plane.to_stored(read(number)).data)


def _root(output: Output) -> Path:
    """Return the folder that is copied."""
    scan = output.source
    if scan.path.is_dir():
        return scan.path
    folders = {file.parent for file in output.frames.images.files}
    others = set(scan.files) - set(output.frames.images.files)
    return Path(os.path.commonpath([*folders, *(f.parent for f in others if is_settings(f))]))


def _files_in(folder: Path) -> list[Path]:
    return [
        path
        for path in sorted(folder.iterdir())
        if path.is_file() and path.name != record.FILE_NAME
    ]


def _files_below(folder: Path, output: Path, above: tuple[Path, ...] = ()) -> list[Path]:
    """List the files in a folder and below it. Links are followed, but not round a loop."""
    files, above = _files_in(folder), (*above, folder.resolve())
    for child in subfolders(folder):
        if child.resolve() not in (*above, output.resolve()):
            files += _files_below(child, output, above)
    return files
