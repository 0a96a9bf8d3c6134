"""`compare`: one detector row, corrected by several methods."""

import itertools
import logging
import os
import time
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np

from .. import validation
from ..errors import OptionError
from ..io.opening import Source
from ..pipeline.files.processing import PREVIEW_ROWS
from ..pipeline.files.runner import Progress
from ..pipeline.files.step import Step
from ..report.axis import geometry_of
from ..report.comparison import Comparison, Result
from ..report.saving import FIGURE_SUFFIXES, checked_place, writing
from ..report.scores import score
from ..report.views import Row
from .fitter import Fitter
from .subject import Subject, open_subject

MAX_TRIALS = 24
FITTED_VALUES = 2**25  # in a scan no larger, `auto` fits the whole detector, as `correct` does
# Seconds. A method is timed again if its first run may have been mostly loading, or compiling.
QUICK, COMPILING = 0.2, 1.5

log = logging.getLogger("nabu_rings")


def compare(
    input: Any,
    figure: str | os.PathLike[str] | None = None,
    methods: str | Sequence[str] | None = None,
    *,
    slices: bool = False,
    row: int | None = None,
    axis: float | None = None,
    span: float | None = None,
    backend: str = "auto",
    dataset: str | None = None,
    layout: str | None = None,
    flats: Source = None,
    darks: Source = None,
    angles: Source = None,
    pixel_size: str | float | None = None,
    data_kind: str | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> Comparison:
    """Correct one detector row with each method, as `correct_file` would.

    Parameters
    ----------
    input
        A path that `open_scan` or `correct_slices` takes, a `Scan`, or an array as for
        `remove_rings`.
    figure
        A ``.png``, ``.pdf`` or ``.svg`` file to draw the results in.
    methods
        Their names. By default, all.
    slices
        Whether it is a reconstructed volume, for when that cannot be seen. A volume has one method,
        with the options of `correct_slices`.
    row
        The detector row. By default the middle one.
    axis, span
        For the slices only: the column of the rotation axis, and the degrees that the frames
        cover in even steps. By default both come from the scan.
    backend, dataset, layout, flats, darks, angles, pixel_size, data_kind, progress
        As for `correct_file`.
    overwrite
        Replace an existing figure.
    **options
        Each goes to the methods that have it. Give a list to try each of its values.

    Returns
    -------
    Comparison
        The sinogram before, and after each method. In a notebook it shows its figure.

    Examples
    --------
    >>> seen = compare("scan.nx", "vo.png", "vo", sm_size=[5, 11])     # doctest: +SKIP
    >>> [(result.options, result.seconds) for result in seen.results]  # doctest: +SKIP
    """
    reading: dict[str, Any] = {"dataset": dataset, "layout": layout, "pixel_size": pixel_size}
    reading |= {"flats": flats, "darks": darks, "angles": angles, "data_kind": data_kind}
    return compare_subject(
        open_subject(input, slices, backend, **reading),
        figure,
        [methods] if isinstance(methods, str) else methods or [],
        {name: value if isinstance(value, list) else [value] for name, value in options.items()},
        overwrite,
        row,
        axis,
        span,
        progress or (lambda *_: None),
    )


def compare_subject(
    subject: Subject,
    figure: str | os.PathLike[str] | None,
    methods: Sequence[str],
    values: dict[str, list[Any]],
    overwrite: bool,
    row: int | None,
    axis: float | None,
    span: float | None,
    progress: Progress,
) -> Comparison:
    """Compare the methods, each with every combination of `values`, and save the figure."""
    path = figure and checked_place(figure, FIGURE_SUFFIXES, subject.source, overwrite)
    trials = plan_trials(subject, methods, values)
    subject.survey()
    steps = [subject.step(*trial) for trial in trials]
    n_z = steps[0].frames.shape[1]
    row = n_z // 2 if row is None else validation.whole("row", row, 0, n_z - 1)
    started = time.perf_counter()
    before = steps[0].attenuation(range(row, row + 1))[:, 0]
    reading = time.perf_counter() - started
    runs, is_small = [], np.prod(steps[0].frames.shape) <= FITTED_VALUES
    for step in steps:
        progress("comparing", len(runs), len(steps))
        runs.append(
            _fitted(step, row) if step.needs_fit and is_small else _timed(step, row, reading)
        )
    progress("comparing", len(runs), len(steps))

    versions = [before, *(after for after, _ in runs)]
    if subject.plain:
        shown = Row(row, versions, geometry_of(subject.plain, versions[1], axis, span))
    else:
        shown = Row(row, versions, centre=steps[0].options["axis"].centre(row))
    geometry = shown.geometry
    results = [
        Result(*trial, *run, geometry and score(before, run[0], geometry), subject.command(*trial))
        for trial, run in zip(trials, runs, strict=True)
    ]
    facts = [*(geometry.notes if geometry else ())]
    if any(step.needs_fit for step in steps) and n_z > PREVIEW_ROWS and not is_small:
        facts.append(f"auto is a preview from {PREVIEW_ROWS} rows, and correct fits all of them")
    notes = [*steps[0].notes, *facts]
    warnings = [*dict.fromkeys(warning for step in steps for warning in step.warnings)]
    warnings += geometry.warnings if geometry else ()
    for level, texts in [(logging.INFO, notes), (logging.WARNING, warnings)]:
        for text in texts:
            log.log(level, "%s", text)
    title = f"{subject.name}, {'slice' if subject.is_volume else 'row'} {row}"
    facts = [subject.size, *facts]
    comparison = Comparison(title, shown, results, steps[0].backend, notes, warnings, facts)
    if path:
        with writing(path) as unfinished:
            unfinished.write_bytes(comparison.figure(path.suffix[1:].lower()))
    return comparison


def plan_trials(
    subject: Subject, methods: Sequence[str], values: dict[str, list[Any]]
) -> list[tuple[str, dict[str, Any]]]:
    """List each method with every combination of the values of the options that it has."""
    accepted = {method: subject.defaults(method) for method in methods or subject.methods()}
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


def _fitted(step: Any, row: int) -> tuple[np.ndarray, float]:
    """As `_timed`, after a fit of the whole detector."""
    with closing(Fitter()) as fitter:
        started = time.perf_counter()
        step = fitter.applying(step, fitter.fit(step, lambda *_: None))
        seconds = (time.perf_counter() - started) / step.frames.shape[1]
        return step.correct_rows(range(row, row + 1))[1][:, 0], seconds


def _timed(step: Step, row: int, reading: float) -> tuple[np.ndarray, float]:
    """Return a corrected row, and the time that a row takes besides that of `reading` it."""
    rows, started = range(row, row + 1), time.perf_counter()
    before, after = step.correct_rows(rows)
    seconds, deringer = time.perf_counter() - started, step.make_deringer()
    if step.needs_fit or len(step.slab(deringer, rows).loaded) > 1:  # more rows were corrected
        n_rows = PREVIEW_ROWS if step.needs_fit else len(step.slab(deringer, rows).loaded)
        return after[:, 0], seconds / min(n_rows, step.frames.shape[1])
    if not QUICK < seconds - reading < COMPILING:
        work, started = np.ascontiguousarray(before.swapaxes(0, 1)), time.perf_counter()
        deringer.for_rows(row, row + 1).apply(work)
        return after[:, 0], time.perf_counter() - started
    return after[:, 0], seconds - reading
