"""What the user has chosen: the method, its options, and the marked pixels."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..api.subject import Subject
from ..io.frames import runs
from ..preprocessing.masks import read_mask

MASKS = ("protect", "bad_pixels")  # the options that marks go into


@dataclass(frozen=True)
class Selection:
    """A box of the detector or of a volume's slices, or a ring in those slices.

    Attributes
    ----------
    mirrored
        The columns on the other side of the axis, if it was picked in a slice of a scan. A centred
        sample covers those too, where a defect does not.
    ring
        In a volume: the centre's y and x, and the inner and outer radius, within the box.
    """

    rows: range
    columns: range
    mirrored: range = range(0)
    ring: tuple[float, float, float, float] | None = None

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


@dataclass(frozen=True, eq=False)
class Settings:
    """A correction. `options` has only those that differ from the method's defaults.

    Attributes
    ----------
    axis
        A scan's axis column, or a volume's centre ``(y, x)``. None if it is to be found.
    masks
        By the names in `MASKS`. They are kept while a method that takes none is tried.
    """

    method: str
    options: dict[str, Any]
    axis: Any
    masks: dict[str, np.ndarray]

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

    def marking(self, name: str, selection: Selection, subject: Subject) -> "Settings":
        """Add pixels to one mask, and take them out of the other."""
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


def _mask_shape(subject: Subject) -> tuple[int, int]:
    n_y, n_z, n_x = subject.shape
    return n_y if subject.is_volume else n_z, n_x


def _columns(mask: np.ndarray) -> str:
    columns = np.flatnonzero(mask)
    return ",".join(f"{columns[run][0]}:{columns[run][-1] + 1}" for run in runs(columns))
