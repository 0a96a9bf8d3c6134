"""What is checked of an output's place before anything is written there."""

import os
import shutil
from pathlib import Path

from ..errors import InputError
from ..io import hdf5, tiff, tiff_scans, tiff_writer
from ..io.writing import Output
from . import memory


def check_destination(output: Output, overwrite: bool) -> None:
    path, scan = output.path, output.scan
    if not path.parent.is_dir():
        raise InputError(f"the folder {path.parent} does not exist")
    places = [path, tiff_scans.record_path(path)] if output.format == "tiff" else [path]
    if present := [place for place in places if place.exists()]:
        inputs = set(scan.files) | (
            set() if scan.format == "tiff" else hdf5.linked_files(scan.path)
        )
        inputs |= {parent for file in inputs for parent in file.resolve().parents}
        identities = {_identity(file) for file in inputs if file.exists()}
        for place in present:
            if _identity(place) in identities:
                raise InputError(
                    f"{place} is the input, or holds part of it: choose another output"
                )
    is_tiff = path.suffix.lower() in tiff.SUFFIXES
    if is_tiff and scan.path.is_dir() and path.parent in {file.parent for file in scan.files}:
        raise InputError(f"{path} would be read as a frame of the input: choose another folder")

    if not os.path.lexists(path):
        return
    if output.is_folder and path.is_dir():
        names = os.listdir(path)
        is_ours = tiff_scans.RECORD_NAME in names and all(
            map(tiff_writer.OUR_FILES.fullmatch, names)
        )
        if not names:
            return
        if not is_ours:
            raise InputError(f"the folder {path} holds other files: choose a new or empty one")
    elif output.is_folder or not (path.is_file() or path.is_symlink()) or path.is_dir():
        wanted = "a folder" if output.is_folder else "a plain file"
        raise InputError(f"{path} exists and is not {wanted}: choose another output")
    if not overwrite:
        raise InputError(f"{path} exists: give --overwrite (overwrite=True) to replace it")


def check_disk(folder: Path, n_bytes: int) -> None:
    free = shutil.disk_usage(folder).free
    if n_bytes > free:
        raise InputError(
            f"the job needs {memory.in_words(n_bytes)} of disk in {folder},"
            f" which has {memory.in_words(free)} free"
        )


def _identity(path: Path) -> tuple[int, int]:
    """The same through symbolic and hard links."""
    stat = path.stat()
    return stat.st_dev, stat.st_ino
