"""`compare`: one detector row, corrected by several methods."""

import itertools
import logging
import math
import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any, NamedTuple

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
from ..threads import get_num_threads, parallel_map, using_threads
from .fitter import Fitter
from .subject import Subject, open_subject

MAX_TRIALS = 24
FITTED_VALUES = 2**25  # in a scan no larger, `auto` fits the whole detector, as `correct` does
# Seconds. A method is timed again if its first run may have been mostly reading, or compiling.
QUICK, COMPILING = 0.25, 1.5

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
    source = subject.source
    path = None if figure is None else checked_place(figure, FIGURE_SUFFIXES, source, overwrite)
    n_z, trials = subject.shape[1], plan_trials(subject, methods, values)
    row = n_z // 2 if row is None else validation.whole("row", row, 0, n_z - 1)
    subject.survey()
    runs: list[_Run] = []
    with ThreadPoolExecutor(get_num_threads()) as pool:  # one row gives a method little to share
        for run in pool.map(lambda trial: _run(subject, row, *trial), trials):
            runs.append(run)
            progress("comparing", len(runs), len(trials))

    first, versions = runs[0].step, [runs[0].before, *(run.after for run in runs)]
    if subject.plain:
        geometry = geometry_of(subject.plain, versions[1], axis, span)
        shown, facts = Row(row, versions, geometry), [*geometry.notes]
        scores: list[Any] = parallel_map(lambda run: score(run.before, run.after, geometry), runs)
    else:
        shown = Row(row, versions, centre=first.options["axis"].centre(row))
        facts, scores = [], [None] * len(runs)
    results = [
        Result(*trial, run.after, run.seconds, its_scores, subject.command(*trial))
        for trial, run, its_scores in zip(trials, runs, scores, strict=True)
    ]
    if any(run.step.needs_fit for run in runs):
        facts.append(f"auto is a preview from {PREVIEW_ROWS} rows, and correct fits all of them")
    notes = [*first.notes, *facts]
    warnings = [*dict.fromkeys(warning for run in runs for warning in run.step.warnings)]
    warnings += shown.geometry.warnings if shown.geometry else ()
    for level, texts in [(logging.INFO, notes), (logging.WARNING, warnings)]:
        for text in texts:
            log.log(level, "%s", text)
    title = f"{subject.name}, {'slice' if subject.is_volume else 'row'} {row}"
    facts = [subject.size, *facts]
    comparison = Comparison(title, shown, results, first.backend, notes, warnings, facts)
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


class _Run(NamedTuple):
    step: Step
    before: np.ndarray
    after: np.ndarray
    seconds: float


def _run(subject: Subject, row: int, method: str, options: dict[str, Any]) -> _Run:
    """Correct a row, and measure the time that one takes on one core, or on the GPU."""
    step: Any = subject.step(method, options)
    clock = time.thread_time if step.backend == "cpu" else time.perf_counter
    rows, n_z, deringer = range(row, row + 1), subject.shape[1], step.make_deringer()
    n_rows = PREVIEW_ROWS if step.needs_fit else len(step.slab(deringer, rows).loaded)
    with using_threads(1), closing(Fitter()) as fitter:
        started = clock()
        if step.needs_fit and (n_z <= PREVIEW_ROWS or math.prod(subject.shape) <= FITTED_VALUES):
            step, n_rows = fitter.applying(step, fitter.fit(step, lambda *_: None)), n_z
        before, after = (each[:, 0] for each in step.correct_rows(rows))
        if n_rows == 1 and not QUICK < clock() - started < COMPILING:
            work, started = before[None].copy(), clock()
            deringer.for_rows(row, row + 1).apply(work)
        return _Run(step, before, after, (clock() - started) / n_rows)
