"""The pictures of one detector row, or of one slice of a volume, in several versions."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ..io.volumes.volume import Volume
from ..pictures.drawing import resized
from ..pictures.greys import GreyScale, about_zero, stretched
from ..threads import parallel_map
from .axis import geometry_of
from .geometry import Geometry, to_parallel
from .scores import Scores, score
from .slices import reconstruct, round_slice

SMALLEST_SIDE = 8  # angles and columns, for a slice
# The zoom shows this share of the slice, but no fewer and no more pixels than these.
ZOOM_SHARE, ZOOM_LIMITS = 0.3, (48, 384)


class Panel(NamedTuple):
    """Images that share a grey scale. They are NaN outside the field of view."""

    title: str
    images: Sequence[np.ndarray]
    scale: GreyScale

    def jpegs(self) -> list[bytes]:
        files = [io.BytesIO() for _ in self.images]
        for image, file in zip(self.images, files, strict=True):
            Image.fromarray(self.scale.as_bytes(image)).save(file, "jpeg", quality=92)
        return [file.getvalue() for file in files]


@dataclass(frozen=True, eq=False)
class Row:
    """`versions` has a row as it came, then after each correction.

    They are attenuation sinograms with their `geometry`, or a volume's slices with the `centre`
    ``(y, x)`` of their rings.
    """

    index: int
    versions: Sequence[np.ndarray]
    geometry: Geometry | None = None
    centre: tuple[float, float] = (0, 0)

    @classmethod
    def of(cls, step: Any, index: int, versions: Sequence[np.ndarray], *given: Any) -> "Row":
        """Find the centre or the geometry. The user may have `given` the axis and the span."""
        if isinstance(step.source, Volume):
            return cls(index, versions, centre=step.options["axis"].centre(index))
        return cls(index, versions, geometry_of(step, versions[1], *given))

    @property
    def width(self) -> float:
        """Of the slice, in pixels of the detector or of the volume."""
        return self.geometry.field_of_view if self.geometry else min(self.versions[0].shape)

    @property
    def zoom_width(self) -> int:
        return max(round(min(np.clip(ZOOM_SHARE * self.width, *ZOOM_LIMITS), self.width / 2)), 1)

    def scores(self, after: np.ndarray) -> Scores | None:
        """Score one of the versions. A volume has no scores."""
        return score(self.versions[0], after, self.geometry) if self.geometry else None

    def panels(self, size: int, sinogram_height: int | None = None) -> dict[str, Panel]:
        """Make the "slice", its "centre", what was "removed", and a scan's "sinogram"."""
        made = parallel_map(lambda image: self._slice_and_centre(image, size), self.versions)
        slices, centres = zip(*made, strict=True)
        removed = [slices[0] - after for after in slices[1:]]
        panels = {
            "slice": Panel("Slice", slices, stretched(slices)),
            "centre": Panel(f"Centre, {self.zoom_width} pixels wide", centres, stretched(centres)),
            "removed": Panel("Removed", removed, about_zero(removed)),
        }
        if self.geometry:
            sinograms = [resized(each, sinogram_height or size, size) for each in self.versions]
            return panels | {"sinogram": Panel("Sinogram", sinograms, stretched(sinograms))}
        removed = [centres[0] - after for after in centres[1:]]
        return panels | {"removed there": Panel("Removed there", removed, about_zero(removed))}

    def _slice_and_centre(self, image: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        zoom = self.zoom_width
        if self.geometry:
            parallel = to_parallel(image, self.geometry)
            return round_slice(*parallel, size), reconstruct(*parallel, zoom, size)
        shape = np.array(image.shape)
        top, left = np.clip(np.rint(np.array(self.centre) - zoom / 2), 0, shape - zoom).astype(int)
        whole = resized(image, *np.maximum(shape * size // shape.max(), 1))
        return whole, resized(image[top : top + zoom, left : left + zoom], size, size)
