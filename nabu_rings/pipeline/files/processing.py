"""The step for a scan: its flat-field, its method, and the way back to the output's units."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError, OptionError, flag
from ...io.frames import Frames
from ...io.scan import Scan
from ...io.writer import Output
from ...methods.base import Outcome
from ...methods.flatfield import COUNTS, FlatField, Multiplication, restore_order, round_for_type
from ...preprocessing.attenuation import stuck_pixels
from .. import table
from ..flatfield.normalization import Normalization, choose_normalization
from ..flatfield.survey import survey
from .step import Slab, SlabResult, Step
from .volumes import refuse_slices

# A preview of `auto` is fitted to this many rows, if the whole detector is not fitted yet.
PREVIEW_ROWS = 16


@dataclass(frozen=True, eq=False, kw_only=True)
class Processing(Step):
    """A scan, its normalization and a method."""

    source: Scan
    normalization: Normalization
    measured_field: FlatField | None = None  # of all rows, if a fit has left it

    @property
    def n_blank(self) -> int:
        return len(self.frames) - len(self.normalization.order)

    @property
    def all_frames(self) -> list[Frames]:
        timing = self.normalization.timing
        return [self.frames, *(series.frames for series in timing.flats + timing.darks)]

    @property
    def order(self) -> np.ndarray:
        """The frames as the method gets them. One that takes angles sorts its own."""
        order = self.normalization.order
        return np.sort(order) if self.entry.takes("angles") else order

    @property
    def _by_angle(self) -> np.ndarray:
        """The places in `order` of the frames in angle order."""
        return np.argsort(self.order)[np.argsort(np.argsort(self.normalization.order))]

    def with_frames(self, all_frames: list[Frames]) -> "Processing":
        timing, others = self.normalization.timing, iter(all_frames[1:])
        flats = [replace(series, frames=next(others)) for series in timing.flats]
        darks = [replace(series, frames=next(others)) for series in timing.darks]
        normalization = replace(
            self.normalization, timing=replace(timing, flats=flats, darks=darks)
        )
        return replace(self, frames=all_frames[0], normalization=normalization)

    def with_method(self, method: Any, options: dict[str, Any], backend: str) -> "Processing":
        for name in options.keys() & table.DATA_OPTIONS:
            own = flag("flats" if name == "air_level" else name)
            raise OptionError(f"for a file, {name} is not an option of the method: give {own}")
        return super().with_method(method, options, backend)

    def surveyed(self) -> "Processing":
        if self.normalization.is_surveyed:
            return self
        normalization, *said = survey(self.frames, self.normalization)
        return replace(self, normalization=normalization).noting(*said)

    def _deringer_arguments(self) -> tuple[tuple[int, int, int], dict[str, Any]]:
        (_, n_z, n_x), options = self.frames.shape, self.options | {"data_kind": "attenuation"}
        if self.entry.takes("angles") and self.normalization.angles is not None:
            options["angles"] = np.asarray(self.source.angles)[self.order]
        return (n_z if self.entry.load("cpu").fits_detector else 1, len(self.order), n_x), options

    def flat_field(self, rows: range) -> FlatField:
        if self.measured_field:
            return self.measured_field.part(rows=slice(rows.start, rows.stop))
        return self.normalization.flat_field(rows, self.frames.shape[2])

    def flat_of(self, field: FlatField) -> np.ndarray | None:
        """Return what the flats show of the detector, for the fit."""
        return field.beams.mean(axis=0) if self.normalization.use_flats else None

    def read(self, rows: range, buffer: np.ndarray) -> tuple[np.ndarray, FlatField]:
        return self.frames.read(rows, buffer), self.flat_field(rows)

    def measure(self, deringer: Any, rows: range, loaded: Any, out: np.ndarray) -> SlabResult:
        """Give some rows' sums, flat-field and newly stuck pixels. `out` is room to work in."""
        raw, field = loaded
        sinos = deringer.backend.conversion(raw, field, self.order, out).sinos
        is_fitted = self.options["defects_from"] is None  # a fit finds them by itself
        stuck = np.zeros(raw.shape[1:], bool) if is_fitted else stuck_pixels(raw, self.order)
        return SlabResult(rows, measured=(deringer.measure(sinos, rows, rows), field, stuck))

    def correct(
        self, deringer: Any, slab: Slab, loaded: Any, out: np.ndarray, output: Output
    ) -> SlabResult:
        (raw, field), backend, options, rows = loaded, deringer.backend, self.options, slab.loaded
        is_fitted = self.defects is not None and options["protect"] is None
        if is_fitted and Multiplication.suits(backend, field, self.defects, options["strength"]):
            own = self.defects.for_rows(rows.start, rows.stop)
            conversion: Any = Multiplication(own, raw, field, self.order, out)
            outcome = Outcome(0, deringer.for_rows(rows.start, rows.stop).maps_of(own))
        else:
            conversion = backend.conversion(raw, field, self.order, out)
            outcome = self._apply(deringer, conversion.sinos, rows)
        shown = []  # for a report: to read that row again could unpack the whole scan
        if (middle := output.rows[len(output.rows) // 2]) in slab.rows:
            after = backend.to_host(conversion.sinos[z := middle - rows.start])
            after = -np.log(after) if isinstance(conversion, Multiplication) else after
            before = field.sinogram(raw[:, z], z, self.order)
            shown = [sino[self._by_angle] for sino in (before, after)]
        is_raw = output.writer.is_copy and output.data_kind == "counts"
        conversion.finish(COUNTS if is_raw else output.air_level)
        n_clipped = round_for_type(out, slab.inner, output.dtype, output.air_level is not None)
        restore_order(out, conversion.order)
        maps = outcome.maps | ({"dead_pixels": field.dead} if self.normalization.use_flats else {})
        maps = {name: values[slab.inner].copy() for name, values in maps.items()}
        n_filled = int(conversion.n_filled[slab.inner].sum()) + outcome.n_filled
        return SlabResult(slab.rows, n_filled, n_clipped, maps=maps, middle_row=shown)

    def _apply(self, deringer: Any, sinos: Any, rows: range, frames: Any = None) -> Outcome:
        part = deringer.for_rows(rows.start, rows.stop)
        if self.defects is None:
            return part.apply(sinos)
        maps = part.maps_of(self.defects.for_rows(rows.start, rows.stop))
        return Outcome(0, maps | deringer.subtract(self.defects, sinos, rows, frames))

    def attenuation(self, rows: range, frames: Any = slice(None)) -> np.ndarray:
        """Read ``(n_frames, n_rows, n_x)`` in angle order. `frames` picks among that order."""
        which = self.normalization.order[frames]
        return self.flat_field(rows).attenuation(self.frames, which, rows)

    def correct_rows(self, rows: range, frames: Any = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """If it `needs_fit`, this is a preview: only the rows around these are fitted."""
        deringer, n_z = self.make_deringer(), self.frames.shape[1]
        slab, shown = self.slab(deringer, rows), self._by_angle[frames]
        if self.needs_fit:
            n_rows = min(max(PREVIEW_ROWS, len(slab.loaded)), n_z)
            start = min(max((rows.start + rows.stop - n_rows) // 2, 0), n_z - n_rows)
            slab = Slab(rows, range(start, start + n_rows))
        read = self.defects.frames_needed(shown) if self.defects else np.arange(len(self.order))
        field, shown = self.flat_field(slab.loaded), np.searchsorted(read, shown)
        values = field.attenuation(self.frames, self.order[read], slab.loaded)
        before, sinos = values[shown, slab.inner], values.swapaxes(0, 1)
        if self.needs_fit:
            part, own = deringer.for_rows(slab.loaded.start, slab.loaded.stop), range(len(sinos))
            summary = summed(part, [part.measure(sinos, own, own)])
            part.subtract(part.fit([summary], self.flat_of(field)), sinos, own)
        else:
            self._apply(deringer, sinos, slab.loaded, read)
        return before, values[shown, slab.inner]


def make_processing(
    scan: Scan,
    method: str | table.Method | None = None,
    options: dict[str, Any] | None = None,
    backend: str = "auto",
    data_kind: str | None = None,
) -> Processing:
    """Decide the normalization from a sample, and check the method against the scan."""
    refuse_slices(scan)
    normalization, *said = choose_normalization(scan, data_kind)
    step = Processing(source=scan, frames=scan.projections, normalization=normalization)
    step = step.noting(scan.notes, scan.warnings).noting(*said)
    return step.with_method(method, options or {}, backend)


def summed(deringer: Any, parts: Iterable[Any], folder: Path | None = None) -> Any:
    """Add what `auto` measured of all the rows to a `Summary`, in memory or else in `folder`."""
    from ...methods.auto import Summary  # other methods need not load it

    summary = Summary(deringer, folder)
    for part in parts:
        if not part.is_finite:
            raise InputError("the data holds values too large to filter in float32")
        summary.add(part)
    return summary
