"""The correction that the user has chosen, and the rows before and after it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .. import validation
from ..api.subject import Subject
from ..io.frames import runs
from ..pipeline.files.processing import PREVIEW_ROWS
from ..preprocessing.masks import read_mask
from ..report.axis import geometry_of
from ..report.geometry import Geometry

MASKS = ("protect", "bad_pixels")  # the options that marks go into
MAX_BLOCK_BYTES = 2**26  # so that a long job soon notices another request


@dataclass(frozen=True, eq=False)
class Settings:
    """A correction."""

    method: str
    options: dict[str, Any]  # only those that differ from the method's defaults
    axis: Any  # a scan's column, or a volume's centre (y, x). None if it is to be found
    masks: dict[str, np.ndarray]  # they are kept while a method that takes none is tried

    @classmethod
    def first(cls, subject: Subject, method: str | None) -> "Settings":
        """Sort the options that the viewer was started with."""
        method, options, masks = method or subject.methods()[0], dict(subject.options), {}
        axis = options.pop("centre" if subject.is_volume else "axis", None)
        step = subject.step(method, cls(method, options, axis, {}).given(subject))
        for name in (name for name in MASKS if options.pop(name, None) is not None):
            mask = read_mask(name, step.options[name], subject.shape[2])
            masks[name] = np.broadcast_to(mask, _mask_shape(subject))
        return cls(step.method, options, axis, masks)

    @property
    def strength(self) -> float:
        return self.options.get("strength", 1)

    def marking(self, name: str, selection: Any, subject: Subject) -> "Settings":
        """Add the pixels of a `pointing.Selection` to one mask, and take them out of the other."""
        pixels = selection.as_mask(_mask_shape(subject), with_mirror=name == "protect")
        masks = {other: mask & ~pixels for other, mask in self.masks.items()}
        masks[name] = self.masks.get(name, False) | pixels
        return replace(self, masks={name: mask for name, mask in masks.items() if mask.any()})

    def given(self, subject: Subject) -> dict[str, Any]:
        """Return the options for the method, with those of the masks and the axis that it takes."""
        accepted = subject.defaults(self.method)
        more: dict[str, Any] = {name: mask for name, mask in self.masks.items() if name in accepted}
        if "bad_pixels" in accepted:  # whole columns can be typed, so that no file is needed
            more |= {name: _columns(m[0]) for name, m in more.items() if (m == m[0]).all()}
        if self.axis is not None:
            more |= {name: self.axis for name in ("axis", "centre") if name in accepted}
        return self.options | more


class Rows:
    """Reads and corrects blocks of rows with some settings, and keeps what is slow to make again.

    A block with its copies may take `share` bytes, and so may the pictures.
    """

    def __init__(self, subject: Subject, settings: Settings, share: int) -> None:
        self.settings, self.share, self.is_volume = settings, share, subject.is_volume
        step, self.model = subject.fitted(subject.step(settings.method, settings.given(subject)))
        self.step, (n_frames, n_z, n_x) = step, subject.shape
        self.shape = n_frames if self.is_volume else len(step.order), n_z, n_x
        self.is_exact = self.is_volume or (step.normalization.is_surveyed and not step.needs_fit)
        self.failure = ""  # why it cannot be made exact
        if settings.axis is not None and not self.is_volume:
            validation.between("axis", settings.axis, 0, n_x - 1)
        # The mean attenuation taken from each pixel. It is known in `n_mapped` rows, else NaN.
        self.removed = np.full((0 if self.is_volume else n_z, n_x), np.nan, np.float32)
        self.n_mapped, self.maps = 0, dict[str, Any]()
        self.found: Geometry | None = None  # once a picture has needed it
        self.held: dict[int, list[np.ndarray]] = {}  # the last row, before and after
        self.swept: dict[Any, np.ndarray] = {}  # the last picture of all rows, as far as it is made
        row_bytes = 4 * n_frames * n_x
        # If a preview would not fit in memory, the pictures wait for the fit.
        self.can_correct = not step.needs_fit or 2 * row_bytes * min(PREVIEW_ROWS, n_z) <= share
        most = PREVIEW_ROWS if step.needs_fit else MAX_BLOCK_BYTES // row_bytes
        self._height = max(min(share // 4 // row_bytes, most), 1)

    def take_maps(self) -> None:
        """Take the detector's maps from the model, if there is one. Else the rows fill them in."""
        if self.model and not self.maps:
            self.maps = self.model.maps
            self.removed, self.n_mapped = self.maps["offsets"], self.shape[1]

    def before(self, row: int) -> np.ndarray:
        return self.step.attenuation(range(row, row + 1))[:, 0]

    def pair(self, row: int) -> list[np.ndarray]:
        if row not in self.held:
            self.held = {row: [each[:, 0] for each in self._read(range(row, row + 1))]}
        return self.held[row]

    def sweep(self, rows: range, first: int, known: Any = None) -> Iterator[tuple[Any, ...]]:
        """Yield blocks outward from `first`, with the share done, and before and after.

        Blocks are passed over if the image `known` has values in all their rows.
        """
        blocks = [rows[i : i + self._height] for i in range(0, len(rows), self._height)]
        blocks.sort(key=lambda block: abs(block[len(block) // 2] - first))
        for i, block in enumerate(blocks):
            if known is None or np.isnan(known[block]).all(axis=1).any():
                yield block, i / len(blocks), self._read(block)

    def _read(self, block: range) -> tuple[np.ndarray, np.ndarray]:
        before, after = self.step.correct_rows(block)
        if self.n_mapped < len(self.removed):
            self.removed[block] = np.nan_to_num(before.mean(axis=0) - after.mean(axis=0))
            self.n_mapped = int(np.isfinite(self.removed[:, 0]).sum())
        return before, after

    def geometry(self, sinogram: np.ndarray) -> Geometry:
        """Return the geometry of the first sinogram that shows one, so that all slices share it."""
        if self.found is None or self.found.warnings:
            self.found = geometry_of(self.step, sinogram, self.settings.axis)
        return self.found

    def centre(self, z: int) -> tuple[float, float]:
        return self.step.options["axis"].centre(z)


def _mask_shape(subject: Subject) -> tuple[int, int]:
    n_y, n_z, n_x = subject.shape
    return n_y if subject.is_volume else n_z, n_x


def _columns(mask: np.ndarray) -> str:
    columns = np.flatnonzero(mask)
    return ",".join(f"{columns[run][0]}:{columns[run][-1] + 1}" for run in runs(columns))
