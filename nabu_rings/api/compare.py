"""`compare`: one detector row, corrected by several methods."""

import itertools
import math
import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from copy import copy
from typing import Any

from .. import validation
from ..errors import OptionError
from ..pipeline.files.processing import PREVIEW_ROWS
from ..pipeline.files.run import StepLog
from ..pipeline.files.runner import Progress
from ..pipeline.files.safety import FIGURE_SUFFIXES, checked_place, writing
from ..report.comparison import Comparison, Result
from ..report.views import Row
from ..threads import get_num_threads, parallel_map, using_threads
from .subject import Subject

MAX_TRIALS = 24
FITTED_VALUES = 2**25  # in a scan no larger, `auto` fits the whole detector, as `correct` does
# Seconds. A method is timed again if its first run may have been mostly reading, or compiling.
QUICK, COMPILING = 0.25, 1.5


def compare(
    input: Any,
    figure: str | os.PathLike[str] | None = None,
    methods: str | Sequence[str] | None = None,
    *,
    slices: bool = False,
    row: int | None = None,
    axis: float | None = None,
    span: float | None = None,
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
    progress
        As for `correct_file`.
    overwrite
        Replace an existing figure.
    **options
        `backend`, `dataset`, `layout`, `flats`, `darks`, `angles`, `pixel_size` and `data_kind` are
        as for `correct_file`. Any other goes to the methods that have it: give a list to try each
        of its values.

    Returns
    -------
    Comparison
        The sinogram before, and after each method. In a notebook it shows its figure.

    Examples
    --------
    >>> seen = compare("scan.nx", "vo.png", "vo", sm_size=[5, 11])     # doctest: +SKIP
    >>> [(result.options, result.seconds) for result in seen.results]  # doctest: +SKIP
    """
    subject, progress = Subject(input, slices, **options), progress or (lambda *_: None)
    source, n_z = subject.source, subject.shape[1]
    path = None if figure is None else checked_place(figure, FIGURE_SUFFIXES, source, overwrite)
    trials = plan_trials(subject, [methods] if isinstance(methods, str) else methods)
    row = n_z // 2 if row is None else validation.whole("row", row, 0, n_z - 1)
    subject.survey()
    runs = []
    with ThreadPoolExecutor(get_num_threads()) as pool:  # one row gives a method little to share
        for run in pool.map(lambda trial: _run(subject, row, *trial), trials):
            runs.append(run)
            progress("comparing", len(runs), len(trials))

    steps, befores, afters, times = zip(*runs, strict=True)
    shown = Row.of(steps[0], row, [befores[0], *afters], axis, span)
    commands = [subject.command(*trial) for trial in trials]
    scores = parallel_map(shown.scores, afters)
    results = list(map(Result, *zip(*trials, strict=True), afters, times, scores, commands))
    facts = [*shown.geometry.notes] if shown.geometry else []
    if any(step.needs_fit for step in steps):
        facts.append(f"auto is a preview from {PREVIEW_ROWS} rows, and correct fits all of them")
    warnings = [*dict.fromkeys(warning for step in steps for warning in step.warnings)]
    warnings += shown.geometry.warnings if shown.geometry else ()
    title = f"{subject.name}, {'slice' if subject.is_volume else 'row'} {row}"
    notes, facts = [*steps[0].notes, *facts], [subject.size, *facts]
    comparison = Comparison(title, shown, results, steps[0].backend, notes, warnings, facts)
    StepLog()(comparison)
    if path:
        with writing(path) as unfinished:
            unfinished.write_bytes(comparison.figure(path.suffix[1:].lower()))
    return comparison


def plan_trials(subject: Subject, methods: Sequence[str] | None) -> list[tuple[str, dict]]:
    """List each method with every combination of the values of the options that it has."""
    values = {k: v if isinstance(v, list) and v else [v] for k, v in subject.options.items()}
    accepted = {name: subject.defaults(name) for name in methods or subject.methods()}
    everything = dict.fromkeys(name for names in accepted.values() for name in names)
    validation.known_names(f"a comparison of {', '.join(accepted)}", values, everything)
    trials = []
    for method, its_options in accepted.items():
        names = [name for name in values if name in its_options]
        for chosen in itertools.product(*(values[name] for name in names)):
            trials.append((method, dict(zip(names, chosen, strict=True))))
            if len(trials) > MAX_TRIALS:
                raise OptionError(f"a figure holds {MAX_TRIALS} results at most: ask for fewer")
    return trials


def _run(subject: Subject, row: int, method: str, options: dict[str, Any]) -> tuple[Any, ...]:
    """Return the step, the row before and after, and a row's time on one core or on the GPU."""
    step = subject.step(method, options)
    clock = time.thread_time if step.backend == "cpu" else time.perf_counter
    rows, n_z, deringer = range(row, row + 1), subject.shape[1], step.make_deringer()
    n_rows = PREVIEW_ROWS if step.needs_fit else len(step.slab(deringer, rows).loaded)
    with using_threads(1), closing(copy(subject)) as own:  # each thread makes its own fit
        started = clock()
        if step.needs_fit and (n_z <= PREVIEW_ROWS or math.prod(subject.shape) <= FITTED_VALUES):
            own.fit(step, None, lambda *_: None)
            step, n_rows = own.fitted(step)[0], n_z
        before, after = (each[:, 0] for each in step.correct_rows(rows))
        if n_rows == 1 and not QUICK < clock() - started < COMPILING:
            work, started = before[None].copy(), clock()
            deringer.for_rows(row, row + 1).apply(work)
        return step, before, after, (clock() - started) / n_rows
