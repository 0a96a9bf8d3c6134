"""Scans of several connected parts, which a reconstruction program needs in one folder.

They run as one scan, whose detector is those of the parts, one above the other.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ...errors import InputError
from ..frames import Frames
from ..scan import Scan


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
    return replace(
        first,
        path=first.path.parent,
        projections=projections,
        flats=series[: len(first.flats)],
        darks=series[len(first.flats) :],
        notes=[*first.notes, f"its {len(parts)} connected parts are corrected together"],
        warnings=list(dict.fromkeys(warning for part in parts for warning in part.warnings)),
    )
