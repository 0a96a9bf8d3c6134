"""`open_scan`: choosing the reader, and adding the flats, darks and angles given separately."""

import glob
import math
import os
from numbers import Real
from pathlib import Path
from typing import Any, TypeAlias

import h5py
import numpy as np

from ..errors import InputError, OptionError
from ..methods import options as checks
from ..methods.base import LAYOUTS
from . import angle_lists, hdf5, hdf5_scans, metadata, tiff_scans
from .frames import ArrayImages, Frames, check_size
from .scan import Scan, Series

# A path, ``"file.h5::/dataset"``, ``"none"``, a number or an array.
Source: TypeAlias = Any

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def open_scan(
    path: str | os.PathLike[str],
    *,
    dataset: str | None = None,
    layout: str | None = None,
    flats: Source = None,
    darks: Source = None,
    angles: Source = None,
) -> Scan:
    """Find the projections, flats, darks and angles of a scan, and check that all can be read.

    Parameters
    ----------
    path
        An HDF5 file (NXtomo, DXchange, a nabu sinogram dump or plain), a TIFF file, a folder of
        numbered TIFFs, or a pattern such as ``"scan/proj_*.tif"``.
    dataset
        The dataset or entry to use, if the HDF5 file holds several.
    layout
        ``"sinograms"`` or ``"projections"``, if the file does not say.
    flats, darks
        In place of the file's own: a TIFF file, folder or pattern; an HDF5 file, or
        ``"file.h5::/dataset"``; an array of frames; a number; or ``"none"``.
    angles
        In place of the file's own: a text file; an HDF5 file, or ``"file.h5::/dataset"``; an array
        in degrees; or ``"none"``.

    Raises
    ------
    InputError
        If a file is missing, damaged or ambiguous. The message names it.

    Examples
    --------
    >>> scan = open_scan("scan.nx")                   # doctest: +SKIP
    >>> sinogram = scan.read(100, 101)[:, 0]          # doctest: +SKIP
    """
    layout = None if layout is None else checks.one_of("layout", layout, LAYOUTS)
    place, inside = _split(path)
    if _is_hdf5(place):
        scan = hdf5_scans.read(place, dataset or inside, layout, needs_angles=angles is None)
    elif dataset or inside:
        raise OptionError(f"a dataset can be chosen in an HDF5 file only, and {place} is TIFF")
    else:
        scan = tiff_scans.read(place, layout)
        if angles is None and scan.angles is None and place.is_dir():
            angles = tiff_scans.angle_list_in(place)
            scan.notes += [f"the angles are taken from {angles.name}"] if angles else []

    if flats is not None:
        scan.flats = _references(flats, "flats", scan)
    if darks is not None:
        scan.darks = _references(darks, "darks", scan)
    if angles is not None:
        scan.angles = _angles(angles, scan)
    if not scan.layout_is_known:
        _settle_layout(scan)
    for frames in scan.all_frames:
        check_size(frames.shape, scan.path)
    _fit_references(scan)
    _fit_angles(scan)
    return scan


def _split(source: Any) -> tuple[Path, str | None]:
    """The file and the dataset of ``file::/dataset``."""
    if not isinstance(source, str | os.PathLike) or not os.fspath(source):
        raise OptionError(f"a path was expected, not {source!r}")
    name, inside = os.path.expanduser(source), ""
    if not os.path.exists(name):
        name, _, inside = name.partition("::")
    return Path(name).absolute(), inside or None


def _is_hdf5(path: Path) -> bool:
    """False for what the TIFF reader takes. The content decides, not the name."""
    try:
        if path.is_dir() or (glob.has_magic(str(path)) and not path.exists()):
            return False
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a file or a folder")
        with open(path, "rb") as file:
            start = file.read(4)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from error
    if start in TIFF_SIGNATURES:
        return False
    if not h5py.is_hdf5(path):
        raise InputError(f"{path} is {'neither HDF5 nor TIFF' if start else 'empty'}")
    return True


def _is_none(source: Source) -> bool:
    return isinstance(source, str) and source.lower() == "none"


def _references(source: Source, role: str, scan: Scan) -> list[Series]:
    if _is_none(source):
        return []
    if isinstance(source, Real):
        value = checks.between(role, source, -1e30, 1e30)
        return [Series(Frames.constant(value, (1, 1)))]
    if isinstance(source, np.ndarray):
        if source.ndim not in (2, 3) or source.dtype.kind not in "fiu" or not source.size:
            raise InputError(f"{role} must be a 2-D or 3-D array of numbers, not {source.shape}")
        return [Series(Frames.whole(ArrayImages(source.reshape(-1, *source.shape[-2:]))))]
    place, inside = _split(source)
    if not _is_hdf5(place):
        files = tiff_scans.references_in(place, role[:-1])
        if not files:
            raise InputError(f"no TIFF {role} were found at {place}")
        if shared := set(files) & set(scan.projections.images.files):
            raise InputError(f"{min(shared)} is given both as projections and as {role}")
        return tiff_scans.series_of(files, scan)
    other = hdf5_scans.read(place, inside, None, needs_angles=False)
    scan.other_files += other.other_files
    scan.warnings += other.warnings
    if own := getattr(other, role):
        # Their positions in another scan mean nothing in this one: pool them.
        indices = np.concatenate([series.frames.indices for series in own])
        return [Series(Frames(own[0].frames.images, own[0].frames.layout, indices))]
    if other.flats or other.darks:
        raise InputError(f"{place} has no {role}")
    if other.format == "hdf5" and (other.is_2d or not other.layout_is_known):
        other.set_layout("projections")
    return [Series(other.projections)]


def _angles(source: Source, scan: Scan) -> np.ndarray | None:
    if _is_none(source):
        return None
    if isinstance(source, np.ndarray | list | tuple):
        array = np.asarray(source)
        if array.ndim != 1 or array.dtype.kind not in "fiu":
            raise InputError("angles must be a list of numbers")
        return array.astype(np.float64)
    place, inside = _split(source)
    if not place.is_file():
        raise InputError(f"the angle list {place} is missing")
    scan.other_files.append(place)
    if not h5py.is_hdf5(place):
        n_images, n_lines, _ = scan.projections.images.shape
        counts = {scan.shape[0], n_images if scan.layout == "projections" else n_lines}
        counts |= set() if scan.layout_is_known else {n_images}
        return angle_lists.read_angle_list(place, counts, scan.notes)
    if inside:
        with hdf5.open_file(place) as file:
            return metadata.angles_at(file, inside, scan.notes)
    if (found := open_scan(place).angles) is None:
        raise InputError(f"{place} has no angles: name their dataset as {place}::/path")
    return found


def _settle_layout(scan: Scan) -> None:
    """The default is sinograms, unless the angles or the flats fit only the other way round."""
    n_images, n_lines, _ = scan.projections.images.shape
    heights = {series.frames.shape[1] for series in scan.flats + scan.darks} - {1}
    n_angles = None if scan.angles is None else len(scan.angles)
    if n_images != n_lines and (n_angles == n_images or heights == {n_lines}):
        scan.set_layout("projections")
    elif n_images == n_lines or (n_angles != n_lines and heights != {n_images}):
        scan.notes.append(
            f"the layout is not stated: taken as {n_images} sinograms of {n_lines} angles"
            f" (for {n_images} projections, give --layout projections)"
        )


def _fit_references(scan: Scan) -> None:
    frame_shape = scan.shape[1:]
    for role, all_series in [("flats", scan.flats), ("darks", scan.darks)]:
        for i, series in enumerate(all_series):
            images = series.frames.images
            if series.frames.shape[1:] == frame_shape:
                continue
            if isinstance(images, ArrayImages) and math.prod(images.shape) == 1:
                all_series[i] = Series(Frames.constant(images.array.item(), frame_shape))
            elif frame_shape[0] == 1 and images.shape[::2] == (1, frame_shape[1]):
                # Those of one sinogram are stored like it, one line a frame.
                all_series[i] = Series(Frames.whole(images, "sinograms"))
            else:
                where = f" in {images.files[0]}" if images.files else ""
                raise InputError(
                    f"the {role}{where} have shape {series.frames.shape[1:]}, but the"
                    f" projections have shape {frame_shape}"
                )


def _fit_angles(scan: Scan) -> None:
    if scan.angles is None:
        return
    n_stored = scan.projections.images.shape[scan.layout == "sinograms"]
    if len(scan.angles) == n_stored:
        scan.angles = scan.angles[scan.projections.indices]
    if len(scan.angles) != scan.shape[0]:
        raise InputError(
            f"there are {len(scan.angles)} angles for the {scan.shape[0]} projections of"
            f" {scan.path}: give the right ones with --angles, or --angles none"
        )
