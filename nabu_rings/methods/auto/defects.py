"""What the fit finds: the model of a detector's defects, as plain arrays."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ...errors import InputError, OptionError
from ...preprocessing import masks
from .. import options
from ..backend import Array
from .operations import NO_DRIFT, ON_HOST, Operations
from .repair import Repairs, interpolation
from .sampling import between_neighbours
from .summary import signature_of

OFFSET, SLOPE, LIGHT = range(3)  # the terms
MODEL_VERSION = 1
ZINGER_ROWS = 2  # a zinger's halo is mended from the rows around that
SAME_VALUE = 1e-3  # in attenuation: rounding may change a scan's signature by this much


class OneScan(NamedTuple):
    """What belongs to the scan that was fitted. `Defects` describes the fields."""

    times: np.ndarray
    order: np.ndarray
    signature: np.ndarray
    drift: np.ndarray = NO_DRIFT
    drift_step: float = 0.0
    zinger_noise: np.ndarray = np.zeros((0, 0), np.float32)


@dataclass(frozen=True, eq=False)
class Defects:
    """The defects of a detector. The attenuation `a` of a frame is corrected in three steps.

    1. For each pixel, with ``offset, slope, light = terms[z, :, x]``::

           u = a - log(1 - clip(light * exp(a), -3, clip(0.75 + 2 * light, 0.75, 0.995)))
           a = (1 - slope) * u - offset - drift_step * interp(time, knots, drift[z, :, x])

       The `knots` are spread evenly from 0 to 1, and `time` is ``times[frame]``. A frame whose
       time is NaN is blank, and stays as it is. For another scan, leave out the drift.
    2. Pixel ``repair_pixels[i]`` becomes ``sum(repair_weights[k] * a[repair_sources[k]])``, over
       ``k`` in ``repair_starts[i]:repair_starts[i + 1]``. Pixels are given as (row, column).
    3. If there is a `zinger_noise`, zingers are removed, with the frames in `order` of angle.

    `offsets`, `kept`, `excluded` and `axis` only report, and `signature` recognises the scan.
    """

    terms: np.ndarray
    repairs: Repairs
    offsets: np.ndarray
    kept: np.ndarray
    excluded: np.ndarray
    axis: np.ndarray
    scan: OneScan | None = None

    @classmethod
    def none(cls, n_z: int, n_x: int) -> "Defects":
        """Return the model of a perfect detector."""
        offsets, kept, excluded = (np.zeros((n_z, n_x), kind) for kind in ("f4", "f2", "?"))
        terms, axis = np.zeros((n_z, 3, n_x), np.float32), np.full(n_z, np.nan, np.float32)
        return cls(terms, Repairs.joined([]), offsets, kept, excluded, axis)

    @property
    def shape(self) -> tuple[int, int]:
        """The detector's rows and columns."""
        return self.terms.shape[0], self.terms.shape[2]

    @property
    def maps(self) -> dict[str, np.ndarray]:
        """The maps that the manual's page on `auto` lists."""
        return {
            "offsets": self.offsets,
            "repaired": self.repairs.mask(self.shape),
            "excluded": self.excluded,
            "gain_errors": self.terms[:, OFFSET],
            "response_errors": self.terms[:, SLOPE],
            "stray_light": self.terms[:, LIGHT],
            "kept": self.kept.astype(np.float32),
            "axis": self.axis,
            "n_zingers": np.zeros(self.shape[0], np.int64),
        }

    @property
    def margin(self) -> int:
        """The most rows on either side on which a row's result depends."""
        pixels, starts, sources, _ = self.repairs
        away = sources[:, 0] - np.repeat(pixels[:, 0], np.diff(starts))
        return int(np.abs(away).max(initial=0)) + ZINGER_ROWS * self._has_zingers

    @property
    def _has_zingers(self) -> bool:
        return self.scan is not None and self.scan.zinger_noise.size > 0

    def frames_needed(self, frames: np.ndarray) -> np.ndarray:
        """Return, in ascending order, the frames on which the results of `frames` depend."""
        if self.scan is None or not self._has_zingers:
            return np.unique(frames)
        threes = between_neighbours(self.scan.order)
        return np.union1d(frames, threes[np.isin(threes[:, 1], frames)])

    def static(self) -> "Defects":
        """Return the defects without what belongs to one scan: drift, zingers and blank frames."""
        return replace(self, scan=None)

    def for_rows(self, start: int, stop: int) -> "Defects":
        """Return the defects of these rows alone. Repairs that drew on others are interpolated."""
        rows, scan = slice(start, stop), self.scan
        if scan is not None:
            scan = scan._replace(
                signature=scan.signature[rows],
                drift=scan.drift[rows],
                zinger_noise=scan.zinger_noise[rows],
            )
        planes = {name: getattr(self, name)[rows] for name in _PLANES}
        repairs = self.repairs.for_rows(start, stop, self.excluded[rows])
        return Defects(repairs=repairs, scan=scan, **planes)

    def with_masks(self, protected: np.ndarray, bad: np.ndarray) -> "Defects":
        """Return the defects with the `protected` pixels left alone, and the `bad` interpolated."""
        if not (protected.any() or bad.any()):
            return self
        excluded, is_used, scan = self.excluded | protected, ~protected, self.scan
        repairs = self.repairs.where(is_used[tuple(self.repairs.pixels.T)])
        repairs = repairs.with_more(bad & ~excluded, protected, excluded)
        if scan is not None and scan.drift.size:
            scan = scan._replace(drift=scan.drift * is_used[:, None])
        if scan is not None and self._has_zingers:
            scan = scan._replace(zinger_noise=np.where(protected, np.inf, scan.zinger_noise))
        terms, offsets = self.terms * is_used[:, None], self.offsets * is_used
        return Defects(terms, repairs, offsets, self.kept, excluded, self.axis, scan)

    def is_of(self, sinos: Array, rows: range, ops: Operations = ON_HOST) -> bool:
        """Return whether `sinos`, in attenuation, are these rows of the scan that was fitted."""
        if self.scan is None or sinos.shape[1] != len(self.scan.times):
            return False
        return self.has_signature(signature_of(ops, sinos, self.scan.order), rows)

    def has_signature(self, signature: np.ndarray, rows: range) -> bool:
        if self.scan is None:
            return False
        differences = abs(signature - self.scan.signature[rows.start : rows.stop])
        return bool(np.mean(differences < SAME_VALUE) > 0.9)

    def arrays(self) -> dict[str, np.ndarray]:
        """Return all of the model by name, for a file."""
        found = {name: getattr(self, name) for name in _PLANES}
        found |= {f"repair_{name}": array for name, array in self.repairs._asdict().items()}
        found |= {} if self.scan is None else self.scan._asdict()
        return {name: np.asarray(array) for name, array in found.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> "Defects":
        """Undo `arrays`. Raise `InputError` if some are missing, or do not fit together."""
        try:
            found = {name: np.asarray(arrays[name], kind) for name, kind in _PLANES.items()}
            repairs = Repairs.of(*(arrays[f"repair_{name}"] for name in Repairs._fields))
            scan = None
            if "times" in arrays:
                kinds = zip(OneScan._fields, _SCAN_TYPES, strict=True)
                scan = OneScan._make(np.asarray(arrays[name], kind)[()] for name, kind in kinds)
            defects = cls(repairs=repairs, scan=scan, **found)
            is_sound = defects._fits_together()
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise InputError(f"the model's defects are incomplete: {error}") from error
        if not is_sound:
            raise InputError("the model's defects are damaged: its arrays do not fit together")
        return defects

    @classmethod
    def from_maps(cls, maps: Mapping[str, np.ndarray]) -> "Defects":
        """Make the static defects from the maps in an output's record."""
        blank = cls.none(*maps["offsets"].shape)
        blank.terms[:, OFFSET] = maps.get("gain_errors", maps["offsets"])
        blank.terms[:, SLOPE] = maps.get("response_errors", 0)
        blank.terms[:, LIGHT] = maps.get("stray_light", 0)
        blank.offsets[:], blank.excluded[:] = maps["offsets"], maps.get("excluded", False)
        bad = maps["repaired"].astype(bool)
        return replace(blank, repairs=interpolation(bad, ~bad & ~blank.excluded))

    def _fits_together(self) -> bool:
        """Check all that the compiled code relies on, since it checks no bounds."""
        (n_z, n_x), scan = self.shape, self.scan
        planes = {self.offsets.shape, self.kept.shape, self.excluded.shape}
        if self.terms.shape != (n_z, 3, n_x) or planes != {self.shape} or len(self.axis) != n_z:
            return False
        if not (np.isfinite(self.terms).all() and self.repairs.fits(self.shape)):
            return False
        return scan is None or bool(
            scan.drift.ndim == 3
            and (scan.drift.shape[1] == 0 or scan.drift.shape[::2] == self.shape)
            and (scan.zinger_noise.size == 0 or scan.zinger_noise.shape == self.shape)
            and len(scan.signature) == n_z
            and not np.any(abs(scan.times - 0.5) > 0.5)
            and np.array_equal(np.sort(scan.order), np.flatnonzero(~np.isnan(scan.times)))
        )


_PLANES = {"terms": "f4", "offsets": "f4", "kept": "f2", "excluded": "?", "axis": "f4"}
_SCAN_TYPES = "f4", "i4", "f4", "i2", "f8", "f4"


def check_model_version(file: Any, path: os.PathLike[str]) -> None:
    if file.attrs.get("format_version", 0) > MODEL_VERSION:
        raise InputError(f"{path} was written by a newer nabu_rings: please upgrade")


def read_defects(given: Any) -> Defects:
    """Return the option `defects_from`: from a model, a model's file, or an earlier output."""
    if isinstance(defects := getattr(given, "defects", given), Defects):
        return defects
    if not isinstance(given, str | os.PathLike) or (path := masks.as_path(given)) is None:
        options.refuse("defects_from", "a model, or the path of one or of an earlier output", given)
    import h5py

    from ...io import record

    try:
        if path.is_file() and h5py.is_hdf5(path):
            with h5py.File(path, "r") as file:
                if file.attrs.get("format") == record.MODEL_FORMAT:
                    check_model_version(file, path)
                    return Defects.from_arrays(file.get("defects", {}))
    except OSError as error:
        raise InputError(f"defects_from: cannot read {path}: {error}") from error
    maps, rows, n_z = record.read_maps(path)
    if "offsets" not in maps or "repaired" not in maps:
        raise OptionError(f"defects_from: {given} was not made with the method auto")
    if len(rows) != n_z:
        raise OptionError(
            f"defects_from: {given} holds only the rows {rows.start}:{rows.stop} of {n_z}"
        )
    return Defects.from_maps(maps)
