"""One detector row, corrected in several ways, exactly as `correct` would."""

import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import OptionError
from ..io.scan import Scan
from ..methods import options as checks
from ..methods.base import Deringer
from ..pipeline import table
from ..pipeline.job import make_job
from ..pipeline.preparation import read_attenuation
from .axis import find_geometry
from .geometry import Geometry
from .views import check_can_be_shown

MOST_TRIALS = 24


@dataclass(frozen=True)
class Trial:
    """A method, and the options that were asked for."""

    method: str
    options: dict[str, Any]

    @property
    def settings(self) -> list[str]:
        return [f"{name}={value}".replace(", ", ",") for name, value in self.options.items()]

    @property
    def flags(self) -> list[str]:
        """Of ``nabu-rings correct``."""
        options = (word for setting in self.settings for word in ("--option", setting))
        return ["--method", self.method, *options]


@dataclass(frozen=True, eq=False)
class Result:
    """`seconds` is for one sinogram in host memory, after any compiling."""

    trial: Trial
    sinogram: np.ndarray
    seconds: float


@dataclass(frozen=True, eq=False)
class Comparison:
    """Sinograms are attenuation, in angle order."""

    scan: Scan
    row: int
    uncorrected: np.ndarray
    results: list[Result]
    geometry: Geometry
    backend: str
    notes: list[str]
    warnings: list[str]


def plan_trials(methods: Sequence[str], values: dict[str, list[Any]]) -> list[Trial]:
    """Each method, with every combination of the values of the options that it has.

    With no `methods`, all of them, the default first.
    """
    methods = methods or [table.DEFAULT_METHOD, *table.METHODS]
    accepted = {method: table.full_options(method, {}) for method in dict.fromkeys(methods)}
    everything = dict.fromkeys(name for names in accepted.values() for name in names)
    checks.known_names(f"a comparison of {', '.join(accepted)}", values, everything)
    trials = []
    for method, its_options in accepted.items():
        names = [name for name in values if name in its_options]
        for chosen in itertools.product(*(values[name] for name in names)):
            trials.append(Trial(method, dict(zip(names, chosen, strict=True))))
            if len(trials) > MOST_TRIALS:
                raise OptionError(
                    f"a figure holds {MOST_TRIALS} results at most: ask for fewer methods or values"
                )
    return trials


def compare_row(
    scan: Scan,
    trials: Sequence[Trial],
    row: int | None = None,
    *,
    backend: str = "auto",
    data_kind: str | None = None,
    axis: float | None = None,
    span: float | None = None,
    progress: Callable[[str, int, int], object] = lambda *_: None,
) -> Comparison:
    """Only `row`, by default the middle one, and the neighbours that a method needs are read."""
    check_can_be_shown(scan)
    n_z = scan.shape[1]
    row = n_z // 2 if row is None else checks.whole("row", row, 0, n_z - 1)
    shared: dict[str, Any] = {"backend": backend, "data_kind": data_kind}
    jobs = [make_job(scan, "unused", method=t.method, options=t.options, **shared) for t in trials]
    deringers = [job.make_deringer() for job in jobs]
    needed = [range(*deringer.rows_needed(row, row + 1, n_z)) for deringer in deringers]
    loaded = range(min(rows.start for rows in needed), max(rows.stop for rows in needed))

    job = jobs[0]
    slab = read_attenuation(scan, job.recipe, loaded).swapaxes(0, 1)
    uncorrected = slab[row - loaded.start].copy()
    geometry = find_geometry(uncorrected, job.recipe.angles, axis, span)
    results: list[Result] = []
    for trial, deringer, rows in zip(trials, deringers, needed, strict=True):
        progress("comparing", len(results), len(trials))
        source = slab[rows.start - loaded.start : rows.stop - loaded.start]
        corrected, seconds = _timed(deringer, source)
        results.append(Result(trial, corrected[row - rows.start].copy(), seconds / len(rows)))
    progress("comparing", len(trials), len(trials))
    notes, warnings = [*job.notes, *geometry.notes], [*scan.warnings, *geometry.warnings]
    return Comparison(scan, row, uncorrected, results, geometry, job.backend, notes, warnings)


def _timed(deringer: Deringer, source: np.ndarray) -> tuple[np.ndarray, float]:
    """The first run compiles and plans, so the second is the one timed."""
    work, times = np.empty(source.shape, np.float32), []
    for _ in range(2):
        work[...] = source
        started = time.perf_counter()
        deringer.apply(work)
        times.append(time.perf_counter() - started)
    return work, min(times)
