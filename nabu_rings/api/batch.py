"""`correct_files`: every scan of a beamtime, with one page that sums them up."""

import inspect
import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from .. import validation
from ..batch.ledger import Ledger, ScanResult
from ..batch.one_scan import Work
from ..batch.run import Batch
from ..errors import InputError, OptionError, flag
from ..io import formats
from ..io.opening import open_scan
from ..io.output import absolute
from ..io.search import Search
from ..pipeline import memory, table
from ..pipeline.backends import BACKENDS
from ..pipeline.files.runner import Progress
from .correct import correct_file

SETTLE_SECONDS = 30.0


def correct_files(
    inputs: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    output_dir: str | os.PathLike[str],
    method: str | None = None,
    *,
    slices: bool = False,
    shard: str | tuple[int, int] | None = None,
    dry_run: bool = False,
    watch: bool = False,
    settle: float = SETTLE_SECONDS,
    stop: threading.Event | None = None,
    report: bool = False,
    overwrite: bool = False,
    resume: bool = False,
    max_memory: int | str | None = None,
    scheduler: Any = None,
    progress: Progress | None = None,
    on_result: Callable[[ScanResult], object] | None = None,
    **arguments: Any,
) -> list[ScanResult]:
    """Correct every scan in some files, patterns and folders, and write a summary of them.

    A scan that fails does not stop the others: check `status` in the results. A second call skips
    the scans that are finished with the same input and options, and resumes or redoes the rest.

    Parameters
    ----------
    inputs
        Files, patterns, or folders to search.
    output_dir
        It mirrors the tree of the inputs, and gets ``index.html`` and ``summary.csv``.
    method, max_memory, **arguments
        As for `correct_file`, and the same for all scans.
    slices
        The inputs are reconstructed volumes: do to each what `correct_slices` does.
    shard
        ``(i, n)`` or ``"i/n"``: take only every `n`-th scan, so that `n` jobs can share the work
        and the output folder. `i` counts from 1.
    dry_run
        Only return the plan. Nothing is written.
    watch, settle, stop
        Go on correcting scans as they are completed, until the event `stop` is set or Ctrl-C is
        pressed. A scan must be unchanged for `settle` seconds.
    report
        Also write each scan's own report, beside its output.
    overwrite
        Correct finished scans again, and replace outputs that have changed or would lose frames.
    resume
        With `overwrite`, still skip and resume. Without it, that is done anyway.
    scheduler
        A running Dask cluster, as for `correct_file`.
    progress
        Called as ``progress("correcting", done, total)``, in hundredths of a scan.
    on_result
        Called with each scan's result as soon as that is known.

    Returns
    -------
    list of ScanResult
        One for each scan, in the order of their names.

    Examples
    --------
    >>> results = correct_files(["beamtime/"], "corrected/")        # doctest: +SKIP
    >>> [each.name for each in results if each.status == "failed"]  # doctest: +SKIP
    """
    own = inspect.signature(correct_file).parameters
    options = {name: arguments.pop(name) for name in list(arguments) if name not in own}
    batch = make_batch(
        inputs,
        output_dir,
        slices=slices,
        shard=shard,
        report=report,
        overwrite=overwrite,
        resume=resume,
        max_memory=max_memory,
        scheduler=scheduler,
        method=method,
        options=options,
        **arguments,
    )
    batch.progress, batch.on_result = progress or batch.progress, on_result or batch.on_result
    return run_batch(batch, dry_run, watch, settle, stop)


def make_batch(
    inputs: Any,
    output_dir: str | os.PathLike[str],
    *,
    slices: bool = False,
    shard: str | tuple[int, int] | None = None,
    report: bool = False,
    overwrite: bool = False,
    resume: bool = False,
    max_memory: int | str | None = None,
    scheduler: Any = None,
    backend: str = "auto",
    **choices: Any,
) -> Batch:
    """Check what is the same for all scans. `choices` are for `open_scan` and `make_job`."""
    given = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    if not given or not all(isinstance(each, str | os.PathLike) and each != "" for each in given):
        raise OptionError(f"the inputs must be one or more paths or patterns, not {inputs!r}")
    if not isinstance(report, bool | None):
        raise OptionError("in a batch, report is True or False: each is named after its output")
    memory.memory_limit(max_memory)
    backend = validation.one_of("backend", backend, BACKENDS)
    choices = {name: v for name, v in choices.items() if v is not None and v is not False}
    choices["options"] = dict(choices.get("options", {}))
    reading, choices = _for_volumes(choices) if slices else _for_scans(choices, backend)

    ledger = Ledger(absolute(output_dir))
    starts_over = overwrite and not resume
    work = Work(ledger, reading, choices, backend, slices, overwrite, starts_over, bool(report))
    texts = [os.fspath(each) for each in given]
    shared = _names_in([reading.get(name) for name in ("flats", "darks", "angles")])
    shared += _names_in([*choices["options"].values()])
    search = Search(texts, reading.get("dataset"), shared, slices, "like_input" in choices)
    return Batch(search, work, _shard(shard), max_memory, scheduler)


def run_batch(
    batch: Batch, dry_run: bool, watch: bool, settle: float, stop: threading.Event | None = None
) -> list[ScanResult]:
    if dry_run and watch:
        raise OptionError(f"give {flag('dry_run', True)} or {flag('watch', True)}, but not both")
    if dry_run:
        batch.dry_run()
    elif watch:
        batch.watch(validation.positive("settle", settle), stop or threading.Event())
    else:
        batch.run()
    return sorted(batch.results.values(), key=lambda result: result.name)


def _for_scans(given: dict[str, Any], backend: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split the arguments into those of `open_scan` and those of `make_job`."""
    if "format" in given:
        given["format"] = validation.one_of("format", given["format"], formats.WRITERS)
    method = table.find_method(given.setdefault("method", table.DEFAULT_METHOD))
    options = given["options"]
    for name in _names_in(options.get("defects_from")):
        if not absolute(name).exists():
            raise InputError(f"{name}, which {flag('defects_from')} names, does not exist")
    if backend != "cuda":  # a misspelt option would make every scan fail
        table.full_options(method, table.cpu_options(method, options))
    names = inspect.signature(open_scan).parameters
    return {name: given.pop(name) for name in list(given) if name in names}, given


def _for_volumes(given: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split the arguments into those of `open_volume` and `make_job`, and refuse a scan's."""
    options = given.pop("options")
    validation.known_names("slices", options, ("centre", "strength", "protect", "shape", "dtype"))
    reading = {name: options.pop(name) for name in ("shape", "dtype") if name in options}
    for name, value in given.items():
        if name == "dataset" or (name == "dtype" and "shape" in reading):
            reading[name] = value
        elif name != "like_input" and (name != "method" or value != table.DEFAULT_METHOD):
            raise OptionError(
                f"{flag(name)} is for scans: leave it out with {flag('slices', True)}"
            )
    return reading, {"options": options}


def _shard(given: Any) -> tuple[int, int]:
    parts = given.split("/") if isinstance(given, str) else (1, 1) if given is None else given
    with suppress(ValueError, TypeError):
        number, count = (int(str(part)) for part in parts)
        if 1 <= number <= count:
            return number, count
    validation.refuse("shard", "I/N with 1 <= I <= N, such as 3/16", given)


def _names_in(source: Any) -> list[str]:
    """List the paths and patterns that flats, darks, angles or masks are read from."""
    if isinstance(source, list | tuple):
        return [name for each in source for name in _names_in(each)]
    return [os.fspath(source)] if isinstance(source, str | os.PathLike) else []
