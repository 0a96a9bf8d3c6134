"""`correct_slices`: a reconstructed volume on disk to a copy without its rings."""

import os
from typing import Any

from ..io.volumes.opening import open_volume
from ..pipeline.files.run import Correction, Progress
from .correct import correct_scan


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
    return correct_scan(
        open_volume(input, dataset, shape=shape, dtype=dtype),
        output,
        report=report,
        max_memory=max_memory,
        scheduler=scheduler,
        overwrite=overwrite,
        resume=resume,
        progress=progress,
        options={"centre": centre, "strength": strength, "protect": protect},
        backend=backend,
    )
