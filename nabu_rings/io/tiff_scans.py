"""Scans in TIFF: one file, files that match a pattern, or a folder with its flats and darks."""

import glob
import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from ..errors import InputError
from . import hdf5, record, tiff
from .frames import Frames
from .scan import Scan, Series, split_into_series

RECORD_NAME = "nabu_rings.h5"
# What the words in a file's or a folder's name say that it holds.
ROLES = {
    "dark": {"dark", "darks", "darkfield", "dc", "df", "di", "drk"},
    "flat": {
        "flat",
        "flats",
        "flatfield",
        "white",
        "bright",
        "ref",
        "refs",
        "ff",
        "ob",
        "openbeam",
    },
}
# Words that say when flats or darks were taken.
BEFORE, AFTER = {"before", "pre", "start", "begin"}, {"after", "post", "end"}
SINOGRAMS = {"sino", "sinos", "sinogram", "sinograms"}
ANGLE_LISTS = re.compile(r"(angles?|theta)\.(txt|csv|dat)", re.IGNORECASE)


def record_path(output: Path) -> Path:
    """Where the record of a TIFF output is: beside a file, or inside a folder."""
    is_file = output.suffix.lower() in tiff.SUFFIXES
    return output.with_name(f"{output.name}.{RECORD_NAME}") if is_file else output / RECORD_NAME


def read(path: Path, layout: str | None) -> Scan:
    files = [path] if path.is_file() else tiffs_in(path)
    groups = _by_role(path, files) if path.is_dir() else {"projection": files}
    if not groups["projection"]:
        others = [
            f"{found[0].name} is named as a {role}" for role, found in groups.items() if found
        ]
        hint = f" ({', '.join(others)}): choose them with a pattern in quotes" if others else ""
        raise InputError(f"{path} holds no TIFF projections{hint}")
    files, numbers = in_order(groups["projection"], path)
    pages = [page for file in files for page in tiff.pages_of(file)]
    is_2d = len(pages) == 1 and path.is_file()
    notes = []
    if len(files) > 1 and layout is None:
        layout = "sinograms" if _words(files[0]) & SINOGRAMS else "projections"
        if layout == "sinograms":
            notes.append(f"files like {files[0].name} are taken as sinograms")
    layout = "sinograms" if is_2d else layout
    scan = Scan(path, "tiff", Frames.whole(tiff.TiffImages.of(pages), layout or "sinograms"))
    scan.is_2d, scan.layout_is_known, scan.notes = is_2d, layout is not None, notes

    if numbers is not None and len(numbers) == scan.shape[0] and layout == "projections":
        scan.frame_numbers = numbers
    scan.flats = series_of(groups.get("flat", []), scan)
    scan.darks = series_of(groups.get("dark", []), scan)
    for role, series in [("flat", scan.flats), ("dark", scan.darks)]:
        if series:
            scan.notes.append(f"files like {groups[role][0].name} are taken as {role}s")
    if numbers is not None:
        _warn_of_gaps(scan, numbers, groups.get("flat", []) + groups.get("dark", []))
    if (stored := record_path(path)).is_file():
        with hdf5.open_file(stored) as file:
            record.restore(file, scan)
        scan.other_files.append(stored)
    return scan


def angle_list_in(folder: Path) -> Path | None:
    return next((p for p in sorted(folder.iterdir()) if ANGLE_LISTS.fullmatch(p.name)), None)


def tiffs_in(place: Path) -> list[Path]:
    """The TIFF files in a folder, or that match a pattern."""
    if place.is_dir():
        paths = list(place.iterdir())
    else:
        # The folder's own name may hold brackets.
        folder = glob.escape(str(place.parent)) if place.parent.is_dir() else place.parent
        paths = [Path(name) for name in glob.glob(str(Path(folder, place.name)))]
    # Names that start with a dot are hidden files, such as those that macOS leaves on shared disks.
    return sorted(p for p in paths if p.suffix.lower() in tiff.SUFFIXES and p.name[0] != ".")


def references_in(place: Path, role: str) -> list[Path]:
    """The flats or darks at `place`. A folder's other TIFFs, if names tell, are left out."""
    files = [place] if place.is_file() else tiffs_in(place)
    if not place.is_dir():
        return files
    groups = _by_role(place, files)
    is_sorted = sum(map(bool, groups.values())) > 1
    return groups[role] or ([] if is_sorted else files)


def _by_role(folder: Path, files: list[Path]) -> dict[str, list[Path]]:
    groups: dict[str, list[Path]] = defaultdict(list)
    # A word that is in every name is the sample's, as in white_oak_001.tif.
    shared = set.intersection(*map(_words, files)) if files else set()
    for file in files:
        groups[_role(_words(file) - shared)].append(file)
    below: dict[str, list[Path]] = defaultdict(list)
    for child in sorted(folder.iterdir()):
        is_output = (child / RECORD_NAME).exists() or child.suffix == ".partial"
        if child.is_dir() and child.name[0] != "." and not is_output and tiffs_in(child):
            below[_role(_words(child))].append(child)
    if below["projection"] and groups["projection"] and _role(shared) != "projection":
        groups[_role(shared)] = groups.pop("projection")
    if not groups["projection"] and len(below["projection"]) > 1:
        names = ", ".join(child.name for child in below["projection"])
        raise InputError(f"{folder} has TIFFs in several folders; name one of them: {names}")
    for role, children in below.items():
        groups[role] = groups[role] or [file for child in children for file in tiffs_in(child)]
    return groups


def _words(path: Path) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", path.stem)}


def _role(words: set[str]) -> str:
    return next((role for role, names in ROLES.items() if words & names), "projection")


def in_order(files: list[Path], place: Path) -> tuple[list[Path], np.ndarray | None]:
    """One series of files sorted by the number that counts them, and those numbers."""
    if len(files) == 1:
        return files, None
    patterns = defaultdict(list)
    for file in files:
        patterns[re.sub(r"-?\d+", "#", file.stem.lower())].append(file)
    if len(patterns) > 1:
        examples = ", ".join(sorted(series[0].name for series in patterns.values())[:5])
        likeliest = max(patterns.values(), key=len)[0]
        raise InputError(
            f"{place} holds several series of TIFFs ({examples}): choose one with a pattern in"
            f" quotes, such as '{likeliest.parent / re.sub(r'[0-9]+', '*', likeliest.name)}'"
        )
    fields = [[int(digits[-18:]) for digits in re.findall(r"\d+", file.stem)] for file in files]
    # Names may hold other numbers too. Of those that never repeat, the counter has the least range.
    counters = [np.array(c) for c in zip(*fields, strict=True) if len(set(c)) == len(files)]
    if not counters:
        raise InputError(
            f"no number in the names of the TIFFs in {place} counts them ({files[0].name} to"
            f" {files[-1].name}): choose one series with a pattern in quotes, or rename them"
        )
    counter = min(counters, key=np.ptp)
    order = np.argsort(counter)
    return [files[i] for i in order], counter[order]


def _last_number(path: Path) -> int:
    return int((re.findall(r"\d+", path.stem) or ["-1"])[-1][-18:])


def series_of(files: list[Path], scan: Scan) -> list[Series]:
    """Flats or darks, placed in time by the projections' counter, or by "before" and "after"."""
    if not files:
        return []
    files = sorted(files, key=_last_number)
    pages = [page for file in files for page in tiff.pages_of(file)]
    frames = Frames.whole(tiff.TiffImages.of(pages))
    numbers = np.array([_last_number(page.path) for page in pages])
    is_counted = scan.frame_numbers is not None and numbers.min() >= 0
    if is_counted and not np.isin(numbers, scan.positions).any():
        return split_into_series(frames, numbers, scan.positions)
    words = [_words(page.path) | _words(page.path.parent) for page in pages]
    shared = set.intersection(*words)
    is_early, is_late = (
        np.array([bool(w & when - shared) for w in words]) for when in (BEFORE, AFTER)
    )
    is_late = is_late if is_late.any() else ~is_early
    if is_late.all():
        return [Series(frames)]
    return [
        Series(frames[~is_late], scan.positions.min() - (np.sum(~is_late) + 1) / 2),
        Series(frames[is_late], scan.positions.max() + (np.sum(is_late) + 1) / 2),
    ]


def _warn_of_gaps(scan: Scan, numbers: np.ndarray, references: list[Path]) -> None:
    between = [n for n in map(_last_number, references) if numbers[0] < n < numbers[-1]]
    taken = np.union1d(numbers, np.array(between, numbers.dtype))
    steps = np.diff(taken)
    if len(gaps := np.flatnonzero(steps > np.median(steps))):
        before, after = taken[gaps[0] : gaps[0] + 2]
        scan.warnings.append(
            f"the file numbers have {len(gaps)} gaps, the first from {before} to {after}:"
            " are frames missing?"
        )
