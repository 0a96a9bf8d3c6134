"""tomopy's ring filter for reconstructed slices, after Sijbers and Postnov (2004).

In polar coordinates, a ring is what a median along the radius removes and a mean along the angle
keeps. Both changes of coordinates take the nearest pixel. Each "sinogram" here is a slice (y, x).
Past the largest radius the median sees zeros. tomopy reads the next row there, if the centre is
within ``6 * rwidth + 3`` pixels of an edge.
"""

from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ...validation import MAX_COLUMNS
from .. import options
from ..backend import Array
from ..batched import BatchedDeringer

N_ZONES = 3  # the windows grow in equal steps from the inner zone of radii to the outer one


class Zone(NamedTuple):
    """A range of radii that share their windows."""

    radii: slice  # rows of the polar image
    margin: int  # half the median's window, in radii
    windows: list[Array]  # the angles of each arc that is filtered, and half the mean's window


class Geometry(NamedTuple):
    """Flat indices between the two images."""

    pixels: Array  # the pixel at each radius, from minus the widest margin, and at each angle
    places: Array  # each pixel's place in the polar image, or in a row of zeros after it
    zones: list[Zone]


class Ring(BatchedDeringer):
    """The method of ``remove_ring``."""

    tables = ("geometry",)

    def __init__(
        self,
        sinos_shape: tuple[int, ...],
        center_x: float | None = None,
        center_y: float | None = None,
        thresh: float = 300.0,
        thresh_max: float = 300.0,
        thresh_min: float = -100.0,
        theta_min: int = 30,
        rwidth: int = 30,
        int_mode: str = "WRAP",
    ) -> None:
        super().__init__(sinos_shape)
        y, x = _centre("center_y", center_y, self.n_angles), _centre("center_x", center_x, self.n_x)
        self.thresh = options.between("thresh", thresh, 0, np.inf)
        self.thresh_min = options.between("thresh_min", thresh_min, -np.inf, np.inf)
        self.thresh_max = options.between("thresh_max", thresh_max, self.thresh_min, np.inf)
        self.geometry = _geometry(
            (self.n_angles, self.n_x),
            (y, x),
            int(options.between("theta_min", theta_min, 0, 179)),
            options.whole("rwidth", rwidth, 0, MAX_COLUMNS),
            options.one_of("int_mode", int_mode, ("wrap", "reflect")),
        )

    def _bytes_per_sinogram(self) -> int:
        return 48 * self.geometry.pixels.size + 24 * self.geometry.places.size

    def _correct_batch(self, source: Array, target: Array, skipped: Array) -> None:
        xp, (pixels, places, zones) = self.backend.xp, self.geometry
        n_radii, widest = zones[-1].radii.stop, zones[-1].margin
        clipped = xp.clip(source, self.thresh_min, self.thresh_max).reshape(len(source), -1)
        polar = xp.zeros((len(source), len(pixels) + widest, pixels.shape[1]), np.float32)
        polar[:, : len(pixels)] = clipped.take(pixels, axis=1)
        rings = xp.zeros((len(source), n_radii + 1, pixels.shape[1]), np.float32)
        for radii, margin, windows in zones:
            lines = polar[:, widest + radii.start - margin : widest + radii.stop + margin]
            own = np.s_[:, margin : margin + radii.stop - radii.start]
            excess = lines[own] - self.backend.ops.median_across_lines(lines, 2 * margin + 1)[own]
            excess *= abs(excess) <= self.thresh
            self._mean_along_arcs(excess, windows, rings[:, radii])
        self.backend.ops.write(
            source - rings.reshape(len(source), -1).take(places, axis=1), target, skipped
        )

    def _mean_along_arcs(self, excess: Array, windows: list[Array], means: Array) -> None:
        """Write the moving mean, but 0 where `excess` is 0, except at the first angle of an arc."""
        n_turn = excess.shape[2]
        edges = [n_turn * i // len(windows) for i in range(len(windows) + 1)]
        for angles, (start, stop) in zip(windows, pairwise(edges), strict=True):
            size = len(angles) - (stop - start)  # the table has one more angle at its start
            sums = excess.take(angles, axis=2).cumsum(axis=2)
            arc = means[:, :, start:stop]
            self.backend.xp.subtract(sums[:, :, size:], sums[:, :, :-size], out=arc)
            arc *= np.float32(1 / size)
            arc[:, :, 1:] *= excess[:, :, start + 1 : stop] != 0


def _centre(name: str, value: Any, length: int) -> float:
    return (length - 1) / 2 if value is None else options.between(name, value, 0, length - 1)


def _nearest(values: np.ndarray) -> np.ndarray:
    return np.floor(values + 0.5).astype(np.int32)


@lru_cache(maxsize=2)
def _geometry(
    shape: tuple[int, int], centre: tuple[float, float], theta_min: int, rwidth: int, mode: str
) -> Geometry:
    """Plan the filter. Coordinates are float32, so that the nearest pixels are tomopy's."""
    (n_y, n_x), (centre_y, centre_x) = shape, np.array(centre, np.float32)
    n_radii = int(min(centre_x + 1, centre_y + 1, n_x - centre_x, n_y - centre_y))
    n_turn, widest = round(2 * np.pi * n_radii), 2 * rwidth + 1
    half_step = np.pi / n_turn

    angles = (2 * half_step * np.arange(n_turn)).astype(np.float32).astype(np.float64) + half_step
    radii = np.arange(n_radii)[:, None]
    x = _nearest((radii * np.cos(angles)).astype(np.float32) + centre_x)
    y = _nearest((radii * np.sin(angles)).astype(np.float32) + centre_y)
    pixels = y.clip(0, n_y - 1) * n_x + x.clip(0, n_x - 1)
    # A negative radius is on the other side of the centre.
    turn, half = np.arange(n_turn), n_turn // 2
    opposite = np.where(turn < half, turn + half, turn - half)
    inside_out = pixels[np.minimum(np.arange(widest, 0, -1), n_radii - 1)][:, opposite]

    dy = np.arange(n_y, dtype=np.float32)[:, None] - centre_y
    dx = np.arange(n_x, dtype=np.float32) - centre_x
    direction = np.arctan2(dy.astype(np.float64), dx.astype(np.float64) - half_step)
    direction = np.where(direction < 0, direction + 2 * np.pi, direction).astype(np.float32)
    angle = _nearest(direction * np.float32(n_turn) / np.float32(2 * np.pi))
    radius = _nearest(np.sqrt(dy * dy + dx * dx))
    is_inside = (angle < n_turn) & (radius < n_radii)
    places = np.where(is_inside, radius * n_turn + angle, n_radii * n_turn)

    zones, arcs = [], [turn] if mode == "wrap" else [turn[:half], turn[half:]]
    for i in range(1, N_ZONES + 1):
        reach = i * (n_turn * theta_min // 360) // N_ZONES
        windows = [np.pad(arc, (reach + 1, reach), mode) for arc in arcs]  # type: ignore[call-overload]
        rows = slice((i - 1) * n_radii // N_ZONES, i * n_radii // N_ZONES)
        zones += [Zone(rows, i * widest // N_ZONES, windows)] * (rows.stop > rows.start)
    return Geometry(np.vstack([inside_out, pixels]).astype(np.intp), places.astype(np.intp), zones)
