"""What `compare` and the viewer look at: a scan or a volume, on disk or in memory."""

import os
import re
import shlex
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from .. import validation
from ..errors import BackendError, InputError, IsVolumeError
from ..io.scan import Scan, Storage
from ..io.volumes.volume import Volume
from ..methods.backend import to_host
from ..pipeline import table
from ..pipeline.choices import Choices, as_scan
from ..pipeline.files.processing import Processing, make_processing
from ..pipeline.files.runner import Progress, Runner
from ..pipeline.files.step import digest, to_jsonable
from ..pipeline.files.volumes import make_volume_step, refuse_slices
from ..pipeline.model.fit import measure_step, model_of
from ..preprocessing.masks import as_path
from ..report.views import SMALLEST_SIDE
from ..report.words import describe_shape

VOLUME_DEFAULTS = {"centre": None, "strength": 1, "protect": None}


class Subject:
    """An input, from which steps with any method are made.

    It is a volume if `slices` says so, or if it looks so. The `keywords` are those of `Choices`.
    """

    def __init__(self, input: Any, slices: bool = False, **keywords: Any) -> None:
        self.input: Any = input if isinstance(input, str | os.PathLike | Scan) else to_host(input)
        self.plain: Processing | None = None  # a scan's step, whose flat-field all methods share
        if not (slices or keywords.get("shape") or keywords.get("dtype")):
            with suppress(IsVolumeError):
                self.plain = _plain_step(self.input, Choices.of(**keywords))
        self.is_volume = self.plain is None
        choices = Choices.of(self.is_volume, **keywords)
        opened = self.plain or _volume(self.input, choices)
        self.source = cast(Any, self.plain.source if self.plain else opened)
        self.shape = opened.frames.shape  # of a volume: y, z and x
        self.name, self.size = self.source.path.name, describe_shape(self.shape, self.is_volume)
        self.backend, self.reading = choices.backend, choices.reading
        self.options = choices.options | choices.planning  # a method refuses those of an output
        if "data_kind" in self.options:
            self.reading["data_kind"] = self.options.pop("data_kind")
        self._last: tuple[Any, Any] = None, None  # a volume's step, and the centre that was given
        self._folder: Any = None
        self._measured: Any = None
        self._fit: Any = None  # the key and the model of the last

    def survey(self) -> None:
        """Look at every frame once, as `correct` does, for all steps that are made from now on."""
        self.plain = self.plain and self.plain.surveyed()

    def methods(self) -> list[str]:
        """Return the names of the methods, the default first. Broken plug-ins are left out."""
        names = []
        for name in dict.fromkeys([table.DEFAULT_METHOD, *table.method_names()]):
            with suppress(BackendError):
                table.find_method(name).load("cpu")
                names.append(name)
        return [table.SLICES.name] if self.is_volume else names

    def defaults(self, method: str) -> dict[str, Any]:
        """Return the options that a method takes, with their defaults."""
        if self.is_volume:
            validation.one_of("the method for a volume", method, [table.SLICES.name])
            return VOLUME_DEFAULTS
        options = table.full_options(method, {})
        return {name: value for name, value in options.items() if name not in table.DATA_OPTIONS}

    def step(self, method: str, options: dict[str, Any]) -> Any:
        if self.plain:
            return self.plain.with_method(method, options, self.backend)
        validation.known_names("slices", options, self.defaults(method))
        options, (last, centre) = VOLUME_DEFAULTS | options, self._last
        if last and np.array_equal(centre, options["centre"]) and not as_path(options["protect"]):
            del options["centre"]  # it is slow to find
            return replace(last, options=last.options | options).checked()
        step = make_volume_step(self.source, options, self.backend)
        self._last = step, options["centre"]
        return step

    def fit(self, step: Processing, max_memory: int | None, progress: Progress) -> None:
        """Fit a surveyed step, as `correct` would. One pass over the scan serves all fits."""
        self._fit, runner = None, Runner(max_memory)
        self._folder = self._folder or tempfile.TemporaryDirectory(prefix="nabu_rings-")
        if self._measured is None:
            self._measured = measure_step(step, runner, Path(self._folder.name), progress)
        self._fit = fit_key(step), model_of([self._measured._replace(step=step)], runner, progress)

    def fitted(self, step: Any) -> tuple[Any, Any]:
        """Give a step the last fit, if that serves it. Return the step, and its model or None."""
        if not (fit := self._fit) or fit[0] != fit_key(step):
            return step, None
        about = {"strength": float(step.options["strength"]), "options": to_jsonable(step.options)}
        model = replace(fit[1], about=fit[1].about | about)
        step = step.with_frames(self._measured.step.all_frames)  # they may be an unpacked copy
        return replace(step, defects=model.defects).noting(warnings=model.warnings), model

    def close(self) -> None:
        """Remove the temporary files of the fits."""
        if self._folder:
            self._measured = self._fit = None
            self._folder.cleanup()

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
        typed = {"method": method, "option": [f"{key}={value}" for key, value in options.items()]}
        for key, given in (flags | (options if self.is_volume else typed)).items():
            is_repeated = key in ("flats", "darks", "option") and isinstance(given, list | tuple)
            for value in given if is_repeated else [given]:
                words += [f"--{key.replace('_', '-')}", _typed(key, value)]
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


def fit_key(step: Processing) -> str:
    """Return what decides the fit. A strength below 1 only applies a share of it."""
    strength = float(max(step.options.get("strength", 1), 1))
    return digest([step.method, step.options | {"strength": strength}])


def _typed(key: str, value: Any) -> str:
    """Write the value of a flag. An array has to be saved by the user first."""
    if key in ("centre", "shape") and not isinstance(value, str):
        return ":".join(",".join(map(str, part)) for part in np.atleast_2d(value))
    if isinstance(value, list | tuple | np.ndarray):
        return "FILE"
    return f"{value}m" if key == "pixel_size" and not isinstance(value, str) else str(value)


def _plain_step(input: Any, choices: Choices) -> Processing:
    is_bare = isinstance(input, np.ndarray) and "layout" not in choices.reading
    scan = as_scan(input, False, **choices.reading | ({"layout": "sinograms"} if is_bare else {}))
    if is_bare:  # that is the layout of `remove_rings`, but the user has not said that it is a scan
        refuse_slices(replace(scan, storage=Storage()))
    if min(scan.shape[::2]) < SMALLEST_SIDE:
        needed = f"a slice needs at least {SMALLEST_SIDE} angles and columns"
        raise InputError(f"{needed}, but {scan.path} has {describe_shape(scan.shape)}")
    return make_processing(scan, "mean-subtraction", {}, "cpu", choices.planning.get("data_kind"))


def _volume(input: Any, choices: Choices) -> Any:
    if not isinstance(input, np.ndarray):
        return choices.open(input)
    stack = as_scan(input, layout="sinograms")
    return Volume(stack.path, "array", stack.projections.images, None)
