"""The public class of `auto`: its options, its three stages, and an array's way through them."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from ...preprocessing import masks
from ...preprocessing.angles import checked_angles
from ...preprocessing.attenuation import short_still_runs
from ...preprocessing.data_kind import DATA_KINDS
from ...threads import get_num_threads
from .. import options
from ..backend import Array, is_same_view
from ..base import Deringer, Outcome
from ..prepared import Units, units_of
from . import agreement, apply, findings, fit
from .defects import Defects, read_defects
from .operations import ON_HOST, Operations
from .pixels import local_median
from .sampling import AngularSampling
from .summary import N_SIGNATURE, Part, Summary, measure

SMALLEST_SIDE = 8  # with fewer angles or columns nothing tells a stripe from the sample
MAX_STRENGTH = 10.0
STUCK_NOISE = 0.01  # of its neighbours': flats that change in time leave a stuck pixel a little
CHUNK_ROWS = 32  # that are converted at a time, or one for each thread


class AutoDeringer(Deringer):
    """Stripe removal with nothing to tune.

    It repairs dead and erratic pixels, then fits response curves, drift and static stripes of every
    width to the whole detector. It reads their strength from the data, so a clean scan stays clean.
    `remove_rings` calls three stages, which a pipeline may also call: `measure`, `fit`, `subtract`.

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
        Whether to remove zingers: pixels that are far too bright in a single frame. By default
        they are removed if the scan has some.
    defects_from
        A detector model, its file, or an earlier output of `auto`. Its defects are applied and
        nothing is fitted, so that all scans of a series are treated alike.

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
    A row's result depends on the rows around it: pass neighbouring rows together. Slabs equal the
    whole only with `defects_from`. Sinograms of fewer than 8 angles or columns come back unchanged.
    The values of the result may improve from one release to the next.

    Examples
    --------
    >>> deringer = AutoDeringer(sinos.shape, angles=degrees)  # doctest: +SKIP
    >>> deringer.remove_rings(sinos)  # doctest: +SKIP
    >>> deringer.offsets, deringer.repaired, deringer.axis  # doctest: +SKIP
    """

    fits_detector = True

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
        zingers: bool | None = None,
        defects_from: Any = None,
    ) -> None:
        super().__init__(sinos_shape)
        self.angles = checked_angles(angles, self.n_angles)
        self.data_kind = options.one_of("data_kind", data_kind, ("auto", *DATA_KINDS))
        self.air_level = None if air_level is None else options.positive("air_level", air_level)
        if not (zingers is None or isinstance(zingers, bool | np.bool_)):
            options.refuse("zingers", "True or False", zingers)
        if axis is not None and not options.is_number(axis):
            options.refuse("axis", "a column", axis)
        self._settings = fit.Settings(
            strength=options.between("strength", strength, 0, MAX_STRENGTH),
            axis=None if axis is None else float(axis),
            zingers=None if zingers is None else bool(zingers),
            protected=masks.read_mask("protect", protect, self.n_x),
            bad_pixels=masks.read_mask("bad_pixels", bad_pixels, self.n_x),
        )
        self._given = None if defects_from is None else read_defects(defects_from)
        files = {"protect": protect, "bad_pixels": bad_pixels, "defects_from": defects_from}
        self._files = {name: path for name in files if (path := masks.as_path(files[name]))}
        self._blank = np.zeros(self.n_angles, bool)
        self._sampling: AngularSampling | None = None
        self._report(Defects.none(0, self.n_x).maps)

    def measure(self, sinos: Array, loaded: range, rows: range) -> Part:
        """Measure some `rows` of a scan, for a `Summary`.

        `sinos` holds the rows `loaded`, in attenuation. They need no margin.
        """
        sinos = self._checked(sinos, loaded, self.n_angles)
        if not loaded.start <= rows.start <= rows.stop <= loaded.stop:
            raise InputError(f"the rows to measure, {rows}, are not among those given, {loaded}")
        if (sampling := self.sampling) is None:
            shapes = (0, self.n_x), (self.n_x,), (0,), (N_SIGNATURE,)
            return Part._make(
                [rows, *(np.zeros((len(rows), *shape), "f") for shape in shapes), True]
            )
        with self.backend.activate(sinos):
            sinos = self.backend.view(sinos, "the input")
            sinos = sinos[rows.start - loaded.start : rows.stop - loaded.start]
            work = sinos if self.backend.is_ready(sinos) else self.backend.load(sinos)
            return measure(self._operations(), sampling, work, rows)

    def fit(
        self,
        summaries: Sequence[Summary],
        flat: np.ndarray | None = None,
        max_bytes: int | None = None,
        progress: Callable[[int, int], object] | None = None,
    ) -> Defects:
        """Fit the defects that some scans share. With `defects_from`, check and return those.

        `flat` (n_z, n_x) is the flat less the dark, with NaN at dead pixels. `max_bytes` limits
        the number of threads: see `fit_bytes`. `progress` gets the steps done and their number.
        """
        shape, given = summaries[0].shape, self._given
        self.check_detector(shape[0])
        if any(each.shape != shape for each in summaries) or getattr(flat, "shape", shape) != shape:
            raise InputError("the scans and the flat are not all from a detector of the same size")
        if any(each.sampling is None for each in summaries):
            return Defects.none(*shape) if given is None else given.static()
        for each in summaries:
            each.require_all_rows()
        if len({each.sampling.n_bins for each in summaries}) > 1:
            raise InputError("scans that are fitted together need 32 frames each, or equally many")
        protected, bad = (np.broadcast_to(mask, shape) for mask in self._settings[3:])
        settings = self._settings._replace(protected=protected, bad_pixels=bad)
        if given is None:
            with self.backend.activate():
                ops = self._operations()
                return fit.fit_defects(ops, summaries, flat, settings, max_bytes, progress)
        first = summaries[0]
        if not (given.has_signature(first.signature, range(shape[0])) and self._is_as_long(given)):
            for summary in summaries:
                agreement.require_same_detector(given, summary)
                stuck = short_still_runs(summary.noise >= STUCK_NOISE * local_median(summary.noise))
                bad = bad | stuck & ~given.repairs.mask(shape)
            given = replace(given, scan=fit.one_scan(first, given, settings))
        return given.with_masks(protected, bad)

    def subtract(
        self, defects: Defects, sinos: Array, rows: range, frames: Any = None
    ) -> dict[str, np.ndarray]:
        """Correct some `rows` and `frames` of a scan in attenuation, in place. None is all frames.

        The values are those of the whole scan, except near a cut: repairs draw on the rows that
        `rows_needed` adds, and zingers are found between the two nearest frames that are given.
        Return the maps `offsets` and `n_zingers` of these rows and frames.
        """
        n_frames = self.n_angles if defects.scan is None else len(defects.scan.times)
        if frames is None and defects.scan is None:
            frames = np.arange(sinos.shape[1]) % n_frames
        frames = np.arange(n_frames)[slice(None) if frames is None else frames]
        sinos = self._checked(sinos, rows, len(frames))
        if defects.shape[1] != self.n_x or not 0 <= rows.start <= rows.stop <= defects.shape[0]:
            raise InputError(f"the defects, of shape {defects.shape}, do not cover these rows")
        self.check_detector(defects.shape[0])
        own, settings = defects.for_rows(rows.start, rows.stop), self._settings
        protected = np.broadcast_to(settings.protected, defects.shape)[rows.start : rows.stop]
        blank = self._blank[frames] if n_frames == self.n_angles else frames < 0
        with self.backend.activate(sinos):
            sinos = self.backend.view(sinos, "the input")
            share, ops = np.float32(min(settings.strength, 1)), self._operations()
            is_direct = self.backend.is_ready(sinos)
            work = sinos if is_direct else self.backend.load(sinos)
            before = work.copy() if share < 1 else None
            z, x = (ops.upload(at) if len(at) else at for at in np.nonzero(protected))
            unchanged = work[z, :, x] if len(z) else None
            maps = apply.subtract(ops, own, work, frames, blank, settings.zingers is not False)
            if before is not None:
                work -= before
                work *= share
                work += before
            if unchanged is not None:
                work[z, :, x] = unchanged
            if not is_direct:
                self.backend.store(work, sinos)
        maps["offsets"] *= share * ~protected
        return maps

    def maps_of(self, defects: Defects) -> dict[str, np.ndarray]:
        """Return the maps of `defects` as this deringer applies them, with its strength."""
        maps, share = defects.maps, np.float32(min(self._settings.strength, 1))
        is_applied = ~np.broadcast_to(self._settings.protected, defects.shape)
        for name in ("offsets", "gain_errors", "response_errors", "stray_light"):
            maps[name] = maps[name] * (share * is_applied)
        maps["repaired"] &= is_applied & (share > 0)
        return maps | {"excluded": maps["excluded"] | ~is_applied}

    def fit_bytes(self, n_scans: int = 1, n_threads: int = 1) -> int:
        """Return the most host memory that `fit` needs, with its result but not the summaries."""
        return fit.fit_bytes(self.n_z, self.n_x, n_scans, n_threads)

    def summary_bytes(self, n_z: int) -> int:
        """Return the size of the measurement of `n_z` rows."""
        n_sums = 0 if self.sampling is None else self.sampling.n_sums
        return 4 * n_z * self.n_x * (n_sums + 8)

    @property
    def sampling(self) -> AngularSampling | None:
        """The sums of frames that are measured, or None if there are too few frames or columns."""
        if self._sampling is None and min(np.sum(~self._blank), self.n_x) >= SMALLEST_SIDE:
            self._sampling = AngularSampling(self.angles, self._blank)
        return self._sampling

    def with_blank_frames(self, blank: np.ndarray) -> "AutoDeringer":
        """Return a deringer that leaves the frames flagged in `blank` out, and as they are."""
        other = copy.copy(self)
        if not np.array_equal(blank, self._blank):
            other._blank, other._sampling = np.asarray(blank, bool), None
        return other

    def rows_needed(self, start: int, stop: int, n_z: int) -> tuple[int, int]:
        return max(start - apply.MARGIN, 0), min(stop + apply.MARGIN, n_z)

    def check_detector(self, n_z: int) -> None:
        settings = self._settings
        if settings.axis is not None and not 0 <= settings.axis <= self.n_x - 1:
            options.refuse("axis", f"a column from 0 to {self.n_x - 1}", settings.axis)
        masks.check_shape("protect", settings.protected, n_z, self.n_x)
        masks.check_shape("bad_pixels", settings.bad_pixels, n_z, self.n_x)
        if self._given is not None:
            masks.check_shape("defects_from", self._given.excluded, n_z, self.n_x)

    def for_rows(self, start: int, stop: int) -> "AutoDeringer":
        _ = self.sampling  # made once, for all the copies
        part = copy.copy(self)
        protected, bad = (m[start:stop] if m.ndim > 1 else m for m in self._settings[3:])
        part._settings = self._settings._replace(protected=protected, bad_pixels=bad)
        part.n_z, part.sinos_shape = stop - start, (stop - start, self.n_angles, self.n_x)
        part._given = self._given and self._given.for_rows(start, stop)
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
        return findings.describe(maps, is_fitted=self._given is None)

    def scratch_bytes(self, n_z: int) -> int:
        chunks = 3 * 4 * self.n_angles * self.n_x * min(n_z, self._chunk_rows() + 2 * apply.MARGIN)
        fitting = fit.fit_bytes(max(n_z, 1), self.n_x, 1, get_num_threads())
        return self.summary_bytes(n_z) + fitting + chunks * self._needs_copies()

    def _operations(self) -> Operations:
        return ON_HOST

    def _chunk_rows(self) -> int:
        return max(CHUNK_ROWS, get_num_threads())

    def _needs_copies(self) -> bool:
        settings = self._settings
        is_partial = settings.strength < 1 or bool(settings.protected.any())
        return self.data_kind != "attenuation" or is_partial

    def _is_as_long(self, defects: Defects) -> bool:
        return defects.scan is not None and len(defects.scan.times) == self.n_angles

    def _checked(self, sinos: Array, rows: range, n_frames: int) -> Array:
        if tuple(sinos.shape) != (wanted := (len(rows), n_frames, self.n_x)):
            raise InputError(f"expected sinograms of shape {wanted}, not {sinos.shape}")
        return sinos

    def _report(self, maps: dict[str, np.ndarray]) -> None:
        self.maps = maps
        self.offsets, self.repaired, self.axis = maps["offsets"], maps["repaired"], maps["axis"]

    def _process(self, source: Array, target: Array) -> Outcome:
        self.check_detector(n_z := len(source))
        units = units_of(self.backend, source, self.data_kind, self.air_level)
        _ = self.sampling
        own = self.with_blank_frames(units.blank_frames(self.backend, source))
        own.sinos_shape, own.n_z = source.shape, n_z
        if own.sampling is None or self._settings.strength == 0:
            n_filled = own._copy(source, target, fills=self._settings.strength > 0)
            outcome = Outcome(n_filled, Defects.none(n_z, self.n_x).maps)
        else:
            with np.errstate(all="ignore"):  # an overflow is reported once, as an error
                outcome = own._correct_stack(source, target, units)
        self._report(outcome.maps)
        return outcome

    def _copy(self, source: Array, target: Array, fills: bool = False) -> int:
        """Copy the stack a row at a time. Return the number of values filled."""
        n_filled, backend = 0, self.backend
        for z in range(len(source) if fills or not is_same_view(source, target) else 0):
            row = source[z : z + 1]
            row = row if backend.is_ready(row) and not fills else backend.load(row)
            n_filled += self._fill(row) if fills else 0
            backend.store(row, target[z : z + 1])
        return n_filled

    def _fill(self, work: Array) -> int:
        """Fill the values that are not finite, except in blank frames. Return their number."""
        edges = np.flatnonzero(np.diff(~self._blank, prepend=False, append=False)).reshape(-1, 2)
        return sum(self.backend.fill(work[:, first:last]) for first, last in edges.tolist())

    def _correct_stack(self, source: Array, target: Array, units: Units) -> Outcome:
        """Measure, fit and subtract: in `target` if possible, or else in copies of some rows."""
        backend, n_z, settings = self.backend, len(source), self._settings
        in_target = not (units.is_intensity or settings.strength < 1 or settings.protected.any())
        if in_target := in_target and backend.is_ready(target):
            self._copy(source, target)
        step = n_z if in_target else self._chunk_rows()
        chunks = [range(z, min(z + step, n_z)) for z in range(0, n_z, step)]

        def load(rows: range) -> Array:
            work = target if in_target else backend.load(source[rows.start : rows.stop])
            if units.is_intensity:
                backend.take_log(work, units.level)
            return work

        summary, counts = Summary(self), np.zeros(n_z, int)
        for rows in chunks:
            part = self.measure(work := load(rows), rows, rows)
            if not part.is_finite:
                counts[rows.start : rows.stop] = [self._fill(row[None]) for row in work]
                if not (part := self.measure(work, rows, rows)).is_finite:
                    raise InputError("the data holds values too large to filter in float32")
            summary.add(part)
        defects = self.fit([summary])
        del summary, part, work
        maps, n_filled = self.maps_of(defects), int(counts.sum())
        if in_target:
            return Outcome(n_filled, maps | self.subtract(defects, target, range(n_z)))

        waiting, margin = None, defects.margin
        for rows in chunks:
            near = range(max(rows.start - margin, 0), min(rows.stop + margin, n_z))
            work, z = load(near), slice(rows.start, rows.stop)
            if waiting is not None:  # only now, since this chunk needed some of its rows as given
                backend.store(*waiting)
            if counts[near.start : near.stop].any():
                self._fill(work)
            own = slice(rows.start - near.start, rows.stop - near.start)
            for name, values in self.subtract(defects, work, near).items():
                maps[name][z] = values[own]
            n_filled -= self._in_units(source[z], work[own], units, maps["excluded"][z], counts[z])
            waiting = work[own], target[z]
        assert waiting is not None
        backend.store(*waiting)
        return Outcome(n_filled, maps)

    def _in_units(
        self, given: Array, work: Array, units: Units, excluded: np.ndarray, n_filled: np.ndarray
    ) -> int:
        """Bring corrected rows back to the units that were `given`. Count the zeros that stay."""
        if not units.is_intensity:
            return 0
        backend, upload = self.backend, self._operations().upload
        backend.take_exp(work, units.level)
        n_kept = units.restore(backend, given, work) if n_filled.any() else 0
        if self._blank.any() or excluded.any():  # the logarithm and back would round them
            given, xp = backend.load(given), backend.xp
            stays = upload(excluded[:, None]) & (given > 0) | upload(self._blank[:, None])
            work[...] = xp.where(stays, given, work)
            n_kept -= int((given[:, upload(self._blank)] <= 0).sum()) * bool(n_filled.any())
        return n_kept
