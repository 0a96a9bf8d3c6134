"""What `compare` and the viewer look at: a scan or a volume, on disk or in memory."""

import os
import shlex
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .. import validation
from ..errors import BackendError, InputError, OptionError, flag
from ..io.frames import ArrayImages, Frames
from ..io.scan import Scan
from ..io.volumes.opening import is_volume, open_volume
from ..io.volumes.volume import Volume
from ..pipeline import table
from ..pipeline.files.processing import Processing, make_processing
from ..pipeline.files.runner import Progress
from ..pipeline.files.step import Step
from ..pipeline.files.volumes import make_volume_step
from ..report.axis import geometry_of
from ..report.geometry import Geometry
from ..report.views import SMALLEST_SIDE
from ..report.words import describe_shape
from .correct import as_scan

SCAN_READING = ("layout", "flats", "darks", "angles", "pixel_size", "data_kind")
READING = ("dataset", *SCAN_READING, "shape", "dtype")
VOLUME_DEFAULTS = {"centre": None, "strength": 1, "protect": None}
SLICES_COMMAND = "nabu-rings slices"  # the refusal of a volume that is opened as a scan names it


@dataclass(eq=False)
class Subject:
    """An input, from which steps with any method are made.

    Attributes
    ----------
    reading
        The arguments that it was opened with.
    plain
        A scan's step with its flat-field, which all methods share. None for a volume.
    """

    input: Any
    source: Scan | Volume
    backend: str
    reading: dict[str, Any]
    plain: Processing | None = None

    @property
    def is_volume(self) -> bool:
        return self.plain is None

    @property
    def name(self) -> str:
        return self.source.path.name

    @property
    def shape(self) -> tuple[int, int, int]:
        """The frames that are not blank, the rows and the columns. Of a volume: y, z and x."""
        if isinstance(self.source, Volume):
            return self.source.frames.shape
        return len(self.plain.order) if self.plain else 0, *self.source.shape[1:]

    @property
    def size(self) -> str:
        return describe_shape(self.shape, self.is_volume)

    def survey(self) -> None:
        """Look at every frame once, as `correct` does, for all steps that are made from now on."""
        self.plain = self.plain and self.plain.surveyed()

    def methods(self) -> list[str]:
        """Return the names of the methods, the default first. Broken plug-ins are left out."""
        names = []
        for name in dict.fromkeys([table.DEFAULT_METHOD, *table.method_names()]):
            with suppress(BackendError):
                table.deringer_class(name, "cpu")
                names.append(name)
        return [table.SLICES.name] if self.is_volume else names

    def defaults(self, method: str) -> dict[str, Any]:
        """Return the options that a method takes, with their defaults."""
        if self.is_volume:
            validation.one_of("the method for a volume", method, self.methods())
            return VOLUME_DEFAULTS
        options = table.full_options(method, {})
        return {name: value for name, value in options.items() if name not in table.DATA_OPTIONS}

    def step(self, method: str | None, options: dict[str, Any]) -> Step:
        if self.plain:
            return self.plain.with_method(method, options, self.backend)
        assert isinstance(self.source, Volume)
        validation.known_names("slices", options, self.defaults(method or table.SLICES.name))
        return make_volume_step(self.source, options, self.backend)

    def exact(self, step: Step, limit: int, progress: Progress) -> Step:
        """Return a scan's step as `correct` runs it, which takes a look at all of the scan."""
        self.survey()
        assert self.plain
        return self.plain.with_method(step.entry, step.options, self.backend)

    def geometry(self, sinogram: np.ndarray, axis: Any = None, span: Any = None) -> Geometry:
        assert self.plain
        return geometry_of(self.plain, sinogram, axis, span)

    def command(self, method: str, options: dict[str, Any]) -> str | None:
        """Return the command that corrects all of a file in this way, or None for an array."""
        if not self.source.files:
            return None
        path = self.source.path
        name = os.fspath(path if isinstance(self.input, Scan) else self.input)
        output = (
            "corrected" + "".join(path.suffixes[-1 - (path.suffix == ".gz") :]) * path.is_file()
        )
        words = ["nabu-rings", "slices" if self.is_volume else "correct"]
        words += ["./" * name.startswith("-") + name, output]
        flags = self.reading | ({} if self.backend == "auto" else {"backend": self.backend})
        for key, given in (flags | options if self.is_volume else flags).items():
            is_repeated = key in ("flats", "darks") and isinstance(given, list | tuple)
            for value in given if is_repeated else [given]:
                words += [f"--{key.replace('_', '-')}", _typed(key, value)]
        if not self.is_volume:
            words += ["--method", method]
            words += [
                word for item in options.items() for word in ("--option", "{}={}".format(*item))
            ]
        return shlex.join(words)

    def call(self, method: str, options: dict[str, Any]) -> str:
        """Return the Python call that corrects an array in this way."""
        words = [f"{name}={value!r}" for name, value in options.items()]
        if not self.plain:
            return f"remove_rings_from_slices({', '.join(['volume', *words])})"
        told = {"layout": self.source.layout, "data_kind": self.plain.normalization.data_kind}
        words += [f"{name}={value!r}" for name, value in told.items()]
        words += ["angles=angles"] * ("angles" in self.reading)
        return f"remove_rings({', '.join(['data', repr(method), *words])})"


def _typed(key: str, value: Any) -> str:
    """Write the value of a flag. An array has to be saved by the user first."""
    if key in ("centre", "shape") and not isinstance(value, str):
        return ":".join(",".join(map(str, part)) for part in np.atleast_2d(value))
    if isinstance(value, list | tuple | np.ndarray):
        return "FILE"
    return f"{value}m" if key == "pixel_size" and not isinstance(value, str) else str(value)


def open_subject(
    input: Any, slices: bool = False, backend: str = "auto", **reading: Any
) -> Subject:
    """Open a path, a `Scan` or an array. It is a volume if `slices` says so, or if it looks so."""
    reading = {name: value for name, value in reading.items() if value is not None}
    is_path = isinstance(input, str | os.PathLike)
    if not (slices or reading.keys() & {"shape", "dtype"} or (is_path and is_volume(Path(input)))):
        try:
            return _open_scan(input, backend, reading)
        except InputError as error:
            if SLICES_COMMAND not in str(error):
                raise
    if wrong := [name for name in reading if name in SCAN_READING]:
        raise OptionError(f"{flag(wrong[0])} is for scans, and this is a reconstructed volume")
    volume = (
        open_volume(input, **reading)
        if is_path
        else Volume(Path("array"), "array", _images(input), None)
    )
    return Subject(input, volume, backend, reading)


def _open_scan(input: Any, backend: str, reading: dict[str, Any]) -> Subject:
    opening = {name: value for name, value in reading.items() if name != "data_kind"}
    if isinstance(input, str | os.PathLike | Scan):
        scan = as_scan(input, **opening)
    else:
        frames = Frames.whole(_images(input), opening.get("layout", "sinograms"))
        scan = Scan(Path("array"), "array", frames, angles=opening.get("angles"))
    n_angles, _, n_x = scan.shape
    if min(n_angles, n_x) < SMALLEST_SIDE:
        raise InputError(
            f"a slice needs at least {SMALLEST_SIDE} angles and {SMALLEST_SIDE} columns, but"
            f" {scan.path} has {n_angles} and {n_x}"
        )
    plain = make_processing(scan, "mean-subtraction", {}, "cpu", reading.get("data_kind"))
    return Subject(input, scan, backend, reading, plain)


def _images(array: Any) -> ArrayImages:
    values = np.asarray(array.get() if hasattr(array, "__cuda_array_interface__") else array)
    if values.ndim not in (2, 3) or values.dtype.kind not in "iuf" or not values.size:
        raise InputError(f"a path or an array of 2 or 3 axes was expected, not {values.shape}")
    return ArrayImages(values.reshape(-1, *values.shape[-2:]))
