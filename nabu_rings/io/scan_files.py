"""The scans in one file or store, and telling them from the files that are their parts."""

import os
import re
from bisect import bisect_left
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

import numpy as np

from ..errors import RingsError, one_line
from . import formats, record
from .guesses import role_of, role_of_array
from .opening import open_scan
from .stacks import split_name
from .volumes.opening import open_volume, sign_of_a_scan

OUTPUT, REFERENCES = "an output of nabu_rings", "named as flats or darks"
# A 2-D array with a shorter side is a table of numbers, and no sinogram.
SMALLEST_SINOGRAM = 8


@dataclass
class ScanFile:
    """What a file or a store holds. A batch keeps it as JSON, so as not to open the file again."""

    datasets: list[str | None] = field(default_factory=list)  # one for each scan
    parts: list[str] = field(default_factory=list)  # the other files that those read or link to
    output_format: str | None = None
    is_whole: bool = False  # whether it has the flats or angles of a scan, and not only frames
    opens: bool = True  # with no options. If not, a part may be missing
    left_out: str | None = None  # why it holds no scan
    error: str | None = None  # why it cannot be read


def examine(path: Path, dataset: str | None, purpose: str) -> ScanFile:
    """List the ``"scans"`` in a file or the files of a ``"volume"``, or test for ``"slices"``."""
    try:
        if purpose == "slices":
            sign = sign_of_a_scan(path, dataset)
            return ScanFile(left_out=sign and f"{sign}, so it is a scan")
        if purpose == "volume":
            volume = open_volume(path)
            return ScanFile(parts=[*map(str, dict.fromkeys([*volume.images.files, *volume.files]))])
        return _scans(path, dataset)
    except Exception as error:  # no file may stop the search
        kind = "" if isinstance(error, RingsError) else f"{type(error).__name__}: "
        return ScanFile([dataset], opens=False, error=kind + one_line(error))


def _scans(path: Path, wanted: str | None) -> ScanFile:
    if record.is_model(path):
        return ScanFile(left_out="a detector model")
    reader = formats.find_reader(path)
    if record.find(path):
        return ScanFile(left_out=OUTPUT)
    writers, format = formats.writers(), reader.output_format
    is_written = any(path.suffix.lower() in writer.suffixes for writer in writers.values())
    if not (format or is_written or writers.keys() & reader.formats):
        format = formats.FORMAT_WITH_ANGLES  # its outputs need another ending
    own, parts = ScanFile(output_format=format), reader.linked_files(path)
    names = [name for name in reader.datasets(path) if not role_of_array(split_name(name)[0])]
    if wanted is not None:
        group = f"/{wanted.strip('/')}/"
        names = [name for name in names if f"{split_name(name)[0]}/".startswith(group)] or [wanted]
    tables = set()
    # One time point stands for all.
    for array, name in {split_name(name)[0]: name for name in names}.items():
        try:
            scan = open_scan(path, dataset=name)
        except RingsError:  # it is reported when its turn comes, with the user's options
            own.opens = False
            continue
        parts.update(scan.files if path.is_file() else [])
        own.is_whole |= bool(scan.flats) or scan.angles is not None
        if scan.is_2d and min(scan.shape[0], scan.shape[2]) < SMALLEST_SINOGRAM:
            tables.add(array)
    own.datasets = [name for name in names if split_name(name)[0] not in tables]
    own.parts = sorted(set(map(os.path.realpath, parts)) - {os.path.realpath(path)})
    own.left_out = None if own.datasets else "no projections in it"
    return own


def companions(path: Path, names: list[str]) -> list[Path]:
    """Pick from the sorted `names` beside ``a.h5`` those such as ``a_flats.hdf5``."""
    start = len(path.stem)
    alike = (names[i] for i in range(bisect_left(names, path.stem), len(names)))
    return [
        path.with_name(name)
        for name in takewhile(lambda name: name.startswith(path.stem), alike)
        if name[start : start + 1] in "-_. " and role_of(name[start:])
    ]


def labels_of(datasets: list[str | None]) -> list[str]:
    """Make for each dataset of a file an ending of its name, from the parts that differ."""
    if len(datasets) < 2:
        return [""] * len(datasets)
    arrays, positions = zip(*map(split_name, datasets), strict=True)
    common = set.intersection(*(set(array.split("/")) for array in arrays))
    width = len(str(max(max(position or [0]) for position in positions)))
    labels = []
    for array, position in zip(arrays, positions, strict=True):
        words = [part for part in array.split("/") if part not in common]
        words += ["t" + "_".join(f"{at:0{width}}" for at in position)] if position else []
        labels.append("".join("_" + re.sub(r"[^\w.-]", "_", word) for word in words))
    return labels


def find_parts(files: dict[Path, ScanFile]) -> dict[Path, str]:
    """Say which files are parts of another file's scan, or are named as its flats."""
    real = {path: os.path.realpath(path) for path in files}
    owners: dict[str, list[Path]] = {}
    for path, file in files.items():
        for part in file.parts:
            owners.setdefault(part, []).append(path)
    places, reasons = {path.with_suffix("") for path in files}, {}
    for path, file in files.items():
        own = owners.get(real[path], [])
        if file.is_whole:  # another scan may only borrow its flats
            own = [o for o in own if real[o] not in file.parts]
            own = [o for o in own if _lines(path, file) <= _lines(o, files[o])]
        else:  # of two files that link to each other, the one with only frames is the part
            own = [o for o in own if files[o].is_whole or real[o] not in file.parts]
        if own:
            reasons[path] = f"part of {own[0].name}"
        elif not file.is_whole and _is_named_as_references(path, places):
            reasons[path] = REFERENCES
    return reasons


def _is_named_as_references(path: Path, places: set[Path]) -> bool:
    """Return whether a file has a name such as ``flats.h5``, or ``a_dark.h5`` beside ``a.h5``."""
    samples = [path.stem[: match.start()] for match in re.finditer(r"[-_. ]", path.stem)]
    return bool(role_of_array(path.stem) or role_of_array(path.parent.name)) or any(
        path.parent / sample in places and role_of(path.stem[len(sample) :]) for sample in samples
    )


def _lines(path: Path, file: ScanFile) -> set[bytes | Path]:
    """Read a line of pixels of each scan, by which two scans are told apart."""
    with suppress(RingsError):
        frames = [open_scan(path, dataset=name).projections for name in file.datasets]
        middles = [(own[np.array([len(own) // 2])], own.shape[1] // 2) for own in frames]
        return {frame.read(range(z, z + 1)).tobytes() for frame, z in middles}
    return {path}
