"""A reader, two writers and a method that the package knows nothing of."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nabu_rings import Deringer, Scan
from nabu_rings.io import formats
from nabu_rings.io.frames import Frames
from nabu_rings.io.raw import RawImages
from nabu_rings.io.reader import Reader, first_bytes
from nabu_rings.io.writer import Target, Writer
from nabu_rings.pipeline import table


class StackReader(Reader):
    """Projections in NumPy's format."""

    def accepts(self, path):
        return path.is_file() and first_bytes(path, 6) == b"\x93NUMPY"

    def read(self, path, wanted):
        array = np.load(path, "r")
        images = RawImages.in_a_row(path, array.offset, array.shape, array.dtype)
        return Scan(path, self.name, Frames.whole(images))


@dataclass
class RowFiles(Target):
    folder: Path

    def write(self, rows, slab):
        for row, sinogram in zip(rows, slab.swapaxes(0, 1), strict=True):
            np.savez_compressed(self.folder / f"{row}.npz", sinogram)

    def read(self, frames, rows):
        return np.stack([load(self.folder / f"{row}.npz")[frames] for row in rows], axis=1)


class RowWriter(Writer):
    """One compressed file for each row: it takes slabs, and has no bytes at fixed places."""

    suffixes = (".rows",)

    def is_folder(self, output):
        return True

    def takes_slabs(self, output):
        return True

    def create(self, path, output, description):
        path.mkdir()

    def open(self, path, output):
        return RowFiles(path)


class ArchiveWriter(Writer):
    """It needs the whole scan at once."""

    suffixes = (".archive",)

    def write(self, path, output, description, corrected):
        with open(path, "wb") as file:
            np.savez_compressed(file, corrected.read(range(output.shape[0])))


class ColumnMean(Deringer):
    def __init__(self, sinos_shape, share=1.0):
        super().__init__(sinos_shape)
        self.share = share

    def _correct(self, source, target):
        target[...] = source - self.share * source.mean(axis=1, keepdims=True)
        return np.zeros(len(source), bool)


def load(path):
    with np.load(path) as arrays:
        return arrays["arr_0"]


def read(path):
    if path.is_file():
        return load(path)
    return np.stack([load(path / f"{z}.npz") for z in range(len([*path.glob("*.npz")]))], axis=1)


def expected(attenuation, share):
    return np.exp(share * attenuation.mean(axis=0) - attenuation)


def register(monkeypatch):
    """One line in a list for each."""
    monkeypatch.setattr(formats, "READERS", {"stack": StackReader} | formats.READERS)
    monkeypatch.setitem(formats.WRITERS, "rows", RowWriter)
    monkeypatch.setitem(formats.WRITERS, "archive", ArchiveWriter)
    monkeypatch.setattr(table, "METHODS", dict(table.METHODS))
    table.register_method("column-mean", ColumnMean)
