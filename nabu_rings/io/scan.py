"""The scan that every reader gives. It is frozen: its methods return changed copies."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, flag
from .frames import UNSTATED, Frames, Images, runs

ROLES = ("flats", "darks")
# Exposure times that differ by less than this share count as the same.
EXPOSURE_TOLERANCE = 0.01


@dataclass(frozen=True)
class Series:
    """Flats or darks that were taken together. What is unknown is None."""

    frames: Frames
    position: float | None = None  # when they were taken, on the scale of `Scan.positions`
    exposure: float | None = None  # in seconds
    current: float | None = None


@dataclass(frozen=True, eq=False)
class Timeline:
    """How the acquisition went. Each array has a value for each projection, or is None."""

    numbers: np.ndarray | None = None  # when each was taken, if not at its place in the stack
    n_missing: np.ndarray | None = None  # how many projections are missing before each
    exposures: np.ndarray | None = None  # in seconds
    currents: np.ndarray | None = None  # the ring current, or another monitor
    n_planned: int = 0  # how many projections the settings state, if they do

    def __getitem__(self, which: np.ndarray | slice) -> "Timeline":
        arrays: Any = {name: own for name, own in vars(self).items() if isinstance(own, np.ndarray)}
        return replace(self, **{name: own[which] for name, own in arrays.items()})


@dataclass(frozen=True)
class Storage:
    """How a scan is stored, beyond its frames."""

    other_files: tuple[Path, ...] = ()  # read, but with no frames: a master file, a log
    angle_list: Path | None = None  # beside the frames. It is used if there are no other angles
    items: dict[str, str] = field(default_factory=dict)  # paths in the file, such as "entry"
    other_scans: tuple[str, ...] = ()  # the paths of their frames, in the same file
    overridden: frozenset[str] = frozenset()  # the arguments of `open_scan` that the user gave
    is_2d: bool = False  # whether it is one sinogram, stored without a row axis
    lost_in_other_formats: str | None = None  # what a reconstruction needs and only a copy keeps


@dataclass(frozen=True, eq=False)
class Scan:
    """A scan on disk, whatever its format. Made by `open_scan`; it holds no file open.

    Attributes
    ----------
    path
        The file, folder or pattern that was opened.
    format
        Its name, such as ``"nxtomo"``, ``"dxchange"``, ``"hdf5"`` or ``"tiff"``.
    dataset
        The path of the frames inside an HDF5 file, else None.
    angles
        One for each projection, in degrees, in the file's order. None if the file has none.
    pixel_size, distance
        The pixel size at the sample, and the distance from sample to detector, in metres, or None.
    source_distance
        From the source of a cone beam to the rotation axis, in metres. None for a parallel beam.
    energy
        In keV, or None.
    data_kind
        ``"counts"``, ``"transmission"`` or ``"attenuation"`` if the file says which, else None.
    air_level
        The counts in air, if a scanner has applied its own flats and states that level. Else None.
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
    distance: float | None = None
    source_distance: float | None = None
    energy: float | None = None
    data_kind: str | None = None
    # Whether the format, or the unit of the values, says that they are not attenuation.
    expects_intensity: bool = False
    air_level: float | None = None
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    timeline: Timeline = Timeline()
    storage: Storage = field(default_factory=Storage)

    @classmethod
    def of(cls, path: Path, format: str, images: Images, layout: str | None, is_2d: bool) -> "Scan":
        """Make a scan of a whole stack, with no flats or angles yet."""
        frames = Frames.whole(images, "sinograms" if is_2d else layout or UNSTATED)
        return cls(path, format, frames, storage=Storage(is_2d=is_2d))

    @property
    def shape(self) -> tuple[int, int, int]:
        """``(n_angles, n_z, n_x)``, whatever the layout in the file."""
        return self.projections.shape

    @property
    def dtype(self) -> np.dtype:
        """The type in the file. Values that the file packs with a scale are float32."""
        return self.projections.images.dtype

    @property
    def layout(self) -> str:
        """The order in the file: ``"projections"`` or ``"sinograms"``."""
        return self.projections.layout

    @property
    def positions(self) -> np.ndarray:
        """When each projection was taken, usually counted in frames."""
        numbers = self.timeline.numbers
        return self.projections.indices if numbers is None else numbers

    @property
    def steps(self) -> np.ndarray:
        """How many steps of the rotation came before each projection. Missing ones count."""
        n_missing = self.timeline.n_missing
        return np.arange(self.shape[0]) + (0 if n_missing is None else n_missing)

    @property
    def n_steps(self) -> int:
        """How many projections there would be if none were missing."""
        return max(int(self.steps[-1]) + 1, self.timeline.n_planned)

    @property
    def exposures(self) -> np.ndarray | None:
        return self.timeline.exposures

    @property
    def currents(self) -> np.ndarray | None:
        return self.timeline.currents

    @property
    def is_complete(self) -> bool:
        """Whether it has as many projections as its settings state."""
        return self.shape[0] >= self.timeline.n_planned

    @property
    def is_2d(self) -> bool:
        return self.storage.is_2d

    @property
    def all_frames(self) -> list[Frames]:
        return [self.projections, *(series.frames for series in self.flats + self.darks)]

    @property
    def files(self) -> list[Path]:
        """Every file that the scan is read from."""
        holding_frames = [path for frames in self.all_frames for path in frames.images.files]
        return list(dict.fromkeys([*self.storage.other_files, *holding_frames]))

    def read(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Read detector rows ``start:stop`` of every projection, as ``(n_angles, n_rows, n_x)``.

        The values are the file's: uint16 if it holds unsigned counts that fit, else float32.
        """
        rows = range(self.shape[1])[start:stop]
        if not rows:
            return np.empty((self.shape[0], 0, self.shape[2]), self.projections.dtype)
        return self.projections.read(rows)

    def position_at(self, n_before: int, n_frames: int) -> float:
        """Return the position of `n_frames` flats or darks that follow `n_before` projections."""
        positions = self.positions
        if 0 < n_before < len(positions):
            return float(positions[n_before - 1 : n_before + 1].mean())
        interval = np.median(np.diff(positions)) if len(positions) > 1 else 1
        reach = interval * (n_frames + 1) / 2
        return float(positions.max() + reach if n_before else positions.min() - reach)

    def spread(self, sizes: list[int]) -> list[float]:
        """Return the positions of series of these sizes, evenly from before the scan to after."""
        ends = self.position_at(0, sizes[0]), self.position_at(self.shape[0], sizes[-1])
        return np.linspace(*ends, len(sizes)).tolist()

    def lengths_that_fit(self) -> set[int]:
        """Return how many values a list for this scan can have.

        That is one for each projection, for each stored frame, or for each step of the rotation.
        """
        n_images, n_lines, _ = self.projections.images.shape
        stored = {"projections": {n_images}, "sinograms": {n_lines}}
        return {self.shape[0], self.n_steps} | stored.get(self.layout, {n_images, n_lines})

    def select(self, which: np.ndarray | slice) -> "Scan":
        """Return the scan with only some of its projections, and their times and angles."""
        angles = self.angles
        if angles is not None and len(angles) == self.shape[0]:
            angles = angles[which]
        projections, timeline = self.projections[which], self.timeline[which]
        return replace(self, projections=projections, timeline=timeline, angles=angles)

    def with_own_angles(self) -> "Scan":
        """Return the scan with one angle for each projection, from a list of a length that fits."""
        if self.angles is None or len(self.angles) == self.shape[0]:
            return self
        if len(self.angles) not in self.lengths_that_fit():
            raise InputError(
                f"there are {len(self.angles)} angles for the {self.shape[0]} projections of"
                f" {self.path}: give the right ones, or none, with {flag('angles')}"
            )
        is_by_frame = len(self.angles) == self.projections.images.shape[self.layout == "sinograms"]
        which = self.projections.indices if is_by_frame else self.steps
        return replace(self, angles=self.angles[which])

    def stored_as(self, layout: str) -> "Scan":
        """Return the scan with its whole stack taken in `layout`."""
        if layout == self.layout:
            return self
        frames = Frames.whole(self.projections.images, layout)
        timeline = self.timeline if layout == "projections" else Timeline()
        return replace(self, projections=frames, timeline=timeline)

    def changed(self, **fields: Any) -> "Scan":
        """Return the scan with new values for some fields, also of its timeline and storage."""
        for name in ("timeline", "storage"):
            part = getattr(self, name)
            if own := {key: fields.pop(key) for key in vars(part) if key in fields}:
                fields[name] = replace(part, **own)
        return replace(self, **fields)

    def numbered(self, numbers: np.ndarray, steps: np.ndarray, n_planned: int) -> "Scan":
        """Return the scan with each projection's number, and its step of the planned rotation."""
        n_missing = steps - np.arange(len(steps))
        return self.changed(numbers=numbers, n_missing=n_missing, n_planned=n_planned)

    def split(self, roles: np.ndarray) -> "Scan":
        """Return the scan with its frames sorted by `roles`, which has a name for each.

        Frames that are not ``"projections"``, ``"flats"`` or ``"darks"`` are left out.
        """
        scan = self.select(roles == "projections")
        found = {role: self.select(roles == role).as_series(scan.positions) for role in ROLES}
        return scan.changed(**found)

    def as_series(self, between: np.ndarray) -> list[Series]:
        """Take the frames as flats or darks, which were taken `between` some projections.

        A series has one exposure time, and no projection in it.
        """
        groups, times = np.searchsorted(between, self.positions), self.exposures
        if times is not None and len(times):
            is_same = np.isclose(times[1:], times[:-1], EXPOSURE_TOLERANCE, 0, equal_nan=True)
            groups = groups + np.r_[0, np.cumsum(~is_same)]
        parts = (self.select(run) for run in runs(groups, step=0))
        return [part.as_one_series(float(part.positions.mean())) for part in parts]

    def as_one_series(self, position: float | None = None) -> Series:
        return Series(self.projections, position, usual(self.exposures), usual(self.currents))

    def also_from(self, *files: Path) -> "Scan":
        """Return the scan with more files that it was read from."""
        return self.changed(other_files=(*self.storage.other_files, *files))


def usual(values: np.ndarray | None) -> float | None:
    """Return the median of the values that are positive numbers, or None if there are none."""
    chosen = [] if values is None else values[np.isfinite(values) & (values > 0)]
    return float(np.median(chosen)) if len(chosen) else None
