"""`DetectorModel`: a flat-field and a detector's defects, which can be applied to any frames."""

import hashlib
import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ... import validation
from ...errors import InputError, flag
from ...methods.auto import AutoDeringer, Defects
from ...methods.backend import Array, is_on_device, to_host
from ...methods.flatfield import FlatField, Multiplication, as_raw, is_dense, restore_order
from ...preprocessing.attenuation import bright_level
from ..backends import backend_of
from . import storing

# No line of a scan's counts is darker than this share of its beam, and yet has fractions.
FAR_DARKER = 0.002
ELSE = f"use open_corrected or {flag('defects_from')}"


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
    flat_field: FlatField | None  # None for several scans
    # The level of air in the result, which is None for attenuation; the strength; the scans.
    about: dict[str, Any]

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
        return self._deringer("cpu").maps_of(self.defects) | dead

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
        if (field := self.flat_field) is None:
            raise InputError(f"this model is from several scans, each with its own flats: {ELSE}")
        layout = validation.one_of("layout", layout, validation.LAYOUTS)
        with (backend := backend_of(raw, out)).activate(raw, out):
            given = backend.view(raw if is_on_device(raw) else np.asarray(raw), "the input")
            result = backend.new_result(raw) if out is None else out
            target = backend.view(result, "the output")
            is_float = target.dtype.kind == "f"
            if target.shape != given.shape or not (is_float and backend.is_writable(result)):
                raise InputError(f"the output must be writable floats of shape {given.shape}")
            source, target = (_as_frames(each, layout, frames, rows) for each in (given, target))
            which, own_rows = self._place(source, len(field.is_blank), frames, rows)
            if source.size and not self._may_be_own(source, field, which, own_rows):
                raise InputError(
                    "these are not the raw frames that the model was fitted to. For another scan,"
                    f" or for flat-fielded data, {ELSE}"
                )
            if source.size:
                self._correct(backend, source, target, field, which, own_rows)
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
        if raw.shape != (len(which), len(numbers), self.shape[1]):
            raise InputError(
                "the data has {} frames of {} x {}".format(*raw.shape)
                + f", but the model expects {len(which)} of {len(numbers)} x {self.shape[1]}."
                " For a part of its scan, give frames= and rows=; for sinograms, layout="
            )
        return which, range(numbers[0], numbers[-1] + 1) if len(numbers) else range(0)

    def is_of(self, raw: Array, rows: range) -> bool:
        """Return whether ``(n_frames, len(rows), n_x)`` is all the raw frames that were fitted."""
        if self.flat_field is None or len(raw) != len(self.flat_field.is_blank):
            return False
        z = rows[middle := len(rows) // 2]
        sino = self.flat_field.sinogram(to_host(raw[:, middle]), z, np.arange(len(raw)))
        return self.defects.is_of(sino[None], range(z, z + 1))

    def _may_be_own(self, raw: Array, field: FlatField, which: np.ndarray, rows: range) -> bool:
        """All frames show whose they are. Of fewer, refuse fractions far below any counts."""
        if self.defects.scan is not None and np.array_equal(which, range(len(field.is_blank))):
            return self.is_of(raw, rows)
        line = to_host(raw[int(field.is_blank[which].argmin()), len(rows) // 2])
        if not self.has_flats or np.array_equal(line, np.rint(line), equal_nan=True):
            return True
        return bright_level(line) >= FAR_DARKER * bright_level(field.beams[0, ::16, ::16])

    def _correct(
        self, backend: Any, raw: Array, target: Array, field: FlatField, which: Any, rows: range
    ) -> None:
        xp = backend.xp if is_on_device(raw) else np
        raw = as_raw(raw, xp)
        is_shared = is_on_device(raw) == is_on_device(target) and xp.may_share_memory(raw, target)
        is_direct = target.dtype == np.float32 and is_dense(target) and not is_shared
        work = target if is_direct else backend.xp.empty(raw.shape, np.float32)
        part = field.part(which, slice(rows.start, rows.stop))
        if Multiplication.suits(backend, part, self.defects, self.about["strength"]):
            own = self.defects.for_rows(rows.start, rows.stop)
            conversion: Any = Multiplication(own, raw, part, np.arange(len(which)), work)
        else:
            conversion = backend.conversion(raw, part, np.arange(len(which)), work)
            if conversion.n_used and self.about["strength"]:
                places = np.flatnonzero(~field.is_blank).searchsorted(which[~part.is_blank])
                self._deringer(backend.name).subtract(self.defects, conversion.sinos, rows, places)
        conversion.finish(self.about["air_level"])
        restore_order(work, conversion.order)
        if not is_direct:
            backend.store(work, target)

    def _deringer(self, backend: str) -> AutoDeringer:
        """Plan `auto` for the frames of the scan, which it counts without the blank ones."""
        kind = AutoDeringer
        if backend == "cuda":
            from ...cuda.auto import CudaAutoDeringer as kind
        n_frames = int(np.sum(~self.flat_field.is_blank)) if self.flat_field else 1
        shape = self.shape[0], n_frames, self.shape[1]
        deringer = kind(shape, data_kind="attenuation", strength=self.about["strength"])
        deringer.require_self_check()
        return deringer

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write it to an HDF5 file. An earlier model is replaced only with `overwrite`."""
        place = storing.checked_path(path, overwrite)
        storing.save(place, self.defects, self.flat_field, self.about)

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
        return (
            f"DetectorModel of {self.shape[0]} rows x {self.shape[1]} columns\n"
            f"  fitted to:  {', '.join(facts['scans'])}\n"
            f"  flat-field: {'its own' + eigen if facts['flat_field'] else 'none'}\n"
            f"  stripes:    {facts['offsets_rms']:.2g} rms in attenuation\n"
            f"  bad pixels: {facts['n_repaired']} repaired, {facts['n_dead_pixels']} dead\n"
            f"  axis:       {'not found' if facts['axis'] is None else round(facts['axis'], 1)}"
        )

    def _repr_png_(self) -> bytes:
        """Show its maps in a notebook."""
        from ...pictures.detector_map import maps_png  # Matplotlib is slow to import

        return maps_png(self.maps)


def _as_frames(array: Array, layout: str, frames: Any, rows: Any) -> Array:
    """View the user's array as ``(n_frames, n_rows, n_x)``."""
    if array.ndim not in (2, 3) or array.dtype.kind not in "fiu":
        raise InputError(
            f"the data must be real, with 2 or 3 axes: not {array.dtype} {array.shape}"
        )
    if array.ndim == 3:
        return array.swapaxes(0, int(layout == "sinograms"))
    is_frame = isinstance(frames, int | np.integer)
    is_frame |= layout == "projections" and not isinstance(rows, int | np.integer)
    return array[None] if is_frame else array[:, None]
