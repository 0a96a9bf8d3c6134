"""Finding the scans in files and stores, and telling them from the files that are their parts."""

import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ..errors import RingsError, one_line
from ..io import record
from ..io.formats import find_reader
from ..io.guesses import role_of, role_of_array, words_of
from ..io.opening import open_scan
from ..io.stacks import split_name
from ..report.views import SMALLEST_SIDE
from .found import Found, split_suffix

NAMED_AS_REFERENCES = "named as flats or darks"


@dataclass
class ScanFile:
    """What one file or store holds.

    Attributes
    ----------
    parts
        The other files that its scans refer to.
    is_whole
        Whether it has the flats or angles of a scan, and not only frames.
    passed_over
        Why it holds no scan, if it does not.
    """

    path: Path
    scans: list[Found] = field(default_factory=list)
    parts: set[Path] = field(default_factory=set)
    is_whole: bool = False
    passed_over: str | None = None


def examine(path: Path, dataset: str | None = None) -> ScanFile:
    """List the scans in a file or a store. A damaged one gives a scan with an error."""
    own = ScanFile(path)
    try:
        _examine(own, dataset)
    except Exception as error:  # no file may stop the search
        own.scans = [Found(path, path.with_suffix(""), path.suffix, dataset, error=one_line(error))]
    own.parts = {part.resolve() for part in own.parts} - {path.resolve()}
    watched = (path,) if path.is_dir() else (path, *sorted(own.parts))
    own.scans = [replace(found, watched=watched) for found in own.scans]
    return own


def _examine(own: ScanFile, wanted: str | None) -> None:
    path = own.path
    reader = find_reader(path)
    if record.find(path):
        own.passed_over = "an output of nabu_rings"
        return
    own.parts = reader.linked_files(path)
    everything = reader.datasets(path)
    names = [name for name in everything if not role_of_array(split_name(name)[0])]
    if wanted is not None:
        group = f"/{wanted.strip('/')}/"
        names = [name for name in names if f"{split_name(name)[0]}/".startswith(group)] or [wanted]
    place, suffix = split_suffix(path, reader)
    is_image: dict[str, bool] = {}
    for name, label in zip(names, _labels(names), strict=True):
        found = Found(path, place.with_name(place.name + label), suffix, name)
        array = split_name(name)[0]
        if array not in is_image:  # one time point stands for all
            is_image[array] = _open(own, name)
        for other in everything if len(names) < len(everything) else []:
            is_beside = str(other).rpartition("/")[0] == array.rpartition("/")[0]
            if is_beside and (role := role_of_array(str(other))):
                found.references.setdefault(role, []).append(f"{path}::{other}")
        own.scans += [found] * is_image[array]
    if not own.scans:
        own.passed_over = "no projections in it"


def _open(own: ScanFile, dataset: str | None) -> bool:
    """Note what a scan is made of. Return False if it is only a table of numbers."""
    with suppress(RingsError):  # it is reported when its turn comes, with the user's options
        scan = open_scan(own.path, dataset=dataset)
        own.parts.update(scan.files if own.path.is_file() else [])
        own.is_whole |= bool(scan.flats) or scan.angles is not None
        return not scan.is_2d or min(scan.shape[0], scan.shape[2]) >= SMALLEST_SIDE
    return True


def _labels(datasets: list[str | None]) -> list[str]:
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


def pass_over_parts(files: list[ScanFile]) -> None:
    """Mark the files that are parts of another file's scan, or that are named as its flats."""
    owners: dict[Path, list[ScanFile]] = {}
    for file in files:
        for part in file.parts:
            owners.setdefault(part, []).append(file)
    places = {file.path.with_suffix("") for file in files}
    for file in files:
        path = file.path.resolve()
        # Two files that link to each other: the one with only frames is the part.
        own = [o for o in owners.get(path, []) if o.is_whole or o.path.resolve() not in file.parts]
        if file.is_whole:  # another scan may only borrow its flats
            own = [owner for owner in own if owner.path.resolve() not in file.parts]
            own = [owner for owner in own if _has_all_scans(owner, file)]
        if own:
            file.passed_over = f"part of {own[0].path.name}"
        elif not file.is_whole and _is_named_as_reference(file.path, places):
            file.passed_over = NAMED_AS_REFERENCES


def _is_named_as_reference(path: Path, places: set[Path]) -> bool:
    """Return whether a file has a name such as ``flats.h5``, or ``a_dark.h5`` beside ``a.h5``."""
    samples = [path.stem[: match.start()] for match in re.finditer(r"[-_. ]", path.stem)]
    return bool(role_of_array(path.stem) or role_of_array(path.parent.name)) or any(
        path.parent / sample in places and role_of(words_of(path.stem[len(sample) :]))
        for sample in samples
    )


def _has_all_scans(owner: ScanFile, part: ScanFile) -> bool:
    """Return whether each scan of `part` is in `owner` too, judged by a line of pixels."""

    def lines(file: ScanFile) -> set[bytes]:
        found = set()
        for each in file.scans:
            scan = open_scan(each.path, dataset=each.dataset)
            n_angles, n_z, _ = scan.shape
            frames = scan.projections[np.array([n_angles // 2])]
            found.add(frames.read(range(n_z // 2, n_z // 2 + 1)).tobytes())
        return found

    try:
        return lines(part) <= lines(owner)
    except RingsError:
        return False
