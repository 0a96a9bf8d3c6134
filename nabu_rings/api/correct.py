"""A scan or a volume on disk to a corrected one, within a memory limit."""

import os
from typing import Any

from ..errors import InputError
from ..io.opening import Source
from ..io.paths import absolute
from ..io.scan import Scan
from ..methods.base import Outcome
from ..pipeline.choices import Choices, open_runner
from ..pipeline.files.run import Correction, Progress, run_job
from ..pipeline.files.safety import REPORT_SUFFIXES, checked_place
from ..pipeline.memory import memory_limit


def correct_file(
    input: str | os.PathLike[str] | Scan,
    output: str | os.PathLike[str],
    method: str | None = None,
    *,
    backend: str = "auto",
    dataset: str | None = None,
    layout: str | None = None,
    flats: Source = None,
    darks: Source = None,
    angles: Source = None,
    pixel_size: str | float | None = None,
    data_kind: str | None = None,
    rows: str | tuple[int, int] | slice | range | None = None,
    format: str | None = None,
    like_input: bool = False,
    dtype: str | None = None,
    compression: str | None = None,
    report: str | os.PathLike[str] | None = None,
    max_memory: int | str | None = None,
    scheduler: Any = None,
    overwrite: bool = False,
    resume: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> Correction:
    """Remove the rings from a scan on disk, of any size, and write it ready to reconstruct.

    The input is never changed, and the output appears only when it is complete. What is assumed
    about the scan is logged to the ``nabu_rings`` logger, and returned.

    Parameters
    ----------
    input
        A path that `open_scan` takes, or a `Scan`.
    output
        A file. For TIFF, a name that does not end in ``.tif`` makes a folder of numbered images.
    method, backend, **options
        As for `remove_rings`. With ``defects_from=`` a `DetectorModel`, its file or an earlier
        output, `auto` applies those defects and fits none.
    dataset, layout, flats, darks, angles, pixel_size
        As for `open_scan`.
    data_kind
        ``"counts"``, ``"transmission"`` or ``"attenuation"``. By default, what the file states or
        its values show.
    rows
        ``(start, stop)``: write these detector rows only, with the values that a whole run gives.
    format
        ``"nxtomo"``, ``"dxchange"``, ``"hdf5"``, ``"tiff"``, ``"zarr"``, ``"ome-zarr"`` or
        ``"npy"``. By default the input's, unless the name of the output says otherwise.
    like_input
        Write a copy of the input in which only the values of the projections differ.
    dtype
        ``"float32"``, the default, or ``"uint16"``.
    compression
        ``"none"``, the default, or ``"gzip"``, ``"lz4"`` or ``"zstd"``.
    report
        An ``.html`` file to write too, which shows what was corrected.
    max_memory
        Bytes, or a text such as ``"2GB"``. By default half of what is free.
    scheduler
        A running Dask cluster to do the work: its address, scheduler file, client or cluster
        object. `max_memory` is then for each worker.
    overwrite
        Replace an earlier output or report. A scan that nabu_rings did not write is never replaced.
    resume
        Finish an interrupted run, if there is one. If that run is finished, do nothing.
    progress
        Called as ``progress(stage, done, total)``. The stage ``"correcting"`` counts rows. Before
        it can come ``"unpacking"``, ``"measuring"`` and ``"fitting"``, and after it ``"writing"``
        and ``"reporting"``.

    Returns
    -------
    Correction
        Counts, maps, notes and timing.

    Examples
    --------
    >>> done = correct_file("scan.nx", "fixed.nx", max_memory="4GB")    # doctest: +SKIP
    >>> print(*done.notes, sep="\\n")                                    # doctest: +SKIP
    """
    done = correct(**locals())
    Outcome(done.n_filled).warn(stacklevel=2)
    return done


def correct_slices(
    input: str | os.PathLike[str],
    output: str | os.PathLike[str],
    centre: Any = None,
    strength: float = 1,
    protect: Any = None,
    *,
    dataset: str | None = None,
    shape: Any = None,
    dtype: Any = None,
    backend: str = "auto",
    report: str | os.PathLike[str] | None = None,
    max_memory: int | str | None = None,
    scheduler: Any = None,
    overwrite: bool = False,
    resume: bool = False,
    progress: Progress | None = None,
) -> Correction:
    """Remove the rings from reconstructed slices on disk, of any size.

    The output is a copy of the input, with its format, type, names and metadata, in which only the
    values of the slices differ. They are those of `remove_rings_from_slices`.

    Parameters
    ----------
    input
        A file, folder or pattern with the axes ``(z, y, x)``: TIFF, BMP, PNG, JPEG, DICOM, NRRD,
        MetaImage, NIfTI, raw, HDF5, Zarr or ``.npy``.
    centre, strength, protect
        As for `remove_rings_from_slices`. `protect` may also be a TIFF or ``.npy`` file.
    shape, dtype
        Of a raw file with no header: ``(n_z, n_y, n_x)``, and a type such as ``"uint16"``.
    dataset, backend, report, max_memory, scheduler, overwrite, resume, progress
        As for `correct_file`.

    Returns
    -------
    Correction
        Its ``rows`` are the slices, and its ``notes`` give the centre.

    Examples
    --------
    >>> correct_slices("recon/", "recon_clean/", max_memory="4GB")    # doctest: +SKIP
    """
    return correct(**locals(), slices=True)


def correct(
    input: Any,
    output: str | os.PathLike[str],
    report: str | os.PathLike[str] | None = None,
    max_memory: int | str | None = None,
    scheduler: Any = None,
    overwrite: bool = False,
    resume: bool = False,
    progress: Progress | None = None,
    **keywords: Any,
) -> Correction:
    """Run one job and write its report. The `keywords` are those of `Choices`."""
    choices = Choices.of(**keywords)
    source = choices.open(input)
    page = None if report is None else checked_place(report, REPORT_SUFFIXES, source, True)
    if page and absolute(output).resolve() in (page.resolve(), page.parent.resolve()):
        raise InputError(f"the report {page} would be the output, or in it: choose another name")
    with open_runner(max_memory, scheduler) as runner:
        job = choices.job(source, output, runner)
        if page and not (resume and job.output.path.exists()):  # else it may be this job's own
            checked_place(page, REPORT_SUFFIXES, source, overwrite)
        done = run_job(job, runner, overwrite, resume, progress)
    if page and (done.n_bytes or not page.exists()):
        from ..report.page import save_report

        progress = progress or (lambda *_: None)
        progress("reporting", 0, 1)
        save_report(done, page, memory_limit(max_memory))
        progress("reporting", 1, 1)
    return done
