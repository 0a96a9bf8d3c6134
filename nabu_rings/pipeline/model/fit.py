"""`fit_detector`: one pass over some scans, which gives their detector's model."""

import os
import shutil
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ... import __version__
from ...errors import InputError
from ...io.output import choose_writer
from ...io.scan import Scan
from ..choices import SCAN_READING, as_scan, open_runner
from ..files import fitting
from ..files.planning import Pass
from ..files.processing import Processing, make_processing
from ..files.run import StepLog
from ..files.runner import Progress, Runner
from ..files.step import digest, to_jsonable
from ..flatfield.references import sample
from .detector import DetectorModel


def fit_detector(
    input: Any,
    *,
    backend: str = "auto",
    data_kind: str | None = None,
    max_memory: int | str | None = None,
    scheduler: Any = None,
    scratch: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> DetectorModel:
    """Read a scan of any size once, and return the model of its detector.

    Parameters
    ----------
    input
        A path, an array or a `Scan`. A list of them, from one detector, gives what they share.
    backend, data_kind, max_memory, scheduler
        As for `correct_file`.
    scratch
        The folder for temporary files, by default the system's. A cluster's workers must see it.
    progress
        As for `correct_file`, with the stages ``"measuring"`` and ``"fitting"``.
    **options
        Those of `auto`, and the arguments of `open_scan`, such as `flats` and `angles`.

    Examples
    --------
    >>> model = fit_detector("scan.h5")                     # doctest: +SKIP
    >>> sinogram = open_corrected("scan.h5", model)[:, 500]  # doctest: +SKIP
    """
    reading = {name: options.pop(name, None) for name in SCAN_READING}
    inputs = input if isinstance(input, list | tuple) else [input]
    if not (scans := [as_scan(each, **reading) for each in inputs]):
        raise InputError("there is no scan to fit: the list is empty")
    for scan in scans[1:]:
        if scan.shape[1:] != scans[0].shape[1:]:
            raise InputError(
                "{} has frames of {} x {}".format(scan.path, *scan.shape[1:])
                + ", and {} of {} x {}".format(scans[0].path, *scans[0].shape[1:])
                + ": a model serves one detector, binning and crop"
            )
    with (
        open_runner(max_memory, scheduler) as runner,
        tempfile.TemporaryDirectory(".partial", ".nabu_rings-", scratch) as folder,
    ):
        make = partial(make_processing, method="auto", options=options, data_kind=data_kind)
        steps = [runner.step_for(partial(make, scan), backend) for scan in scans]
        progress, tell = progress or (lambda *_: None), StepLog()
        for step in steps:
            tell(step)
        measured = [measure_step(s, runner, Path(folder), progress, len(steps)) for s in steps]
        tell(model := model_of(measured, runner, progress))
    return model


def measure_step(
    step: Processing, runner: Runner, folder: Path, progress: Progress, n_scans: int = 1
) -> fitting.Measured:
    """Survey and measure the scan of a step of `auto`."""
    rows = runner.plan(Pass(step, n_scans=n_scans), [range(step.frames.shape[1])]).unpacked
    if fitting.unpacked_bytes(step, rows) > shutil.disk_usage(folder).free / 2:
        rows = range(0)  # slower, but it needs no second copy
    step = fitting.unpacked(step, runner, rows, folder, progress)
    return fitting.measure(step, runner, folder, progress, n_scans)


def model_of(scans: list[fitting.Measured], runner: Runner, progress: Progress) -> DetectorModel:
    """Fit measured scans together."""
    defects, steps = fitting.fit(scans, runner, progress), [scan.step for scan in scans]
    deringer = steps[0].make_deringer("cpu")
    steps[0] = first = steps[0].noting(warnings=deringer.findings(deringer.maps_of(defects)))
    about = {
        "version": __version__,
        "scans": [str(step.source.path) for step in steps],
        "scan_id": scan_id(first.source) if len(steps) == 1 else None,
        "options": to_jsonable(first.options),
        "strength": float(first.options["strength"]),
        "has_flats": any(step.normalization.use_flats for step in steps),
        "air_level": _air_level(first),
        "notes": list(dict.fromkeys(text for step in steps for text in step.notes)),
        "warnings": list(dict.fromkeys(text for step in steps for text in step.warnings)),
    }
    if len(steps) == 1:
        return DetectorModel(defects, scans[0].field, about)
    return DetectorModel(defects.static(), None, about)


def scan_id(scan: Scan) -> str:
    """Hash a sample of the projections, flats and darks, to know the scan again at any path."""
    return digest([scan.shape, *(sample(frames).astype(np.float32) for frames in scan.all_frames)])


def _air_level(step: Processing) -> float | None:
    """Return the level of air in what `correct` writes by default, or None for attenuation."""
    scan, normalization = step.source, step.normalization
    writer = choose_writer(scan, Path("output"), None) if scan.files else None
    if writer and writer.holds_transmission and not normalization.is_doubtful:
        return 1.0
    return normalization.beam_level if normalization.take_log else None
