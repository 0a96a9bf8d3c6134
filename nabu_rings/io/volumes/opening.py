"""`open_volume`: finding the slices in a file, a folder or a pattern."""

from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from ...errors import InputError, OptionError, RingsError, flag
from .. import record
from ..formats import accepting_reader, reader_of
from ..frames import check_size
from ..guesses import is_named_as_slices
from ..opening import open_scan, open_stack
from ..paths import files_at, split_dataset
from . import formats, raw
from .volume import Volume


def is_volume(path: Path) -> bool:
    """Return whether a file, or the files in a folder, are in a format that holds only volumes."""
    with suppress(OSError):
        is_picture = path.suffix.lower() in formats.PICTURES and path.is_file()
        return not is_picture and formats.module_for(path) is not None
    return False


def open_volume(
    path: Any, dataset: str | None = None, *, shape: Any = None, dtype: Any = None
) -> Volume:
    """Find reconstructed slices, and check that they can be read. See `correct_slices`."""
    place, inside = split_dataset(path)
    dataset = dataset or inside
    try:
        if place.is_file() and not place.stat().st_size:
            raise InputError(f"{place} is empty")
        module, own = formats.module_for(place), record.read(place)
        is_bare = module is None and own is not None and own.source.get("format") == "raw"
        if is_bare or shape is not None or dtype is not None:
            if place.suffix.lower() not in raw.DATA_SUFFIXES and module:
                raise OptionError(f"{place} states its shape and type: leave out {flag('shape')}")
            volume = raw.read_bare(place, shape, dtype)
        elif module is None:
            volume = _open_stack(place, dataset)
        elif dataset:
            raise OptionError(f"{place} has no datasets to choose from")
        else:
            volume = import_module(f".{module}", __package__).read(place)
    except OSError as error:
        raise InputError(f"{error.filename or place} cannot be read: {error.strerror}") from error
    check_size(volume.frames.shape, place)
    return volume


def _open_stack(path: Path, dataset: str | None) -> Volume:
    """Open a format that scans are stored in too."""
    if not path.exists() and not files_at(path):
        raise InputError(f"{path} is missing, or matches no file")
    if not accepting_reader(path):
        inside = filter(is_volume, sorted(path.iterdir()) if path.is_dir() else [])
        hint = f"If it is raw, give {flag('shape')} and {flag('dtype')}"
        hint = hint if path.is_file() else "Name the file, or the folder that holds the images"
        hint = next((f"Did you mean {own}?" for own in inside), hint)
        raise InputError(f"{path} holds no slices in a format that is read. {hint}")
    stack = open_stack(path, dataset)
    if reason := sign_of_a_scan(path, dataset):
        raise InputError(
            f"{path} {reason}, so it holds projections and not slices: use `nabu-rings correct`"
        )
    images, spacing = stack.projections.images, (None, stack.pixel_size, stack.pixel_size)
    writer, headers = reader_of(stack).copy_writer, stack.storage.other_files
    volume = Volume(stack.path, stack.format, images, writer, stack.dataset, spacing)
    return replace(volume, headers=headers, is_2d=stack.is_2d, warnings=tuple(stack.warnings))


def sign_of_a_scan(path: Path, dataset: str | None) -> str | None:
    """Return what the files state that only a scan has."""
    if own := record.read(path):
        return None if own.method == "slices" else "was written by `correct`"
    with suppress(RingsError):  # slices need not make sense as a scan
        scan = open_scan(path, dataset=dataset)
        # Flats from elsewhere may be those of the scan beside the slices. Its angles would not fit.
        files = [file for series in scan.flats for file in series.frames.images.files]
        if any(file.is_relative_to(scan.path) for file in files):
            return "has flats"
        name = f"{scan.dataset} {scan.projections.images.files[0].stem}"
        if scan.angles is not None and not is_named_as_slices(name):
            return "has an angle for each image"
    return None
