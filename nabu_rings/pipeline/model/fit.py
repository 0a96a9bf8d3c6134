"""`fit_detector`: one pass over some scans, which gives their detector's model."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ... import __version__
from ...errors import InputError
from ...io.opening import Source
from ...io.output import choose_writer
from ...io.scan import Scan
from ...methods.flatfield import FlatField
from ..files import decompression, fitting
from ..files.processing import Processing, make_processing
from ..files.run import StepLog
from ..files.runner import Progress, Runner
from ..files.slabs import Pass
from ..files.step import digest, to_jsonable
from ..flatfield.sampling import sample
from ..inputs import as_scan
from ..runners import open_runner
from .detector import DetectorModel


def fit_detector(
    input: Any,
    *,
    backend: str = "auto",
    dataset: str | None = None,
    layout: str | None = None,
    flats: Source = None,
    darks: Source = None,
    angles: Source = None,
    pixel_size: str | float | None = None,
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
    backend, dataset, layout, flats, darks, angles, pixel_size, data_kind, max_memory, scheduler
        As for `correct_file`.
    scratch
        The folder for temporary files, by default the system's. A cluster's workers must see it.
    progress
        As for `correct_file`, with the stages ``"measuring"`` and ``"fitting"``.
    **options
        Those of `auto`.

    Examples
    --------
    >>> model = fit_detector("scan.h5")                     # doctest: +SKIP
    >>> sinogram = open_corrected("scan.h5", model)[:, 500]  # doctest: +SKIP
    """
    reading: dict[str, Any] = {"dataset": dataset, "layout": layout, "pixel_size": pixel_size}
    reading |= {"flats": flats, "darks": darks, "angles": angles}
    scans = [as_scan(each, **reading) for each in _listed(input)]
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
        measured = [
            measure_step(step, runner, Path(folder), progress, len(steps)) for step in steps
        ]
        model = model_of(measured, runner, progress)
    tell(model)
    return model


def _listed(input: Any) -> Sequence[Any]:
    if not isinstance(input, list | tuple):
        return [input]
    if not input:
        raise InputError("there is no scan to fit: the list is empty")
    return input


def measure_step(
    step: Processing, runner: Runner, folder: Path, progress: Progress, n_scans: int = 1
) -> fitting.Measured:
    """Survey and measure the scan of a step of `auto`, and keep its flat-field."""
    rows = range(step.frames.shape[1])
    plan = runner.plan(Pass(step, n_scans=n_scans), [rows])
    if decompression.disk_bytes(step, rows) > shutil.disk_usage(folder).free / 2:
        plan = replace(plan, decompresses=False)  # slower, but it needs no second copy
    ready = fitting.unpacked(step, runner, plan, folder, progress)
    return fitting.measure(ready, runner, folder, progress, n_scans, True)


def model_of(
    scans: Sequence[fitting.Measured], runner: Runner, progress: Progress
) -> DetectorModel:
    """Fit measured scans together."""
    steps = [scan.step for scan in scans]
    defects, first = fitting.fit(scans, runner, progress), scans[0].step
    fields = [_joined(scan.fields) for scan in scans]
    deringer: Any = first.make_deringer("cpu")
    first = first.noting(warnings=deringer.findings(deringer.maps_of(defects)))
    said = [first, *(scan.step for scan in scans[1:])]
    about = {
        "version": __version__,
        "scans": [str(step.source.path) for step in steps],
        "scan_id": scan_id(steps[0].source) if len(steps) == 1 else None,
        "options": to_jsonable(first.options),
        "strength": float(first.options["strength"]),
        "has_flats": any(step.normalization.use_flats for step in steps),
        "air_level": _air_level(first),
        "notes": list(dict.fromkeys(text for step in said for text in step.notes)),
        "warnings": list(dict.fromkeys(text for step in said for text in step.warnings)),
    }
    if len(steps) == 1:
        return DetectorModel(defects, fields[0], about)
    return DetectorModel(defects.static(), _shared(fields, about["has_flats"]), about)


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


def _joined(fields: list[FlatField]) -> FlatField:
    """Join the flat-fields of slabs."""
    names = "beams", "darks", "eigen_flats"
    planes: dict[str, Any] = {
        name: np.concatenate([getattr(field, name) for field in fields], axis=1) for name in names
    }
    return replace(fields[0], **planes)


def _shared(fields: list[FlatField], has_flats: bool) -> FlatField | None:
    """Return a flat-field that serves every frame of all the scans, if there is one."""
    first = fields[0]
    for field in fields:
        is_steady = field.per_frame.shape[1] == 3 and np.all(field.per_frame == (0, 0, 1))
        pairs = [(field.darks, first.darks), (field.beams, first.beams)][: 1 + has_flats]
        is_same = all(np.array_equal(*pair, equal_nan=True) for pair in pairs)
        if not (is_steady and is_same and field.take_log == first.take_log):
            return None
    return replace(first, is_blank=np.zeros_like(first.is_blank))
