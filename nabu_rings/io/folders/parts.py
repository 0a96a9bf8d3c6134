"""Scans of several connected parts, which a reconstruction program needs in one folder.

They run as one scan, whose detector is those of the parts, one above the other.
"""

import glob
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from ...errors import InputError
from ..frames import Frames
from ..opening import connected_parts, open_scan
from ..scan import Scan
from ..tiff.copy_writer import TiffCopyWriter
from ..writer import Output
from .copy_writer import Read


@dataclass(frozen=True)
class JoinedImages:
    """The frames of several parts of one size, each above the next."""

    parts: tuple[Frames, ...]

    @property
    def shape(self) -> tuple[int, int, int]:
        n_frames, n_z, n_x = self.parts[0].shape
        return n_frames, n_z * len(self.parts), n_x

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(*(part.images.dtype for part in self.parts))

    @property
    def compressed_chunk_shape(self) -> tuple[int, int] | None:
        return self.parts[0].compressed_chunk_shape

    @property
    def files(self) -> tuple[Path, ...]:
        return tuple(dict.fromkeys(file for part in self.parts for file in part.images.files))

    def read(self, images: range, lines: range, out: np.ndarray) -> None:
        n_z = self.parts[0].shape[1]
        for i, part in enumerate(self.parts):
            if rows := range(max(lines.start - i * n_z, 0), min(lines.stop - i * n_z, n_z)):
                top = rows.start + i * n_z - lines.start
                out[:, top : top + len(rows)] = part[images.start : images.stop].read(rows)


def open_whole(path: str | os.PathLike[str], **reading: Any) -> Scan:
    """Open a scan as `open_scan` does, or all its connected parts as one."""
    parts = [open_scan(part, **reading) for part in connected_parts(path)]
    return joined(parts) if parts else open_scan(path, **reading)


def joined(parts: list[Scan]) -> Scan:
    """Make one scan of the parts. Only a copy like the input can be written of it."""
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


class PartsCopyWriter(TiffCopyWriter):
    """Writes the files of every part, each with its own rows of the corrected frames."""

    def takes_slabs(self, output: Output) -> bool:
        return False

    def check(self, output: Output) -> list[str]:
        return [line for part in _parts(output) for line in part.writer.check(part)]

    def corrected_files(self, output: Output) -> dict[Path, range]:
        by_part = (TiffCopyWriter(self.name).corrected_files(part) for part in _parts(output))
        return {file: images for files in by_part for file, images in files.items()}

    def rewrite(
        self, source: Path, target: Path, images: range, output: Output, read: Read
    ) -> None:
        parts = _parts(output)
        i = next(i for i, part in enumerate(parts) if source in part.frames.images.files)
        super().rewrite(
            source, target, images, parts[i], lambda n: np.split(read(n), len(parts))[i]
        )


def _parts(output: Output) -> list[Output]:
    """Make an output for each part, as if it were alone."""
    writer, parts = TiffCopyWriter(output.format), cast(JoinedImages, output.frames.images).parts
    scans = [replace(output.scan, projections=part) for part in parts]
    return [replace(output, writer=writer, source=s, rows=range(s.shape[1])) for s in scans]
