"""From a click or a box in a picture to the pixels that it means."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..report.geometry import Geometry, covers
from ..report.scores import fine_stripes
from .pictures import Place
from .rows import Rows


class Box(NamedTuple):
    """In a picture's coordinates. A click is a box of no size, and may be off by `slack`."""

    left: float
    right: float
    top: float
    bottom: float
    slack: float = 0

    def radii(self, y: float = 0, x: float = 0) -> tuple[float, float]:
        """Return the distances from a point to the nearest and the furthest part of the box."""
        across, down = np.array(self[:2]) - x, np.array(self[2:4]) - y
        nearest = math.hypot(np.clip(0, *across), np.clip(0, *down))
        return nearest, math.hypot(max(abs(across)), max(abs(down)))


@dataclass(frozen=True)
class Selection:
    """A box of the detector or of a volume's slices, or a ring in those slices."""

    rows: range
    columns: range
    # The columns across the axis, if picked in a slice. A centred sample covers those too.
    mirrored: range = range(0)
    ring: tuple[float, float, float, float] | None = None  # y, x, and the inner and outer radius

    @property
    def edges(self) -> tuple[float, float, float, float]:
        """The left, right, top and bottom of the box."""
        columns, rows = self.columns, self.rows
        return columns[0] - 0.5, columns[-1] + 0.5, rows[0] - 0.5, rows[-1] + 0.5

    def as_mask(self, shape: tuple[int, int], with_mirror: bool) -> np.ndarray:
        mask = np.zeros(shape, bool)
        mask[np.ix_(self.rows, [*self.columns, *(self.mirrored if with_mirror else ())])] = True
        if self.ring:
            (y, x, inner, outer), (down, across) = self.ring, np.ogrid[: shape[0], : shape[1]]
            radii = np.hypot(down - y, across - x)
            mask &= (inner <= radii) & (radii <= outer)
        return mask


def select(rows: Rows, place: Place, box: Box, version: int) -> Selection:
    """Select in the picture of `place`. `version` is 1 for the one after the correction."""
    n_y, n_z, n_x = rows.shape
    if rows.is_volume:
        y, x = rows.centre(place.row)
        if place.kind == "Slice" and not box.slack:
            return Selection(_span(box.top, box.bottom, n_y), _span(box.left, box.right, n_x))
        inner, outer = (box if place.kind == "Slice" else box._replace(top=y, bottom=y)).radii(y, x)
        slack = max(box.slack, 1)
        return Selection(range(n_y), range(n_x), ring=(y, x, inner - slack, outer + slack))
    chosen = _span(box.top, box.bottom, n_z) if place.has_rows else range(place.row, place.row + 1)
    sizes = _stripe_sizes(rows, chosen[0], version)
    if place.kind not in ("Slice", "Vertical slice") or rows.found is None:
        return Selection(chosen, _snapped(box.left, box.right, box.slack, sizes))
    box = box._replace(top=0, bottom=0) if place.has_rows else box
    geometry, radii = rows.found, np.array(box.radii())
    if distance := abs(geometry.source_distance or 0):  # a ray of a fan that touches the ring
        radii = distance * np.tan(np.arcsin(np.minimum(radii / distance, 0.99)))
    spans = [np.sort(geometry.axis + side * radii) for side in _sides(geometry, box)]
    spans = [each for each in spans if _is_on(each, n_x)] or spans  # other columns drew nothing
    choices = [_snapped(first, last, box.slack, sizes) for first, last in spans]
    columns = max(choices, key=lambda each: sizes[each].sum())
    mirror = 2 * geometry.axis - columns[-1], 2 * geometry.axis - columns[0]
    return Selection(chosen, columns, _span(*mirror, n_x) if _is_on(mirror, n_x) else range(0))


def _is_on(span: Any, n_x: int) -> bool:
    return span[1] > -0.5 and span[0] < n_x - 0.5


def _sides(geometry: Geometry, box: Box) -> tuple[int, ...]:
    """Return the sides of the axis whose pixels draw an arc through the box.

    In half a turn, those on the right draw one half of a ring, and those on the left the other.
    """
    direction = math.degrees(math.atan2(-(box.top + box.bottom), box.left + box.right))
    if covers(geometry.angles, 360) or box.top == box.bottom == 0:
        return 1, -1
    first, span = geometry.angles.min(), np.ptp(geometry.angles)
    sides = [side for side, turn in ((1, 0), (-1, 180)) if (direction + turn - first) % 360 <= span]
    return tuple(sides) or (1, -1)


def _stripe_sizes(rows: Rows, row: int, version: int) -> np.ndarray:
    """Return how much of a stripe each column has, as far as that is known without reading."""
    removed = abs(np.nan_to_num(rows.removed[row]))
    left = abs(fine_stripes(pair[1])) if (pair := rows.held.get(row)) else 0 * removed
    return left if version == 1 else left + removed


def _snapped(first: float, last: float, slack: float, sizes: np.ndarray) -> range:
    """Return the columns of a box, or that of the strongest stripe near a click."""
    near = _span(first - slack, last + slack, len(sizes))
    if not slack:
        return near
    closeness = 1 - 0.5 * abs(np.array(near) - first) / (slack + 1)
    best = near[np.argmax((sizes[near] + 1e-9) * closeness)]
    return range(best, best + 1)


def _span(first: float, last: float, size: int) -> range:
    first, last = np.clip(np.rint([first, last]), 0, size - 1)
    return range(int(first), int(last) + 1)


def describe(rows: Rows, selection: Selection) -> str:
    """Say what is selected, and what the correction did there."""
    if selection.ring:
        return f"The ring at {sum(selection.ring[2:]) / 2:.0f} pixels from the centre."
    names = ("y", "x") if rows.is_volume else ("row", "column")
    spans = [
        f"{name} {each[0]}" + f" to {each[-1]}" * (len(each) > 1)
        for name, each in zip(names, (selection.rows, selection.columns), strict=True)
    ]
    text, inside = ", ".join(spans).capitalize(), np.ix_(selection.rows, selection.columns)
    if rows.is_volume or np.isnan(removed := rows.removed[inside]).all():
        return f"{text}."
    strongest = removed.flat[np.nanargmax(abs(removed))]
    text += f": {'up to ' * (removed.size > 1)}{strongest:+.2%} removed"
    is_filled = "repaired" in rows.maps and rows.maps["repaired"][inside].any()
    return text + ", filled from the neighbours" * bool(is_filled) + "."


def outline(rows: Rows, place: Place, selection: Selection) -> list[np.ndarray]:
    """Return lines ``(2, n)`` of x and y round a selection, in the picture of `place`."""
    left, right, top, bottom = selection.edges
    circle = np.array([f(np.linspace(0, 2 * np.pi, 361)) for f in (np.cos, np.sin)])
    if place.has_rows if rows.is_volume else not (place.has_rows or place.row in selection.rows):
        return []
    if selection.ring:
        y, x, *radii = selection.ring
        return [radius * circle + [[x], [y]] for radius in radii]
    if place.kind == "Sinogram":
        return [_frame(left, right, -0.5, rows.shape[0] - 0.5)]
    if place.kind == "Projection" or not rows.found:
        return [_frame(left, right, top, bottom)]
    radii = np.array([left, right]) - rows.found.axis
    if distance := abs(rows.found.source_distance or 0):
        radii = distance * np.sin(np.arctan(radii / distance))
    if place.kind == "Slice":
        return [radius * circle for radius in radii]
    return [_frame(side * radii[0], side * radii[1], top, bottom) for side in (1, -1)]


def cross(rows: Rows, row: int, selection: Selection | None) -> list[np.ndarray]:
    """Return lines on the detector: along the row that is shown, and round what is selected."""
    (_, n_z, n_x), edges = rows.shape, selection and selection.edges
    along = _frame(-0.5, n_x - 0.5, row - 0.5, row + 0.5)
    return [along, _frame(*edges), _frame(*edges[:2], -0.5, n_z - 0.5)] if edges else [along]


def _frame(left: float, right: float, top: float, bottom: float) -> np.ndarray:
    return np.array([[left, right, right, left, left], [top, top, bottom, bottom, top]])
