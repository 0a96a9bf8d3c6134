"""Fitting one scan again and again, with other options, from one pass over it."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..pipeline.files import fitting
from ..pipeline.files.processing import Processing
from ..pipeline.files.runner import Progress, Runner
from ..pipeline.files.step import digest, to_jsonable
from ..pipeline.model.detector import DetectorModel
from ..pipeline.model.fit import measure_step, model_of


class Fitter:
    """Keeps the scan's measurement and the last model. What is large goes to a temporary folder."""

    def __init__(self, max_memory: int | None = None) -> None:
        self._runner = Runner(max_memory)
        self._folder = tempfile.TemporaryDirectory(prefix="nabu_rings-")
        self._measured: fitting.Measured | None = None
        self._last: tuple[str, DetectorModel] | None = None

    def fit(self, step: Processing, progress: Progress) -> None:
        """Fit a surveyed step, as `correct` would."""
        self._last = None
        if self._measured is None:
            self._measured = measure_step(step, self._runner, Path(self._folder.name), progress)
        model = model_of([self._measured._replace(step=step)], self._runner, progress)
        self._last = fit_key(step), model

    def applied(self, step: Any) -> tuple[Any, DetectorModel | None]:
        """Give a step the last fit, if that serves it. Return the step and its model."""
        if not (self._measured and (last := self._last) and last[0] == fit_key(step)):
            return step, None
        about = {"strength": float(step.options["strength"]), "options": to_jsonable(step.options)}
        model = replace(last[1], about=last[1].about | about)
        step = step.with_frames(self._measured.step.all_frames)  # they may be an unpacked copy
        return replace(step, defects=model.defects).noting(warnings=model.warnings), model

    def close(self) -> None:
        self._measured = self._last = None
        self._folder.cleanup()


def fit_key(step: Processing) -> str:
    """Return what decides the fit. A strength below 1 only applies a share of it."""
    strength = float(max(step.options.get("strength", 1), 1))
    return digest([step.method, step.options | {"strength": strength}])
