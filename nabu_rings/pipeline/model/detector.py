"""`DetectorModel`: a flat-field and a detector's defects, which can be applied to any frames."""

import hashlib
import os
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ... import validation
from ...errors import InputError, flag
from ...methods.auto import AutoDeringer, Defects
from ...methods.backend import Array, CpuBackend, is_on_device
from ...methods.flatfield import FlatField, restore_order
from ...preprocessing.attenuation import bright_level
from . import storing

# No line of a scan's counts is darker than this share of its beam, and yet has fractions.
FAR_DARKER = 0.002


@dataclass(frozen=True, eq=False, repr=False)
class DetectorModel:
    """What `auto` has learnt about a detector. Made by `fit_detector` or `load`; it pickles.

    Attributes
    ----------
    shape
        The detector's rows and columns.
    maps
        What was found, as for `AutoDeringer`, and ``dead_pixels`` if there were flats.
    notes, warnings
        What was assumed about the scans, and what looks wrong, as sentences.
    """

    defects: Defects
    # None for several scans with flats of their own.
    flat_field: FlatField | None
    # The level of air in the result, which is None for attenuation; the strength; the scans.
    about: dict[str, Any] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, int]:
        return self.defects.shape

    @property
    def has_flats(self) -> bool:
        """Whether it was fitted to raw counts with flats."""
        return bool(self.about["has_flats"])

    @property
    def maps(self) -> dict[str, np.ndarray]:
        dead = {"dead_pixels": self.flat_field.dead} if self.flat_field and self.has_flats else {}
        return self._deringer(1, "cpu").maps_of(self.defects) | dead

    @property
    def notes(self) -> list[str]:
        return list(self.about["notes"])

    @property
    def warnings(self) -> list[str]:
        return list(self.about["warnings"])

    @cached_property
    def identity(self) -> str:
        """What an output's record says of it."""
        content = b"".join(array.tobytes() for array in self.defects.arrays().values())
        return f"a detector model, sha256 {hashlib.sha256(content).hexdigest()}"

    def apply(
        self,
        raw: Array,
        *,
        frames: Any = None,
        rows: slice | range | int | None = None,
        layout: str = "projections",
        out: Array | None = None,
    ) -> Array:
        """Correct frames of the scan that was fitted, and return what `correct` would write.

        For another scan, use `open_corrected` or ``defects_from=``: it brings its own flats.

        Parameters
        ----------
        raw
            The values as they were fitted, so raw counts if there were flats. A CuPy array is
            corrected on its GPU. It is left alone, unless it is also `out`.
        frames, rows
            Which of the scan's it holds, by default all. `frames` may be a list. With a single
            number for either, `raw` can lack that axis.
        layout
            ``"projections"`` for (n_frames, n_rows, n_x), ``"sinograms"`` for the other order.
        out
            Where to write the result. By default it is new, and float32.

        Notes
        -----
        Bad pixels and zingers are mended from their neighbours. Within a few rows or a frame of
        a cut, some of those are missing, and such values can differ from the whole scan's.
        """
        if self.flat_field is None:
            raise InputError(
                "this model is from several scans, each with its own flats: apply it with"
                f" open_corrected, or with {flag('defects_from')}"
            )
        layout = validation.one_of("layout", layout, validation.LAYOUTS)
        backend = _backend_of(raw, out)
        with backend.activate(raw, out):
            given = backend.view(raw if is_on_device(raw) else np.asarray(raw), "the input")
            axes = _axes(given.ndim, layout, frames, rows)
            source = axes(given)
            flat_field = self.flat_field
            if self.defects.scan is None and frames is None:  # any number of frames will do
                flat_field = flat_field.part(np.zeros(len(source), int))
            which, own_rows = self._place(source, len(flat_field.is_blank), frames, rows)
            result = backend.new_result(raw) if out is None else out
            target = backend.view(result, "the output")
            is_float = target.dtype.kind == "f"
            if target.shape != given.shape or not (is_float and backend.is_writable(result)):
                raise InputError(f"the output must be writable floats of shape {given.shape}")
            if source.size:
                self._correct(backend, source, axes(target), flat_field, which, own_rows)
        return result

    def _place(self, raw: Array, n_frames: int, frames: Any, rows: Any) -> tuple[np.ndarray, range]:
        """Return the frames and rows that `raw` holds, and check them against its shape."""
        try:
            which, numbers = (
                np.atleast_1d(np.arange(count)[slice(None) if given is None else given])
                for count, given in [(n_frames, frames), (self.shape[0], rows)]
            )
        except (IndexError, TypeError) as error:
            raise InputError(f"these frames or rows are not in the model's scan: {error}") from None
        if np.any(np.diff(numbers) != 1):
            validation.refuse("rows", "consecutive rows, from the top down", rows)
        if raw.dtype.kind not in "fiu":
            raise InputError(f"the data must be integer or floating point, not {raw.dtype}")
        if raw.shape != (len(which), len(numbers), self.shape[1]):
            raise InputError(
                "the data has {} frames of {} x {}".format(*raw.shape)
                + f", but the model expects {len(which)} of {len(numbers)} x {self.shape[1]}."
                " For a part of its scan, give frames= and rows=; for sinograms, layout="
            )
        first = int(numbers[0]) if len(numbers) else 0
        return which, range(first, first + len(numbers))

    def _correct(
        self,
        backend: CpuBackend,
        raw: Array,
        target: Array,
        flat_field: FlatField,
        which: np.ndarray,
        rows: range,
    ) -> None:
        xp = backend.xp if is_on_device(raw) else np
        dtype = np.uint16 if raw.dtype.kind == "u" and raw.itemsize <= 2 else np.float32
        if raw.dtype != dtype or not _is_dense(raw):
            raw = xp.ascontiguousarray(raw, dtype)
        is_direct = target.dtype == np.float32 and _is_dense(target)
        is_direct &= is_on_device(raw) != is_on_device(target) or not xp.may_share_memory(
            raw, target
        )
        work = target if is_direct else backend.xp.empty(raw.shape, np.float32)
        part = flat_field.part(which, slice(rows.start, rows.stop))
        conversion = backend.conversion(raw, part, np.arange(len(which)), work)
        if conversion.n_used and self.about["strength"]:
            is_used = ~flat_field.is_blank  # the defects count the frames without the blank ones
            places = (np.cumsum(is_used) - 1)[which[is_used[which]]]
            deringer = self._deringer(int(is_used.sum()), backend.name)
            line = backend.to_host(raw[int(conversion.order[0]), len(rows) // 2])
            if self._is_own(backend, conversion.sinos, places, rows) and not self._is_flat_fielded(
                line, part
            ):
                deringer.subtract(self.defects, conversion.sinos, rows, places)
            elif self.has_flats or not is_used.all():
                raise InputError(
                    "these are not the raw frames that the model was fitted to. For another scan,"
                    f" or for flat-fielded data, use open_corrected or {flag('defects_from')}"
                )
            else:  # it checks that the detector is the same, and leaves out the drift
                deringer = self._deringer(len(places), backend.name, defects_from=self.defects)
                deringer.for_rows(rows.start, rows.stop).apply(conversion.sinos)
        conversion.finish(self.about["air_level"])
        restore_order(work, conversion.order)
        if not is_direct:
            backend.store(work, target)

    def _is_own(self, backend: CpuBackend, sinos: Array, places: np.ndarray, rows: range) -> bool:
        """Return whether some attenuation can be of the fitted scan. All its frames show that."""
        scan, middle = self.defects.scan, len(rows) // 2
        if scan is None or not np.array_equal(places, np.arange(len(scan.times))):
            return True
        row = backend.to_host(sinos[middle : middle + 1])
        return self.defects.is_of(row, rows[middle : middle + 1])

    def _is_flat_fielded(self, line: np.ndarray, flat_field: FlatField) -> bool:
        """Return whether a line is fractions far below any counts of the scan."""
        if not self.has_flats or np.array_equal(line, np.rint(line), equal_nan=True):
            return False
        return bright_level(line) < FAR_DARKER * bright_level(flat_field.beams[0, ::16, ::16])

    def _deringer(self, n_frames: int, backend: str, **options: Any) -> AutoDeringer:
        kind = AutoDeringer
        if backend == "cuda":
            from ...cuda.auto import CudaAutoDeringer as kind
        shape = self.shape[0], n_frames, self.shape[1]
        deringer = kind(shape, data_kind="attenuation", strength=self.about["strength"], **options)
        deringer.require_self_check()
        return deringer

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write it to an HDF5 file. An earlier model is replaced only with `overwrite`."""
        storing.save(
            storing.checked_path(path, overwrite), self.defects, self.flat_field, self.about
        )

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "DetectorModel":
        """Read a model's file. Raise `InputError` if it is damaged, or is something else."""
        return cls(*storing.load(path))

    def as_json(self) -> dict[str, Any]:
        """Return the summary that ``fit --json`` prints."""
        maps, field = self.maps, self.flat_field
        axis = maps["axis"][np.isfinite(maps["axis"])]
        return {
            "shape": list(self.shape),
            "scans": self.about["scans"],
            "flat_field": self.has_flats and field is not None,
            "n_eigen_flats": len(field.eigen_flats) if field else 0,
            "offsets_rms": float(np.sqrt(np.mean(maps["offsets"] ** 2))),
            "n_repaired": int(maps["repaired"].sum()),
            "n_dead_pixels": int(np.sum(maps.get("dead_pixels", 0))),
            "axis": float(np.median(axis)) if len(axis) else None,
            "notes": self.notes,
            "warnings": self.warnings,
        }

    def __repr__(self) -> str:
        facts = self.as_json()
        eigen = f", with {facts['n_eigen_flats']} eigen flats" * bool(facts["n_eigen_flats"])
        return "\n  ".join(
            [
                "DetectorModel of {} rows x {} columns".format(*self.shape),
                f"fitted to:  {', '.join(facts['scans'])}",
                f"flat-field: {'its own' + eigen if facts['flat_field'] else 'none'}",
                f"stripes:    {facts['offsets_rms']:.2g} rms in attenuation",
                f"bad pixels: {facts['n_repaired']} repaired, {facts['n_dead_pixels']} dead",
                f"axis:       {'not found' if facts['axis'] is None else round(facts['axis'], 1)}",
            ]
        )

    def _repr_png_(self) -> bytes:
        """Show its maps in a notebook."""
        from ...pictures.detector_map import maps_png  # Matplotlib is slow to import

        return maps_png(self.maps)


def _backend_of(*arrays: Array) -> CpuBackend:
    if not (on_device := [array for array in arrays if is_on_device(array)]):
        return CpuBackend()
    from ...cuda.backend import CudaBackend, device_of

    return CudaBackend({"device_id": device_of(on_device[0])})


def _axes(ndim: int, layout: str, frames: Any, rows: Any) -> Any:
    """Return the function that views the user's array as ``(n_frames, n_rows, n_x)``."""
    if ndim == 3:
        return lambda array: array.swapaxes(0, int(layout == "sinograms"))
    if ndim != 2:
        raise InputError(f"the data must have 2 or 3 axes, not {ndim}")
    is_frame = isinstance(frames, int | np.integer)
    is_frame |= layout == "projections" and not isinstance(rows, int | np.integer)
    return lambda array: array[None] if is_frame else array[:, None]


def _is_dense(slab: Array) -> bool:
    return bool(slab.flags.c_contiguous or slab.swapaxes(0, 1).flags.c_contiguous)
