"""The rows of a scan or a volume, before and after one correction."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import validation
from ..pipeline.files.processing import PREVIEW_ROWS
from ..pipeline.files.volumes import VolumeStep
from ..pipeline.model.detector import DetectorModel
from ..report.axis import geometry_of
from ..report.geometry import Geometry

MAX_BLOCK_BYTES = 2**26  # so that a long job soon notices another request


class Rows:
    """Reads and corrects blocks of rows with one step, and keeps what is slow to make again.

    Attributes
    ----------
    share
        Bytes: a block with its copies may take this much, and so may the pictures.
    can_correct
        False if a preview would need more than that. The pictures then wait for the fit.
    removed, n_mapped
        The mean attenuation taken from each detector pixel, which is NaN in the rows that were not
        seen yet, and the number of the others.
    vertical
        The vertical slice before and after, as far as it is made.
    found
        The geometry of a scan, once a picture has needed it.
    """

    def __init__(
        self, step: Any, axis: Any, share: int, model: DetectorModel | None = None
    ) -> None:
        self.step, self.axis, self.share = step, axis, share
        self.is_volume, (n_frames, n_z, n_x) = isinstance(step, VolumeStep), step.frames.shape
        self.shape = n_frames if self.is_volume else len(step.order), n_z, n_x
        self.is_exact = self.is_volume or (step.normalization.is_surveyed and not step.needs_fit)
        self.model = model
        self.maps = self.model.maps if self.model else {}
        if axis is not None and not self.is_volume:
            validation.between("axis", axis, 0, n_x - 1)
        unknown = np.full((0 if self.is_volume else n_z, n_x), np.nan, np.float32)
        self.removed, self.n_mapped = self.maps.get("offsets", unknown), n_z if self.model else 0
        self.found: Geometry | None = None
        self._tried: tuple[int, bool] | None = None
        row_bytes = 4 * n_frames * n_x
        self.can_correct = not step.needs_fit or 2 * row_bytes * min(PREVIEW_ROWS, n_z) <= share
        most = PREVIEW_ROWS if step.needs_fit else MAX_BLOCK_BYTES // row_bytes
        self._height = max(min(share // 4 // row_bytes, most), 1)
        self._kept: tuple[int, list[np.ndarray]] = -1, []
        self.vertical = np.zeros((2, 0, 0), np.float32)

    def held(self, row: int) -> list[np.ndarray]:
        """Return a row before and after if it is the one in memory, else an empty list."""
        kept_row, pair = self._kept
        return pair if row == kept_row else []

    def before(self, row: int) -> np.ndarray:
        return self.step.attenuation(range(row, row + 1))[:, 0]

    def pair(self, row: int) -> list[np.ndarray]:
        if not self.held(row):
            self._kept = row, [each[:, 0] for each in self._read(range(row, row + 1))]
        return self.held(row)

    def sweep(
        self, rows: range, first: int, known: Any = None
    ) -> Iterator[tuple[range, float, Any]]:
        """Yield blocks outward from `first`, with the share done, and before and after.

        Blocks are passed over if the image `known` has values in all their rows.
        """
        blocks = [rows[i : i + self._height] for i in range(0, len(rows), self._height)]
        blocks.sort(key=lambda block: abs(block[len(block) // 2] - first))
        for i, block in enumerate(blocks, 1):
            if known is None or np.isnan(known[block]).all(axis=1).any():
                yield block, i / len(blocks), self._read(block)

    def _read(self, block: range) -> tuple[np.ndarray, np.ndarray]:
        before, after = self.step.correct_rows(block)
        if self.n_mapped < len(self.removed):
            self.removed[block] = np.nan_to_num(before.mean(axis=0) - after.mean(axis=0))
            self.n_mapped = int(np.isfinite(self.removed[:, 0]).sum())
        return before, after

    def geometry(self, row: int, sinogram: np.ndarray | None = None) -> Geometry:
        """Return the geometry of the first row that shows one, so that all slices share it."""
        attempt = row, bool(self.held(row))  # stripes can hide the axis until they are removed
        if self.found is None or (self.found.warnings and attempt != self._tried):
            self._tried, sinogram = attempt, self.before(row) if sinogram is None else sinogram
            self.found = geometry_of(self.step, sinogram, self.axis)
        return self.found

    def centre(self, z: int) -> tuple[float, float]:
        return self.step.options["axis"].centre(z)

    def axis_in_use(self, row: int) -> str:
        if self.is_volume:
            return "{:.1f}, {:.1f}".format(*self.centre(row))
        return f"{self.found.axis:.1f}" if self.found else ""
