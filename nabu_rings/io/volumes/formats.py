"""The formats that hold only volumes, and how each is recognised."""

import os
import re
from pathlib import Path

from ..folders.series import grouped, name_pattern
from ..guesses import MIN_SERIES_FILES, is_named_as_slices
from ..paths import files_at
from ..reader import first_bytes

# The endings of a volume's file, and the module of this package whose `read` opens it.
MODULES = {".nrrd": "nrrd", ".nhdr": "nrrd", ".mha": "metaimage", ".mhd": "metaimage"}
MODULES |= {".nii": "nifti", ".nii.gz": "nifti", ".hdr": "nifti", ".img": "nifti"}
MODULES |= {".vgi": "raw", ".pcr": "raw", ".vol": "raw", ".raw": "raw"}
PICTURES = {".bmp": "bmp", ".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg"}
# Folders of these are opened by the readers of scans.
OTHER_IMAGES = (".tif", ".tiff", ".fits", ".fit", ".fts", ".edf")
# NRecon's shadow projection, its previews and its trial slices.
PREVIEW = re.compile(r"(?i)_(spr|prev(iew)?|pp|arc|thumb(nail)?)(?![a-z])[-_\d]*$")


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


def is_dicom(path: Path) -> bool:
    """Judge by the content, since these files often have no suffix."""
    start = first_bytes(path, 132) if os.access(path, os.R_OK) else b""
    return path.name.upper() != "DICOMDIR" and start[128:] == b"DICM"


def picture_series(files: list[Path]) -> list[list[Path]]:
    """Group the pictures whose names differ only in their numbers. The longest series is first."""
    pictures = (file for file in files if file.suffix.lower() in PICTURES)
    groups = grouped(pictures, lambda file: (name_pattern(file), PICTURES[file.suffix.lower()]))
    proper = [series for series in groups if not PREVIEW.search(series[0].stem)]
    return sorted(proper or groups, key=len, reverse=True)
