"""What every reader gives."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from .frames import Frames, runs


@dataclass(frozen=True)
class Series:
    """Flats or darks taken together. `position` is on the scale of `Scan.positions`."""

    frames: Frames
    position: float = 0.0


@dataclass(eq=False)
class Scan:
    """A scan on disk, whatever its format. Made by `open_scan`; it holds no file open.

    Attributes
    ----------
    path
        The file, folder or pattern that was opened.
    format
        ``"nxtomo"``, ``"dxchange"``, ``"hdf5"`` or ``"tiff"``.
    dataset
        The path of the frames inside an HDF5 file, else None.
    angles
        One for each projection, in degrees, in the file's order. None if the file has none.
    pixel_size, distance
        The pixel size at the sample, and the distance from sample to detector, in metres, or None.
    energy
        In keV, or None.
    data_kind
        ``"counts"``, ``"transmission"`` or ``"attenuation"`` if the file says which, else None.
    notes, warnings
        What the reader assumed, and what looks wrong, as sentences.

    Notes
    -----
    The other attributes serve the pipeline and may change.
    """

    path: Path
    format: str
    projections: Frames
    dataset: str | None = None
    flats: list[Series] = field(default_factory=list)
    darks: list[Series] = field(default_factory=list)
    angles: np.ndarray | None = None
    pixel_size: float | None = None
    energy: float | None = None
    distance: float | None = None
    data_kind: str | None = None
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # The HDF5 group that holds the scan's metadata.
    entry: str | None = None
    # When each projection was taken, counted in frames, if that is not `projections.indices`.
    frame_numbers: np.ndarray | None = None
    # Whether the file says if this is a half-acquisition.
    states_field_of_view: bool = False
    # One sinogram, stored without a row axis.
    is_2d: bool = False
    # False if neither the file nor the user has said which axis holds the angles.
    layout_is_known: bool = True
    # Files that were read and hold no frames: a master file, an angle list.
    other_files: list[Path] = field(default_factory=list)

    @property
    def shape(self) -> tuple[int, int, int]:
        """``(n_angles, n_z, n_x)``, whatever the layout in the file."""
        return self.projections.shape

    @property
    def dtype(self) -> np.dtype:
        """The type in the file."""
        return self.projections.images.dtype

    @property
    def layout(self) -> str:
        """The order in the file: ``"projections"`` or ``"sinograms"``."""
        return self.projections.layout

    @property
    def positions(self) -> np.ndarray:
        return self.projections.indices if self.frame_numbers is None else self.frame_numbers

    @property
    def all_frames(self) -> list[Frames]:
        return [self.projections, *(series.frames for series in self.flats + self.darks)]

    @property
    def files(self) -> list[Path]:
        """Every file that the scan is read from."""
        holding_frames = [path for frames in self.all_frames for path in frames.images.files]
        return list(dict.fromkeys(self.other_files + holding_frames))

    def set_layout(self, layout: str) -> None:
        self.projections = Frames.whole(self.projections.images, layout)
        self.layout_is_known = True

    def read(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Detector rows ``start:stop`` of every projection, as ``(n_angles, n_rows, n_x)``.

        The values are the file's: uint16 if it holds unsigned counts that fit, else float32.
        """
        rows = range(self.shape[1])[start:stop]
        if not rows:
            return np.empty((self.shape[0], 0, self.shape[2]), self.projections.dtype)
        return self.projections.read(rows)


def split_into_series(frames: Frames, numbers: np.ndarray, projections: np.ndarray) -> list[Series]:
    """Group frames that no projection comes between. Both sets of frame numbers ascend."""
    projections_before = np.searchsorted(projections, numbers)
    return [
        Series(frames[run], float(numbers[run].mean())) for run in runs(projections_before, step=0)
    ]
