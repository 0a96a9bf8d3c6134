"""A reader, two writers and a method that the package knows nothing of."""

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


class RowWriter(Writer):
    """One file for each row: it takes slabs."""

    suffixes = (".rows",)

    def is_folder(self, output):
        return True

    def takes_slabs(self, output):
        return True

    def create(self, path, output, description):
        path.mkdir()
        for z in range(len(output.rows)):
            np.save(path / f"{z}.npy", np.zeros(output.frames.shape[::2], output.dtype))

    def open(self, path, output):
        files = [path / f"{z}.npy" for z in range(len(output.rows))]
        places = tuple((file, np.load(file, "r").offset) for file in files)
        shape = len(files), *output.frames.shape[::2]
        return Target(RawImages(places, shape, output.dtype), "sinograms")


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
    return np.stack([np.load(path / f"{z}.npy") for z in range(len([*path.glob("*.npy")]))], axis=1)


def expected(attenuation, share):
    return np.exp(share * attenuation.mean(axis=0) - attenuation)


def register(monkeypatch):
    """One line in a list for each."""
    monkeypatch.setattr(formats, "READERS", {"stack": StackReader} | formats.READERS)
    monkeypatch.setitem(formats.WRITERS, "rows", RowWriter)
    monkeypatch.setitem(formats.WRITERS, "archive", ArchiveWriter)
    monkeypatch.setattr(table, "METHODS", dict(table.METHODS))
    table.register_method("column-mean", ColumnMean)
