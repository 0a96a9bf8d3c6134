"""One detector row, corrected in several ways, exactly as `correct` would."""

import itertools
import shlex
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .. import validation
from ..errors import BackendError, InputError, OptionError
from ..io.scan import Scan
from ..methods.base import Deringer
from ..pipeline import table
from ..pipeline.files.flatfield import read_attenuation
from ..pipeline.files.processing import make_processing
from .axis import find_geometry
from .fan import source_distance_of
from .geometry import Geometry
from .scores import Scores, score
from .views import SMALLEST_SIDE, Row
from .words import describe_shape, duration, printable

MAX_TRIALS = 24


Trial = tuple[str, dict[str, Any]]  # a method, and the options that were asked for


@dataclass(frozen=True, eq=False)
class Result:
    """One row after one method. `seconds` is for one sinogram in host memory, after compiling."""

    method: str
    options: dict[str, Any]
    sinogram: np.ndarray = field(repr=False)
    seconds: float
    scores: Scores | None
    command: str | None

    @property
    def summary(self) -> list[str]:
        left = [] if self.scores is None else [self.scores.describe(1)]
        return [*settings(self.options), f"{duration(self.seconds)} a row", *left]


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What `compare` found. It prints as a short table, and shows its figure in a notebook.

    Sinograms are attenuation ``(n_angles, n_x)``, in angle order. A volume has slices there.

    Attributes
    ----------
    row, uncorrected
        The detector row, and its sinogram before any method.
    results
        One for each method and set of options. Each has `method`, the `options` that were given,
        the corrected `sinogram`, the `seconds` that one takes, the `scores` of the stripes and the
        wide rings before and after, and the `command` that corrects the whole file in this way.
    geometry
        It has the `angles` in degrees, and the column of the rotation `axis`.
    notes, warnings
        What was assumed, and what looks wrong, as sentences.
    """

    title: str
    shown: Row
    results: list[Result]
    backend: str
    notes: list[str]
    warnings: list[str]
    facts: list[str]

    @property
    def row(self) -> int:
        return self.shown.index

    @property
    def uncorrected(self) -> np.ndarray:
        return self.shown.versions[0]

    @property
    def geometry(self) -> Geometry | None:
        return self.shown.geometry

    def __repr__(self) -> str:
        lines = [f"{result.method:<18}{', '.join(result.summary)}" for result in self.results]
        return "\n  ".join(map(printable, [self.title, *lines]))

    def _repr_png_(self) -> bytes:
        return self.figure("png")

    def figure(self, format: str) -> bytes:
        """Draw the figure, and return it as a ``"png"``, ``"pdf"`` or ``"svg"`` file."""
        from .figure import draw  # Matplotlib is slow to import

        scores = self.results[0].scores
        headings = [["uncorrected", *([scores.describe(0)] if scores else [])]]
        headings += [[f"{i}  {r.method}", *r.summary] for i, r in enumerate(self.results, 1)]
        commands = [result.command for result in self.results if result.command]
        sheet = draw(self.shown, self.title, self.facts, self.warnings, headings, commands)
        return sheet.as_bytes(format)


def settings(options: dict[str, Any]) -> list[str]:
    """Write options as ``--option`` takes them."""
    return [f"{name}={value}" for name, value in options.items()]


def plan_trials(methods: Sequence[str], values: dict[str, list[Any]]) -> list[Trial]:
    """List each method with every combination of the values of the options that it has.

    With no `methods`, all are listed, and the default is first.
    """
    methods = methods or [table.DEFAULT_METHOD, *_usable_methods()]
    accepted = {method: table.full_options(method, {}) for method in dict.fromkeys(methods)}
    everything = dict.fromkeys(name for names in accepted.values() for name in names)
    validation.known_names(f"a comparison of {', '.join(accepted)}", values, everything)
    trials = []
    for method, its_options in accepted.items():
        names = [name for name in values if name in its_options]
        for chosen in itertools.product(*(values[name] for name in names)):
            trials.append((method, dict(zip(names, chosen, strict=True))))
            if len(trials) > MAX_TRIALS:
                raise OptionError(
                    f"a figure holds {MAX_TRIALS} results at most: ask for fewer methods or values"
                )
    return trials


def _usable_methods() -> list[str]:
    """Return the names of all methods but broken plug-ins, which fail only when chosen."""
    names = []
    for name in table.method_names():
        with suppress(BackendError):
            table.deringer_class(name, "cpu")
            names.append(name)
    return names


def compare_row(
    scan: Scan,
    trials: Sequence[Trial],
    command: Sequence[str],
    row: int | None = None,
    *,
    backend: str = "auto",
    data_kind: str | None = None,
    axis: float | None = None,
    span: float | None = None,
    progress: Callable[[str, int, int], object] = lambda *_: None,
) -> Comparison:
    """Run the trials on `row`. Only that row and the neighbours that a method needs are read."""
    n_angles, _, n_x = scan.shape
    if min(n_angles, n_x) < SMALLEST_SIDE:
        raise InputError(
            f"a slice needs at least {SMALLEST_SIDE} angles and {SMALLEST_SIDE} columns, but"
            f" {scan.path} has {n_angles} and {n_x}"
        )
    n_z = scan.shape[1]
    row = n_z // 2 if row is None else validation.whole("row", row, 0, n_z - 1)
    ways = [make_processing(scan, *t, backend, data_kind) for t in trials]
    deringers = [processing.make_deringer() for processing in ways]
    needed = [range(*deringer.rows_needed(row, row + 1, n_z)) for deringer in deringers]
    loaded = range(min(rows.start for rows in needed), max(rows.stop for rows in needed))

    normalization = ways[0].normalization
    slab = read_attenuation(scan, normalization, loaded).swapaxes(0, 1)
    uncorrected = slab[row - loaded.start].copy()
    geometry = find_geometry(
        uncorrected, normalization.angles, axis, span, source_distance_of(scan)
    )
    results: list[Result] = []
    for trial, processing, deringer, rows in zip(trials, ways, deringers, needed, strict=True):
        progress("comparing", len(results), len(trials))
        source = slab[rows.start - loaded.start : rows.stop - loaded.start]
        frames = np.argsort(normalization.order)[processing.slab_normalization.order]
        corrected, seconds = _timed(deringer.for_rows(rows.start, rows.stop), source[:, frames])
        sinogram = corrected[row - rows.start][np.argsort(frames)]
        flags = [word for setting in settings(trial[1]) for word in ("--option", setting)]
        words = shlex.join([*command, "--method", trial[0], *flags])
        scores = score(uncorrected, sinogram, geometry)
        results.append(Result(*trial, sinogram, seconds / len(rows), scores, words))
    progress("comparing", len(trials), len(trials))
    notes = [*ways[0].notes, *geometry.notes]
    warnings = list(dict.fromkeys(w for each in ways for w in each.warnings))
    warnings += geometry.warnings
    shown = Row(row, [uncorrected, *(result.sinogram for result in results)], geometry)
    facts = [describe_shape(scan.shape), *geometry.notes]
    title = f"{scan.path.name}, row {row}"
    return Comparison(title, shown, results, ways[0].backend, notes, warnings, facts)


def _timed(deringer: Deringer, source: np.ndarray) -> tuple[np.ndarray, float]:
    """Run a method twice and time the quicker run, since the first one compiles and plans."""
    work, times = np.empty(source.shape, np.float32), []
    for _ in range(2):
        work[...] = source
        started = time.perf_counter()
        deringer.apply(work)
        times.append(time.perf_counter() - started)
    return work, min(times)
