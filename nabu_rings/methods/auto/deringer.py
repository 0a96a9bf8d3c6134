"""The public class of `auto`: its options, and the way that a user's array takes through it."""

import copy
import os
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from ...preprocessing import masks
from ...preprocessing.angles import checked_angles
from ...preprocessing.data_kind import DATA_KINDS
from ...threads import get_num_threads
from .. import options
from ..backend import Array, is_same_view
from ..base import Deringer, Outcome
from ..prepared import kind_and_level
from . import findings, tiles
from .batches import Settings, StackCorrector, blank_maps
from .known_defects import KnownDefectsCorrector, read_defects
from .operations import Operations
from .repair import MAX_BAD
from .sampling import AngularSampling
from .windows import Windows

SMALLEST_SIDE = 8  # with fewer angles or columns nothing tells a stripe from the sample
TILE_PLANES = 1150  # float32 planes (z, x) that a tile holds at its peak
MAX_STRENGTH = 10.0

_CPU_OPERATIONS = Operations()  # shared, so that a new deringer finds its filters made


class AutoDeringer(Deringer):
    """Stripe removal with nothing to tune.

    It repairs dead and erratic pixels, then fits stray light, drift and static stripes of every
    width to tiles of 16 rows. It reads their strength from the data, so a clean scan stays clean.

    Parameters
    ----------
    sinos_shape
        ``(n_angles, n_x)`` or ``(n_z, n_angles, n_x)``.
    angles
        The angle of each frame in degrees, in the order in which they were taken. Without them
        the frames are taken to be evenly spread over half a turn or a whole one.
    data_kind
        ``"attenuation"`` (after -log), ``"transmission"``, ``"counts"``, or ``"auto"`` to guess
        it from the values at each call. The result is in the units of the data.
    air_level
        For counts: the value where there is no sample. By default it is read from the data.
    strength
        Below 1, only this share of the correction is applied, and 0 changes nothing. Above 1 (up
        to 10), more of what could be sample is taken for stripes.
    axis
        The column of the axis of rotation, if it is known.
    protect
        Pixels that come back unchanged: columns (a list, a slice, or text such as ``"0:20,315"``),
        a boolean mask ``(n_z, n_x)``, or the path of a mask in a TIFF or .npy file.
    bad_pixels
        Pixels to repair from their neighbours, besides those found. Given as for `protect`.
    zingers
        Also remove zingers: pixels that are far too bright in a single frame.
    defects_from
        The path of an earlier output of `auto`. Its static corrections and its repairs are applied,
        and nothing is fitted, so that all scans of a series are treated alike.

    Attributes
    ----------
    offsets : numpy.ndarray
        (n_z, n_x): the attenuation that the last call took from each pixel, averaged over the
        angles. Intensities were multiplied by its exponential.
    repaired : numpy.ndarray
        (n_z, n_x): True where the last call replaced a pixel by a prediction from its neighbours.
    axis : numpy.ndarray
        (n_z,): the column of the axis of rotation, or NaN where no two views mirror each other.
    maps : dict
        These three and all other findings of the last call. The manual's page on `auto` lists them.

    Notes
    -----
    A row's result depends on the other rows of its tile: pass neighbouring rows together, and see
    `rows_needed` for slabs. Sinograms of fewer than 8 angles or columns are returned unchanged.
    The values of the result may improve from one release to the next.

    Examples
    --------
    >>> deringer = AutoDeringer(sinos.shape, angles=degrees)  # doctest: +SKIP
    >>> deringer.remove_rings(sinos)  # doctest: +SKIP
    >>> deringer.offsets, deringer.repaired, deringer.axis  # doctest: +SKIP
    """

    def __init__(
        self,
        sinos_shape: tuple[int, ...],
        angles: Any = None,
        data_kind: str = "auto",
        *,
        air_level: float | None = None,
        strength: float = 1.0,
        axis: float | None = None,
        protect: Any = None,
        bad_pixels: Any = None,
        zingers: bool = False,
        defects_from: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__(sinos_shape)
        self.angles = checked_angles(angles, self.n_angles)
        self.data_kind = options.one_of("data_kind", data_kind, ("auto", *DATA_KINDS))
        self.air_level = None if air_level is None else options.positive("air_level", air_level)
        if not isinstance(zingers, bool | np.bool_):
            options.refuse("zingers", "True or False", zingers)
        if axis is not None and not options.is_number(axis):
            options.refuse("axis", "a column", axis)
        self._settings = Settings(
            strength=options.between("strength", strength, 0, MAX_STRENGTH),
            axis=None if axis is None else float(axis),
            zingers=bool(zingers),
            protected=masks.read_mask("protect", protect, self.n_x),
            bad_pixels=masks.read_mask("bad_pixels", bad_pixels, self.n_x),
            defects=None if defects_from is None else read_defects(defects_from),
        )
        files = {"protect": protect, "bad_pixels": bad_pixels, "defects_from": defects_from}
        self._files = {name: path for name in files if (path := masks.as_path(files[name]))}
        self._sampling: AngularSampling | None = None
        self._report(blank_maps(0, self.n_x))

    def rows_needed(self, start: int, stop: int, n_z: int) -> tuple[int, int]:
        return tiles.rows_needed(start, stop, n_z)

    def check_detector(self, n_z: int) -> None:
        settings = self._settings
        if settings.axis is not None and not 0 <= settings.axis <= self.n_x - 1:
            options.refuse("axis", f"a column from 0 to {self.n_x - 1}", settings.axis)
        masks.check_shape("protect", settings.protected, n_z, self.n_x)
        masks.check_shape("bad_pixels", settings.bad_pixels, n_z, self.n_x)
        if settings.defects is not None:
            masks.check_shape("defects_from", settings.defects[..., 0], n_z, self.n_x)

    def for_rows(self, start: int, stop: int) -> "AutoDeringer":
        self._angular_sampling()  # made once, for all the copies
        part = copy.copy(self)
        part._settings = self._settings.for_rows(start, stop)
        return part

    def option_files(self) -> dict[str, Path]:
        return self._files

    def findings(self, maps: dict[str, np.ndarray]) -> list[str]:
        if self._settings.strength == 0:
            return []
        if min(self.n_angles, self.n_x) < SMALLEST_SIDE:
            return [
                f"no stripes were removed: auto needs {SMALLEST_SIDE} angles and columns or more,"
                f" and the sinograms have {self.n_angles} and {self.n_x}"
            ]
        return findings.describe(maps, is_fitted=self._settings.defects is None)

    def scratch_bytes(self, n_z: int) -> int:
        n_tiles = min(get_num_threads(), len(tiles.tile_rows(n_z)))
        n_rows = min(n_tiles * tiles.HEIGHT, n_z)
        is_protected = bool(self._settings.protected.any())
        is_copied = self.data_kind != "attenuation" or is_protected
        sinogram = 4 * self.n_angles * self.n_x
        per_row = sinogram * (is_copied + is_protected + 4 * MAX_BAD)
        maps = n_tiles * min(tiles.HEIGHT, n_z) * 4 * self.n_x * TILE_PLANES
        return int(n_rows * per_row + maps + 2 * sinogram + 2**23)

    def _operations(self) -> Operations:
        return _CPU_OPERATIONS

    def _windows(self, source: Array, target: Array, in_target: bool) -> Windows:
        return Windows(self.backend, source, target, n_tiles=get_num_threads())

    def _angular_sampling(self) -> AngularSampling | None:
        if self._sampling is None and min(self.n_angles, self.n_x) >= SMALLEST_SIDE:
            self._sampling = AngularSampling(self.n_angles, self.angles)
        return self._sampling

    def _report(self, maps: dict[str, np.ndarray]) -> None:
        self.maps = maps
        self.offsets, self.repaired, self.axis = maps["offsets"], maps["repaired"], maps["axis"]

    def _process(self, source: Array, target: Array) -> Outcome:
        self.check_detector(len(source))
        sampling, settings = self._angular_sampling(), self._settings
        if sampling is None or settings.strength == 0:
            n_filled = self._copy(source, target, fills=settings.strength > 0)
            outcome = Outcome(n_filled, blank_maps(len(source), self.n_x))
        else:
            kind = StackCorrector if settings.defects is None else KnownDefectsCorrector
            corrector = kind(self._operations(), self.backend, sampling, settings, len(source))
            with np.errstate(all="ignore"):  # an overflow is reported once, by the corrector
                self._correct_stack(corrector, source, target)
            outcome = Outcome(corrector.n_filled, corrector.maps)
        self._report(outcome.maps)
        return outcome

    def _copy(self, source: Array, target: Array, fills: bool = False) -> int:
        """Copy the stack a row at a time. Return the number of values filled."""
        n_filled, backend = 0, self.backend
        for z in range(len(source) if fills or not is_same_view(source, target) else 0):
            row = source[z : z + 1]
            row = row if backend.is_ready(row) and not fills else backend.load(row)
            n_filled += backend.fill(row) if fills else 0
            backend.store(row, target[z : z + 1])
        return n_filled

    def _correct_stack(self, corrector: StackCorrector, source: Array, target: Array) -> None:
        """Correct a window of some tiles at a time: in `target` if possible, or else in a copy."""
        backend, ops, n_z = self.backend, corrector.ops, len(source)
        kind, level = kind_and_level(backend, source, self.data_kind, self.air_level)
        protected = corrector.protected
        in_target = kind == "attenuation" and backend.is_ready(target) and not protected.any()
        if in_target:
            self._copy(source, target)

        first = 0
        with closing(self._windows(source, target, in_target)) as windows:
            while first < n_z:
                window = tiles.window(first, windows.n_tiles, n_z)
                z, x = np.nonzero(protected[first : window.stop])
                n_filled = corrector.n_filled
                try:
                    rows = target[first : window.stop] if in_target else windows.load(window)
                    unchanged = ops.read_pixels(rows, z, x) if len(z) else None
                    if kind != "attenuation":
                        backend.take_log(rows, level)
                    fitted = corrector.fit(rows, window)
                except MemoryError:  # nothing of this window is corrected yet
                    if not windows.shrink(window):
                        raise
                    rows, corrector.n_filled = None, corrector.n_filled if in_target else n_filled
                    continue
                corrector.subtract(rows, window, fitted)
                if kind != "attenuation":
                    backend.take_exp(rows, level)
                if unchanged is not None:
                    ops.write_pixels(rows, z, x, unchanged)
                if not in_target:
                    windows.store(rows, window)
                first, rows = window.stop, None  # freed before the next window is loaded
