"""Zeiss (Xradia) ``.txrm`` scans and ``.xrm`` images, which are OLE compound files."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, OptionError, flag
from .copies import CopyWriter, NewPixels
from .frames import ArrayImages, Frames, Images, check_size
from .messages import naming_damage, note, require
from .planes import Plane, PlaneImages, planes_of
from .raw import read_into
from .reader import Reader, Wanted, first_bytes, pooled
from .scan import Scan, Series, Timeline
from .writer import Output

SIGNATURE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
PIXEL_TYPES = {3: "u1", 5: "<u2", 10: "<f4"}
IMAGES_PER_FOLDER = 100
CONE_BEAM = 1  # of XrayGeometry
MAX_IGNORED_SHIFT = 0.5  # pixels


class ZeissCopyWriter(CopyWriter):
    suffixes = (".txrm",)

    def check(self, output: Output) -> list[str]:
        if not planes_of(output.frames):
            raise OptionError(f"{flag('like_input', True)} needs Zeiss images of 4 kB or more")
        return []

    def rewrite(self, source: Path, target: Path, pixels: NewPixels) -> None:
        pieces = (piece for plane, values in pixels for piece in _pieces(plane, 0, values))
        super().rewrite(source, target, pieces)


class ZeissReader(Reader):
    file_suffixes = ZeissCopyWriter.suffixes
    output_format = "nxtomo"
    copy_writer = ZeissCopyWriter

    def accepts(self, path: Path) -> bool:
        return first_bytes(path, len(SIGNATURE)) == SIGNATURE

    def read(self, path: Path, wanted: Wanted) -> Scan:
        with _opened(path) as file:
            scan = _read_frames(file)
            angles = file.for_each("ImageInfo/Angles", scan.shape[0])
            if file.whole("ImageInfo/AcquisitionMode") and (angles is None or not np.ptp(angles)):
                if wanted.layout == "sinograms":  # as a volume is opened
                    return _with_geometry(file, scan)
                raise InputError(f"{path} holds single images or slices, and not a scan")
            return _with_geometry(file, _with_references(file, replace(scan, angles=angles)))

    def references(self, path: Path, dataset: str | None, role: str, scan: Scan) -> list[Series]:
        """Read the reference images of another scan, or else all the images of a file."""
        with _opened(path) as file:
            other = _read_frames(file)
            if role == "flats" and other.shape[0] > 1:
                other = _with_references(file, other)
        return pooled(other.flats) or [other.as_one_series()]


class CompoundFile:
    """An open OLE file. It is a small file system: each stream is a chain of sectors."""

    def __init__(self, path: Path, ole: Any) -> None:
        self.path, self.ole = path, ole
        self.streams = dict(self._walk(ole.root, ""))
        self.next_sector = np.frombuffer(ole.fat, np.uint32)
        following = np.arange(1, len(self.next_sector) + 1, dtype=np.uint32)
        self.ends_of_runs = np.flatnonzero(self.next_sector != following)

    def _walk(self, folder: Any, above: str) -> Iterator[tuple[str, Any]]:
        for entry in folder.kids:
            yield (name := above + entry.name.lower()), entry
            yield from self._walk(entry, f"{name}/")

    def values(self, name: str, dtype: str) -> np.ndarray:
        """Read a small stream. The result is empty if there is none."""
        content = self.ole.openstream(name).read() if name.lower() in self.streams else b""
        return np.frombuffer(content, dtype, len(content) // np.dtype(dtype).itemsize)

    def whole(self, name: str) -> int:
        return int(next(iter(self.values(name, "<i4")), 0))

    def number(self, name: str) -> float | None:
        """Read the first number of a stream, without its sign. None if it is absent or 0."""
        value = abs(float(next(iter(self.values(name, "<f4")), 0)))
        return value if 0 < value < np.inf else None

    def for_each(self, name: str, count: int) -> np.ndarray | None:
        values = self.values(name, "<f4")
        return values[:count].astype(float) if len(values) >= count else None

    def images(self, names: list[str], shape: tuple[int, int], type_stream: str) -> Images:
        if (code := self.whole(type_stream)) not in PIXEL_TYPES:
            raise InputError(f"{self.path} has pixels of the unknown type {code}")
        dtype = np.dtype(PIXEL_TYPES[code])
        size = shape[0] * shape[1] * dtype.itemsize
        for name in names:
            if getattr(self.streams.get(name.lower()), "size", 0) < size:
                raise InputError(f"{self.path} is damaged: {name} is missing or too short")
        if size < self.ole.minisectorcutoff:  # small streams are packed together
            pixels = [self.values(name, dtype.str)[: shape[0] * shape[1]] for name in names]
            return ArrayImages(np.reshape(pixels, (-1, *shape)), (self.path,))
        first = Plane(self.path, 0, shape, dtype, None, {})
        planes = [first._replace(address=self._runs(name, size)) for name in names]
        images = PlaneImages(planes, _decode)
        images.compressed_chunk_shape = None  # its pixels are only scattered
        return images

    def _runs(self, name: str, size: int) -> np.ndarray:
        """Follow a stream's chain. Return the offset and the length of each run of sectors."""
        sector, sector_size, runs = self.streams[name.lower()].isectStart, self.ole.sectorsize, []
        file_size = self.path.stat().st_size
        while size > 0:
            at = np.searchsorted(self.ends_of_runs, sector)
            last = int(self.ends_of_runs[at]) if at < len(self.ends_of_runs) else sector
            offset = (sector + 1) * sector_size
            length = min(size, (last + 1 - sector) * sector_size)
            if at == len(self.ends_of_runs) or offset + length > file_size:
                raise InputError(f"{self.path} is truncated or damaged, at {name}")
            runs.append((offset, length))
            sector, size = int(self.next_sector[last]), size - length
        return np.array(runs)


@contextmanager
def _opened(path: Path) -> Iterator[CompoundFile]:
    with naming_damage(path, "a Zeiss file"), require("olefile", "zeiss").OleFileIO(path) as ole:
        yield CompoundFile(path, ole)


def _read_frames(file: CompoundFile) -> Scan:
    names = "NoOfImages", "ImagesTaken", "ImageHeight", "ImageWidth"
    planned, taken, height, width = (file.whole(f"ImageInfo/{name}") for name in names)
    if min(planned, height, width) < 1:
        raise InputError(f"{file.path} is not from a Zeiss scanner, or is truncated")
    count = taken if 0 < taken < planned else planned
    check_size((count, height, width), file.path)
    streams = [f"ImageData{i // IMAGES_PER_FOLDER + 1}/Image{i + 1}" for i in range(count)]
    images = file.images(streams, (height, width), "ImageInfo/DataType")
    timeline = Timeline(exposures=file.for_each("ImageInfo/ExpTimes", count), n_planned=planned)
    return Scan(file.path, "zeiss", Frames.whole(images), expects_intensity=True, timeline=timeline)


def _with_references(file: CompoundFile, scan: Scan) -> Scan:
    """Take as flats the references that were taken through the scan, or else the single one."""
    if file.whole("ImageInfo/OriginalDataRefCorrected"):
        note("the scanner has applied its reference image already")
        return scan
    count = min(file.whole("MultiReferenceData/TotalRefImages"), len(file.streams))
    if count > 0 and "multireferencedata/image1" in file.streams:
        folder, names = "MultiReferenceData", [f"Image{i + 1}" for i in range(count)]
        positions: list[Any] = _positions(file, count, scan).tolist()
    elif "referencedata/image" in file.streams:
        folder, names, positions = "ReferenceData", ["Image"], [None]
    else:
        return scan
    streams = [f"{folder}/{name}" for name in names]
    frames = Frames.whole(file.images(streams, scan.shape[1:], f"{folder}/DataType"))
    exposure = file.number(f"{folder}/ImageInfo/ExpTimes") or file.number(f"{folder}/ExpTime")
    flats = [Series(frames[i : i + 1], at, exposure) for i, at in enumerate(positions)]
    return replace(scan, flats=flats)


def _positions(file: CompoundFile, count: int, scan: Scan) -> np.ndarray:
    """Place the references among the projections by their dates, or else at even steps."""

    def seconds(name: str, count: int) -> np.ndarray:
        texts = [text.partition(b"\0")[0].decode() for text in file.values(name, "S40")[:count]]
        dates = [datetime.strptime(text.partition(".")[0], "%m/%d/%Y %H:%M:%S") for text in texts]
        return np.reshape([(date - datetime.min).total_seconds() for date in dates], count)

    with suppress(ValueError):
        own = seconds("MultiReferenceData/ImageInfo/Date", count)
        positions = np.interp(own, seconds("ImageInfo/Date", scan.shape[0]), scan.positions)
        if np.all(np.diff(positions) > 0):
            return positions
    return np.linspace(0, scan.shape[0] - 1, count)


def _with_geometry(file: CompoundFile, scan: Scan) -> Scan:
    def size(name: str, unit: float) -> float | None:
        return (value := file.number(f"ImageInfo/{name}")) and value * unit

    scan = replace(scan, pixel_size=size("PixelSize", 1e-6), energy=size("Energy", 1e-3))
    if file.whole("ImageInfo/XrayGeometry") == CONE_BEAM:
        source, detector = (size(f"{name}toRADistance", 1e-3) for name in "SD")
        scan = replace(scan, source_distance=source, distance=detector)
    shifts = np.concatenate([file.values(f"Alignment/{axis}-Shifts", "<f4") for axis in "XY"])
    if (largest := np.abs(np.nan_to_num(shifts)).max(initial=0)) <= MAX_IGNORED_SHIFT:
        return scan
    note(
        f"its alignment shifts, of up to {largest:.3g} pixels, are not applied: rings are removed"
        " before that step"
    )
    lost = "the alignment shifts, without which the slices are blurred"
    return scan.changed(lost_in_other_formats=lost)


def _pieces(plane: Plane, start: int, data: np.ndarray) -> NewPixels:
    """Cut `data`, an image from byte `start` on, at the runs of sectors in `Plane.address`."""
    content, (offsets, lengths) = data.reshape(-1).view(np.uint8), plane.address.T
    ends = np.cumsum(lengths) - start
    for i in np.flatnonzero((ends > 0) & (ends - lengths < len(content))):
        first = ends[i] - lengths[i]
        yield plane._replace(offset=offsets[i] - min(first, 0)), content[max(first, 0) : ends[i]]


def _decode(plane: Plane, lines: slice) -> np.ndarray:
    pixels = np.empty((lines.stop - lines.start, plane.shape[1]), plane.stored)
    with open(plane.path, "rb", buffering=0) as file:
        for place, piece in _pieces(plane, lines.start * pixels[0].nbytes, pixels):
            file.seek(place.offset or 0)
            read_into(file, piece, piece.dtype)
    return pixels
