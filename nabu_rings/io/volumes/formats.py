"""The formats that hold only volumes, and how each is recognised."""

import glob
import re
from pathlib import Path

from ..folders.numbering import name_pattern
from ..guesses import SLICE_WORDS, tokens_of

# The endings of a volume's file, and the module of this package whose `read` opens it.
MODULES = {".nrrd": "nrrd", ".nhdr": "nrrd", ".mha": "metaimage", ".mhd": "metaimage"}
MODULES |= {".nii": "nifti", ".nii.gz": "nifti", ".hdr": "nifti", ".img": "nifti"}
MODULES |= {".vgi": "raw", ".pcr": "raw", ".vol": "raw", ".raw": "raw"}
PICTURES = {".bmp": "bmp", ".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg"}
# Folders of these are opened by the readers of scans.
OTHER_IMAGES = (".tif", ".tiff", ".fits", ".fit", ".fts", ".edf")
# NRecon's shadow projection, its previews and its trial slices.
PREVIEW = re.compile(r"(?i)_(spr|prev(iew)?|pp|arc|thumb(nail)?)(?![a-z])[-_\d]*$")
MIN_SERIES_FILES = 3


def module_for(path: Path) -> str | None:
    """Return the module that reads a file, a folder or a pattern. None if there is none here."""
    if path.is_file():
        own = [module for ending, module in MODULES.items() if path.name.lower().endswith(ending)]
        own += ["pictures"] * (path.suffix.lower() in PICTURES)
        return "dicom" if is_dicom(path) else next(iter(own), None)
    files = files_at(path)
    others = [file for file in files if file.suffix.lower() in OTHER_IMAGES]
    pictures = next(iter(picture_series(files)), [])
    if pictures and (len(pictures) >= MIN_SERIES_FILES or len(pictures) == len(files)):
        # NRecon's slices often lie among the TIFF projections, which may be more.
        is_named = [any(is_named_as_slices(f.stem) for f in each) for each in (pictures, others)]
        if (is_named[0], len(pictures)) > (is_named[1], len(others)):
            return "pictures"
    rest = [file for file in files if file.suffix.lower() not in (*OTHER_IMAGES, *PICTURES)]
    return "dicom" if len(rest) > len(others) and any(map(is_dicom, rest)) else None


def files_at(path: Path) -> list[Path]:
    """List one file, those in a folder, or those that match a pattern. Hidden ones are left out."""
    if path.is_file():
        return [path]
    folder, pattern = (path, "*") if path.is_dir() else (path.parent, path.name)
    start = glob.escape(str(folder)) if folder.is_dir() else folder
    return sorted(filter(Path.is_file, map(Path, glob.glob(str(Path(start, pattern))))))


def is_named_as_slices(name: str) -> bool:
    return not SLICE_WORDS.isdisjoint(tokens_of(name))


def is_dicom(path: Path) -> bool:
    """Judge by the content, since these files often have no suffix."""
    with open(path, "rb") as file:
        return path.name.upper() != "DICOMDIR" and file.read(132)[128:] == b"DICM"


def picture_series(files: list[Path]) -> list[list[Path]]:
    """Group the pictures whose names differ only in their numbers. The longest series is first."""
    groups: dict[tuple[str, str], list[Path]] = {}
    for file in files:
        if format := PICTURES.get(file.suffix.lower()):
            groups.setdefault((name_pattern(file), format), []).append(file)
    proper = [series for series in groups.values() if not PREVIEW.search(series[0].stem)]
    return sorted(proper or groups.values(), key=len, reverse=True)
