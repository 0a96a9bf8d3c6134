"""The step for a scan: its flat-field, its method, and the way back to the output's units."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...errors import OptionError, flag
from ...io.frames import ArrayImages, Frames
from ...io.scan import Scan, Series
from ...io.writer import Output
from ...methods.base import Deringer, Outcome
from ...methods.flatfield import COUNTS, FlatField, restore_order, round_for_type
from .. import table
from ..flatfield.motion import MAX_EIGEN_FLATS
from ..flatfield.normalization import Normalization, choose_normalization
from ..flatfield.reading import attenuation_of, read_flat_field
from ..flatfield.survey import survey
from .slice_signs import refuse_slices
from .step import Slab, SlabResult, Step, choose_method, digest, file_states

# The model of the defects and the maps of the output, for each pixel of the detector.
MODEL_PIXEL_BYTES = 100
# A preview of `auto` is fitted to this many rows, if the whole detector is not fitted yet.
PREVIEW_ROWS = 16


@dataclass(frozen=True, eq=False)
class Processing(Step):
    """A scan, its normalization and a method. For `auto`, `fitting.py` adds the `defects`."""

    source: Scan
    normalization: Normalization
    defects: Any = None

    @property
    def scan(self) -> Scan:
        return self.source

    @property
    def has_model(self) -> bool:
        """Whether the method measures, fits and subtracts, as `auto` does."""
        return hasattr(table.deringer_class(self.entry, "cpu"), "measure")

    @property
    def needs_fit(self) -> bool:
        return self.has_model and self.defects is None

    @property
    def resident_bytes(self) -> int:
        return MODEL_PIXEL_BYTES * self.frames.shape[1] * self.frames.shape[2] * self.has_model

    def fit_bytes(self, deringer: Any, n_scans: int) -> int:
        n_planes = 2 + len(self.all_frames) + MAX_EIGEN_FLATS * self.normalization.use_flats
        flat_fields = 4 * n_planes * n_scans * self.frames.shape[1] * self.frames.shape[2]
        return int(deringer.fit_bytes(n_scans) + flat_fields) if self.needs_fit else 0

    def scratch_bytes(self, deringer: Any, n_rows: int) -> int:
        if not self.has_model:
            return super().scratch_bytes(deringer, n_rows)
        copy = 4 * len(self.frames) * n_rows * self.frames.shape[2]
        return int(2 * deringer.summary_bytes(n_rows) + copy * (self.options["strength"] < 1))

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
        return np.sort(order) if table.takes_angles(self.entry) else order

    @property
    def _by_angle(self) -> np.ndarray:
        """The places in `order` of the frames in angle order."""
        return np.argsort(self.order)[np.argsort(np.argsort(self.normalization.order))]

    def with_frames(self, all_frames: list[Frames]) -> "Processing":
        timing, others = self.normalization.timing, iter(all_frames[1:])
        flats, darks = (
            [replace(series, frames=next(others)) for series in all_series]
            for all_series in (timing.flats, timing.darks)
        )
        timing = replace(timing, flats=flats, darks=darks)
        normalization = replace(self.normalization, timing=timing)
        return replace(self, frames=all_frames[0], normalization=normalization)

    def with_method(
        self, method: str | table.Method | None, options: dict[str, Any], backend: str = "auto"
    ) -> "Processing":
        """Return the step that corrects the same attenuation in another way."""
        for name, own in {
            "angles": "angles",
            "data_kind": "data_kind",
            "air_level": "flats",
        }.items():
            if name in options:
                raise OptionError(
                    f"for a file, {name} is not an option of the method: give {flag(own)}"
                )
        entry, options, backend, warnings = choose_method(method, options, backend)
        step = replace(self, entry=entry, options=options, backend=backend, defects=None)
        return step.noting(warnings=warnings).checked()

    def surveyed(self) -> "Processing":
        if self.normalization.is_surveyed:
            return self
        normalization, *said = survey(self.frames, self.normalization)
        return replace(self, normalization=normalization).noting(*said)

    def margin(self, deringer: Deringer) -> int:
        return deringer.margin if self.defects is None else self.defects.margin

    def slab(self, deringer: Deringer, rows: range) -> Slab:
        if self.defects is None:
            return super().slab(deringer, rows)
        margin, n_z = self.defects.margin, self.frames.shape[1]
        return Slab(rows, range(max(rows.start - margin, 0), min(rows.stop + margin, n_z)))

    def flat_field(self, rows: range) -> FlatField:
        return read_flat_field(self.normalization, rows, self.frames.shape[2])

    def attenuation(self, rows: range, frames: Any = slice(None)) -> np.ndarray:
        """Read ``(n_frames, n_rows, n_x)`` in angle order. `frames` picks among that order."""
        which = self.normalization.order[frames]
        return attenuation_of(self.frames, which, rows, self.flat_field(rows))

    def correct_rows(self, rows: range, frames: Any = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """If it `needs_fit`, this is a preview: only the rows around these are fitted."""
        deringer, n_z = self.make_deringer(), self.frames.shape[1]
        slab, shown = self.slab(deringer, rows), self._by_angle[frames]
        read = np.arange(len(self.order))
        if self.needs_fit:
            n_rows = min(max(PREVIEW_ROWS, len(slab.loaded)), n_z)
            start = min(max((rows.start + rows.stop - n_rows) // 2, 0), n_z - n_rows)
            slab = Slab(rows, range(start, start + n_rows))
        elif self.has_model:
            read = self.defects.frames_needed(shown)
        field, shown = self.flat_field(slab.loaded), np.searchsorted(read, shown)
        values = attenuation_of(self.frames, self.order[read], slab.loaded, field)
        before, sinos = values[shown, slab.inner], values.swapaxes(0, 1)
        if self.needs_fit:
            _fit_and_subtract(deringer, sinos, slab.loaded, self.flat_of(field))
        else:
            self._apply(deringer, sinos, slab.loaded, read)
        return before, values[shown, slab.inner]

    def flat_of(self, field: FlatField) -> np.ndarray | None:
        """Return what the flats show of the detector, for the fit."""
        return field.beams.mean(axis=0) if self.normalization.use_flats else None

    def measure(self, deringer: Any, slab: Slab, loaded: Any, out: np.ndarray) -> SlabResult:
        raw, field = loaded
        sinos = deringer.backend.conversion(raw, field, self.order, out).sinos
        return SlabResult(
            slab.rows, measured=(deringer.measure(sinos, slab.rows, slab.rows), field)
        )

    def read(self, rows: range, buffer: np.ndarray | None = None) -> tuple[np.ndarray, FlatField]:
        return self.frames.read(rows, buffer), self.flat_field(rows)

    def correct(
        self, deringer: Deringer, slab: Slab, loaded: Any, out: np.ndarray, output: Output
    ) -> SlabResult:
        raw, field = loaded
        conversion = deringer.backend.conversion(raw, field, self.order, out)
        middle = output.rows[len(output.rows) // 2]

        def middle_row() -> list[np.ndarray]:  # to read it again could unpack the whole scan
            sinos = [conversion.sinos[middle - slab.loaded.start]] if middle in slab.rows else []
            return [deringer.backend.to_host(sino)[self._by_angle] for sino in sinos]

        before = middle_row()
        outcome = self._apply(deringer, conversion.sinos, slab.loaded)
        shown = before + middle_row()
        is_raw = output.writer.is_copy and output.data_kind == "counts"
        conversion.finish(COUNTS if is_raw else output.air_level)
        n_clipped = round_for_type(out, slab.inner, output.dtype, output.air_level is not None)
        restore_order(out, conversion.order)
        maps = outcome.maps | ({"dead_pixels": field.dead} if self.normalization.use_flats else {})
        maps = {name: values[slab.inner].copy() for name, values in maps.items()}
        n_filled = int(conversion.n_filled[slab.inner].sum()) + outcome.n_filled
        return SlabResult(slab.rows, n_filled, maps, n_clipped=n_clipped, middle_row=shown)

    def _apply(self, deringer: Any, sinos: Any, rows: range, frames: Any = None) -> Outcome:
        part = deringer.for_rows(rows.start, rows.stop)
        if not self.has_model:
            return part.apply(sinos)
        maps = part.maps_of(self.defects.for_rows(rows.start, rows.stop))
        return Outcome(0, maps | deringer.subtract(self.defects, sinos, rows, frames))

    def description(self) -> dict[str, Any]:
        items, normalization = super().description(), self.normalization
        items["source"] |= {
            "data_kind": normalization.data_kind,
            "flats": _first_files(self.source.flats),
            "darks": _first_files(self.source.darks),
        }
        steps = {"flat_field": normalization.use_flats, "log": normalization.take_log}
        steps |= {"eigen_flats": True} if normalization.motion else {}
        return items | {
            "data_kind_is_doubtful": int(normalization.is_doubtful),
            "steps": steps | dict.fromkeys(normalization.normalised_by, True),
        }

    def fingerprint(self) -> dict[str, Any]:
        scan = self.source
        parts: list[Any] = [scan.dataset, scan.layout, scan.angles, *file_states(scan.files)]
        for frames in scan.all_frames:
            images = frames.images
            parts += [frames.indices, getattr(images, "dataset", None), [*map(str, images.files)]]
            if isinstance(images, ArrayImages):
                parts.append([hashlib.sha256(each.tobytes()).hexdigest() for each in images.array])
        return super().fingerprint() | {
            "the input": digest([*parts, len(scan.flats), len(scan.darks)]),
            "the kind of data": self.normalization.data_kind,
            "the pixel size": "pixel_size" in scan.storage.overridden and scan.pixel_size,
            "the dose": self.normalization.normalised_by,
            "the domain of the method": self.entry.domain == "transmission",
        }

    def _deringer_arguments(self) -> tuple[tuple[int, int, int], dict[str, Any]]:
        angles = self.source.angles
        is_known = table.takes_angles(self.entry) and self.normalization.angles is not None
        of_data = {"angles": angles[self.order] if is_known and angles is not None else None}
        _, n_z, n_x = self.frames.shape
        shape = n_z if self.has_model else 1, len(self.order), n_x
        return shape, self.options | of_data | {"data_kind": "attenuation"}


def make_processing(
    scan: Scan,
    method: str | table.Method | None = None,
    options: dict[str, Any] | None = None,
    backend: str = "auto",
    data_kind: str | None = None,
) -> Processing:
    """Decide the normalization from a sample, and check the method against the scan."""
    entry = table.find_method(table.DEFAULT_METHOD if method is None else method)
    refuse_slices(scan)
    normalization, notes, warnings = choose_normalization(scan, data_kind)
    said = (*scan.notes, *notes), (*scan.warnings, *warnings)
    step = Processing(scan, scan.projections, entry, {}, "cpu", *said, (), normalization)
    return step.with_method(entry, options or {}, backend)


def _fit_and_subtract(deringer: Any, sinos: np.ndarray, rows: range, flat: Any) -> None:
    from ...methods.auto import Summary

    part, own = deringer.for_rows(rows.start, rows.stop), range(len(rows))
    summary = Summary(part)
    summary.add(part.measure(sinos, own, own))
    part.subtract(part.fit([summary], flat), sinos, own)


def _first_files(all_series: list[Series]) -> list[str]:
    return [str(path) for series in all_series for path in series.frames.images.files[:1]]
