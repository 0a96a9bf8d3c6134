"""Scans of several connected parts, which a reconstruction program needs in one folder.

They run as one scan, whose detector is those of the parts, one above the other.
"""

import glob
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...errors import InputError
from .. import formats, side_files
from ..frames import Frames
from ..opening import open_scan
from ..paths import split_dataset
from ..planes import JoinedImages
from ..scan import Scan
from .grouping import are_parts


def connected_parts(path: str | os.PathLike[str]) -> list[Path]:
    """List the parts of a connected scan, if `path` is its folder or the log of the whole."""
    place, folders = split_dataset(path)[0], formats.image_folders()
    is_described = folders.descriptions_in(place) or side_files.is_settings(place)
    parts = folders.scans_at(place) if is_described else []
    return [part.descriptions[0].path for part in parts] if are_parts(parts) else []


def open_whole(path: str | os.PathLike[str], **reading: Any) -> Scan:
    """Open a scan as `open_scan` does, or all its connected parts as one, to be copied."""
    if not (parts := [open_scan(part, **reading) for part in connected_parts(path)]):
        return open_scan(path, **reading)
    first = parts[0]
    for part in parts:
        if [f.shape for f in part.all_frames] != [f.shape for f in first.all_frames]:
            raise InputError(
                f"the connected parts {first.path.name} and {part.path.name} differ in size"
                f" ({first.shape} and {part.shape}): correct each by its own log"
            )
    stacks = zip(*(part.all_frames for part in parts), strict=True)
    projections, *references = (Frames.whole(JoinedImages(frames)) for frames in stacks)
    pairs = zip(first.flats + first.darks, references, strict=True)
    series = [replace(own, frames=frames) for own, frames in pairs]
    file, *_ = files = projections.images.files
    start = os.path.commonprefix([file.name for file in files])  # noqa: RUF071
    is_alone = len(connected_parts(file.parent)) == len(parts)
    return replace(
        first.also_from(*(file for part in parts for file in part.storage.other_files)),
        path=file.parent if is_alone else file.with_name(f"{glob.escape(start)}*{file.suffix}"),
        projections=projections,
        flats=series[: len(first.flats)],
        darks=series[len(first.flats) :],
        notes=[*first.notes, f"its {len(parts)} connected parts are corrected together"],
        warnings=list(dict.fromkeys(warning for part in parts for warning in part.warnings)),
    )
