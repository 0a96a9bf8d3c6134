"""What `compare` and the viewer look at: a scan or a volume, on disk or in memory."""

import os
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .. import validation
from ..errors import BackendError, InputError, IsVolumeError, OptionError, flag
from ..io.scan import Scan, Storage
from ..io.volumes.opening import open_volume
from ..io.volumes.volume import Volume
from ..methods.backend import to_host
from ..pipeline import table
from ..pipeline.files.processing import Processing, make_processing
from ..pipeline.files.slice_signs import refuse_slices
from ..pipeline.files.step import Step
from ..pipeline.files.volumes import make_volume_step
from ..pipeline.inputs import as_scan
from ..preprocessing.masks import as_path
from ..report.views import SMALLEST_SIDE
from ..report.words import describe_shape

SCAN_READING = ("layout", "flats", "darks", "angles", "pixel_size", "data_kind")
READING = ("dataset", *SCAN_READING, "shape", "dtype")
VOLUME_DEFAULTS = {"centre": None, "strength": 1, "protect": None}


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
    _last: tuple[Step | None, Any] = None, None  # a volume's step and centre: that is slow to find

    @property
    def is_volume(self) -> bool:
        return self.plain is None

    @property
    def name(self) -> str:
        return self.source.path.name

    @property
    def shape(self) -> tuple[int, int, int]:
        """The frames, rows and columns. Of a volume: y, z and x."""
        return (self.source.frames if isinstance(self.source, Volume) else self.source).shape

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
        options, (last, centre) = VOLUME_DEFAULTS | options, self._last
        if last and np.array_equal(centre, options["centre"]) and not as_path(options["protect"]):
            del options["centre"]
            return replace(last, options=last.options | options).checked()
        step = make_volume_step(self.source, options, self.backend)
        self._last = step, options["centre"]
        return step

    def command(self, method: str, options: dict[str, Any]) -> str | None:
        """Return the command that corrects all of a file in this way, or None for an array."""
        if not self.source.files:
            return None
        path = self.source.path
        name = os.fspath(path if isinstance(self.input, Scan) else self.input)
        suffix = "".join(path.suffixes[-2:]) if path.suffix == ".gz" else path.suffix
        words = ["nabu-rings", "slices" if self.is_volume else "correct"]
        words += ["./" * name.startswith("-") + name, "corrected" + suffix * path.is_file()]
        flags = self.reading | ({} if self.backend == "auto" else {"backend": self.backend})
        for key, given in (flags | options if self.is_volume else flags).items():
            is_repeated = key in ("flats", "darks") and isinstance(given, list | tuple)
            for value in given if is_repeated else [given]:
                words += [f"--{key.replace('_', '-')}", _typed(key, value)]
        if not self.is_volume:
            words += ["--method", method]
            for key, value in options.items():
                words += ["--option", f"{key}={value}"]
        return shlex.join(words)

    def call(self, method: str, options: dict[str, Any]) -> str:
        """Return the Python call that corrects an array in this way."""
        words = [f"{name}={value!r}" for name, value in options.items()]
        if not self.plain:
            words = [re.sub("^protect=(.*)", r"protect=tifffile.imread(\1) != 0", w) for w in words]
            return f"remove_rings_from_slices({', '.join(['volume', *words])})"
        kind = self.plain.normalization.data_kind
        data, kind = ("flat_fielded", "transmission") if "flats" in self.reading else ("data", kind)
        words += [f"layout={self.plain.frames.layout!r}", f"data_kind={kind!r}"]
        words += ["angles=angles"] * ("angles" in self.reading)
        return f"remove_rings({', '.join([data, repr(method), *words])})"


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
    if not isinstance(input, str | os.PathLike | Scan):
        input = to_host(input)
    if not (slices or reading.keys() & {"shape", "dtype"}):
        try:
            plain = _plain_step(input, **reading)
            return Subject(input, plain.source, backend, reading, plain)
        except IsVolumeError:
            pass
        except InputError as error:
            hint = f". To look at slices, give {flag('slices', True)}"
            raise InputError(f"{error}{hint * ('slices`' in str(error))}") from error
    if wrong := [name for name in reading if name in SCAN_READING]:
        raise OptionError(f"{flag(wrong[0])} is for scans, and this is a reconstructed volume")
    if not isinstance(input, np.ndarray):
        return Subject(input, open_volume(input, **reading), backend, reading)
    stack = as_scan(input, layout="sinograms")
    return Subject(input, Volume(stack.path, "array", stack.projections.images, None), backend, {})


def _plain_step(input: Any, data_kind: str | None = None, **reading: Any) -> Processing:
    if isinstance(input, np.ndarray) and "layout" not in reading:  # as for `remove_rings`
        scan = as_scan(input, layout="sinograms", **reading)
        refuse_slices(replace(scan, storage=Storage()))
    else:
        scan = as_scan(input, **reading)
    n_angles, _, n_x = scan.shape
    if min(n_angles, n_x) < SMALLEST_SIDE:
        raise InputError(
            f"a slice needs at least {SMALLEST_SIDE} angles and {SMALLEST_SIDE} columns, but"
            f" {scan.path} has {n_angles} and {n_x}"
        )
    return make_processing(scan, "mean-subtraction", {}, "cpu", data_kind)
