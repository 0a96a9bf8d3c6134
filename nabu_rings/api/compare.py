"""`compare`: one detector row, corrected by several methods."""

import logging
import os
from collections.abc import Sequence
from typing import Any

from ..io.opening import Source
from ..io.scan import Scan
from ..pipeline.files.run import Progress
from ..report.comparison import Comparison, compare_row, plan_trials
from ..report.saving import FIGURE_SUFFIXES, checked_place, writing
from .correct import as_scan

log = logging.getLogger("nabu_rings")


def compare(
    input: str | os.PathLike[str] | Scan,
    figure: str | os.PathLike[str] | None = None,
    methods: str | Sequence[str] | None = None,
    *,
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
    """Correct one detector row with each method, exactly as `correct_file` would.

    Parameters
    ----------
    input
        A path that `open_scan` takes, or a `Scan`.
    figure
        A ``.png``, ``.pdf`` or ``.svg`` file to draw the results in.
    methods
        Their names. By default, all.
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
        The sinogram before, and after each method.

    Examples
    --------
    >>> seen = compare("scan.nx", "vo.png", "vo", sm_size=[5, 11])     # doctest: +SKIP
    >>> [(result.options, result.seconds) for result in seen.results]  # doctest: +SKIP
    """
    reading: dict[str, Any] = {"dataset": dataset, "layout": layout, "pixel_size": pixel_size}
    reading |= {"flats": flats, "darks": darks, "angles": angles}
    scan = as_scan(input, **reading)
    return compare_scan(
        scan,
        figure,
        [methods] if isinstance(methods, str) else methods or [],
        {name: value if isinstance(value, list) else [value] for name, value in options.items()},
        correct_command(scan, input, reading | {"data_kind": data_kind}),
        overwrite,
        row=row,
        axis=axis,
        span=span,
        backend=backend,
        data_kind=data_kind,
        progress=progress or (lambda *_: None),
    )


def compare_scan(
    scan: Scan,
    figure: str | os.PathLike[str] | None,
    methods: Sequence[str],
    values: dict[str, list[Any]],
    command: list[str],
    overwrite: bool,
    **choices: Any,
) -> Comparison:
    """Compare the methods and save the figure. `choices` are the arguments of `compare_row`."""
    path = None if figure is None else checked_place(figure, FIGURE_SUFFIXES, scan, overwrite)
    comparison = compare_row(scan, plan_trials(methods, values), command, **choices)
    for note in comparison.notes:
        log.info("%s", note)
    for warning in comparison.warnings:
        log.warning("%s", warning)
    if path:
        with writing(path) as unfinished:
            unfinished.write_bytes(comparison.figure(path.suffix[1:].lower()))
    return comparison


def correct_command(scan: Scan, input: Any, arguments: dict[str, Any]) -> list[str]:
    """Return the words of the ``correct`` command that reads the scan in the same way."""
    name = os.fspath(scan.path if isinstance(input, Scan) else input)
    suffix = scan.path.suffix if scan.path.is_file() else ""
    command = ["nabu-rings", "correct", "./" * name.startswith("-") + name, f"corrected{suffix}"]
    for key, given in arguments.items():
        is_repeated = key in ("flats", "darks") and isinstance(given, list | tuple)
        for value in given if is_repeated else [] if given is None else [given]:
            is_typable = isinstance(value, str | os.PathLike | int | float)
            unit = "m" if key == "pixel_size" and not isinstance(value, str) else ""
            command += [f"--{key.replace('_', '-')}", f"{value}{unit}" if is_typable else "FILE"]
    return command
