"""A reconstructed volume on disk, whatever its format."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..frames import Frames, Images
from ..units import METRES, factor

Spacing = tuple[float | None, float | None, float | None]


@dataclass(frozen=True, eq=False)
class Volume:
    """Reconstructed slices. Made by `open_volume`; it holds no file open."""

    path: Path  # the file, folder or pattern that was opened
    format: str
    images: Images  # the stored values, one image for each slice
    copy_writer: str | type | None  # a class, or its name as "module:Class"
    dataset: str | None = None
    spacing: Spacing = (None, None, None)  # of the voxels along z, y and x in metres, if stated
    headers: tuple[Path, ...] = ()  # the files that were read and hold no slices
    is_stated: bool = False  # whether its format or its header says that it is a reconstruction
    is_2d: bool = False  # whether it is one slice, stored without a z axis
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def shape(self) -> tuple[int, int, int]:
        """``(n_z, n_y, n_x)``."""
        return self.images.shape

    @property
    def dtype(self) -> np.dtype:
        """The type of the stored values, in this machine's byte order."""
        return self.images.dtype.newbyteorder("=")

    @property
    def frames(self) -> Frames:
        """The stored values as ``(n_y, n_z, n_x)``: slices are cut into slabs as sinograms are."""
        return Frames.whole(self.images, "sinograms")

    @property
    def pixel_size(self) -> float | None:
        """The size of a voxel along x, in metres."""
        return self.spacing[2]

    @property
    def files(self) -> list[Path]:
        """Every file that the volume is read from."""
        return list(dict.fromkeys(self.headers + self.images.files))


def spacing_in_metres(steps: Any, unit: str) -> Spacing:
    """Turn the steps along x, y and z, as files list them, into a `Volume.spacing`."""
    sizes = [float(step or 0) * (factor(unit, METRES) or 0) for step in [*steps, 0, 0, 0][:3]]
    x, y, z = (size if 0 < size < np.inf else None for size in sizes)
    return z, y, x
