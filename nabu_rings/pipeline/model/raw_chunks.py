"""`auto` on arrays, when `defects_from` is a model that holds a flat-field."""

import copy
import os
from pathlib import Path
from typing import Any

from ...errors import InputError, OptionError
from ...methods.backend import Array
from ...methods.base import Deringer, Outcome
from ...methods.prepared import units_of
from .detector import DetectorModel
from .storing import is_model

# The other options are for a fit.
ALLOWED = {"defects_from", "cuda_options", "angles", "data_kind", "air_level"}


def as_model(given: Any) -> DetectorModel | None:
    """Return the option `defects_from` as a model, or None if it is something else."""
    if isinstance(given, str | os.PathLike) and is_model(Path(given).expanduser()):
        return DetectorModel.load(given)
    return given if isinstance(given, DetectorModel) else None


def with_flat_field(auto: Deringer, options: dict[str, Any]) -> Deringer:
    """Let `auto` take raw frames too, if its `defects_from` is a model with flats."""
    may_be_raw = str(options.get("data_kind")).lower() not in ("attenuation", "transmission")
    model = as_model(options["defects_from"]) if may_be_raw else None
    return ModelDeringer(auto, model, options) if model and model.has_flats else auto


class ModelDeringer(Deringer):
    """Take raw frames of the model's scan to transmission, and give other data to `auto`."""

    def __init__(self, auto: Deringer, model: DetectorModel, options: dict[str, Any]) -> None:
        super().__init__(auto.sinos_shape)
        self.auto, self.backend, self.model = auto, auto.backend, model
        self.options, self.rows = options, range(model.shape[0])

    def rows_needed(self, start: int, stop: int, n_z: int) -> tuple[int, int]:
        return self.auto.rows_needed(start, stop, n_z)

    def for_rows(self, start: int, stop: int) -> Deringer:
        part = copy.copy(self)
        part.auto, part.rows = self.auto.for_rows(start, stop), self.rows[start:stop]
        return part

    def scratch_bytes(self, n_z: int) -> int:
        return max(self.auto.scratch_bytes(n_z), 3 * 4 * n_z * self.n_angles * self.n_x)

    def _process(self, source: Array, target: Array) -> Outcome:
        if (len(source), self.n_x) != (len(self.rows), self.model.shape[1]):
            raise InputError(
                f"the data has {len(source)} rows of {self.n_x} columns, and the model is for"
                f" {self.model.shape}: for some of its rows, give a stage first_row="
            )
        if self.model.is_of(source.swapaxes(0, 1), self.rows):
            if target.dtype.kind != "f":
                raise InputError("raw counts become transmission: give a float32 array as out=")
            if unused := self.options.keys() - ALLOWED:
                raise OptionError(f"raw frames get the model as it is: fit it with {min(unused)}")
            self.model.apply(source, rows=self.rows, layout="sinograms", out=target)
            return Outcome()
        units = units_of(self.backend, source, self.options.get("data_kind", "auto"), None)
        if units.kind == "counts":
            raise InputError(
                "these counts are not those of the model's scan, so its flats do not suit them:"
                " apply their own flat-field first, or use open_corrected"
            )
        return self.auto.apply(source, target)
