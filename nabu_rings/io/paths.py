"""Paths as users type them: with ``~``, as patterns, and as ``file::/dataset``."""

import glob
import os
from pathlib import Path
from typing import Any

from ..errors import OptionError


def absolute(path: str | os.PathLike[str]) -> Path:
    """Return the full path of a file to write, without following links."""
    return Path(os.path.abspath(os.path.expanduser(path)))


def split_dataset(source: Any) -> tuple[Path, str | None]:
    """Return the full path of an input, and what follows ``::`` in it."""
    if not isinstance(source, str | os.PathLike) or not os.fspath(source):
        raise OptionError(f"a path was expected, not {source!r}")
    name, inside = os.path.expanduser(source), ""
    if not os.path.lexists(name):
        name, _, inside = name.partition("::")
    path = Path(name).absolute()
    # Flats are sought in the folders above it, so no ".." may stay.
    if up := next((own for own in (path, *path.parents) if own.name == ".."), None):
        path = up.resolve() / path.relative_to(up)
    return path, inside or None


def matches(pattern: Path) -> list[Path]:
    """Expand a pattern. The files and folders that exist may have brackets in their names."""
    if os.path.lexists(pattern):
        return [pattern]
    base = next(parent for parent in pattern.parents if os.path.isdir(parent))
    names = glob.glob(str(pattern.relative_to(base)), root_dir=base, recursive=True)
    return [base / name for name in sorted(names)]


def listing(folder: Path) -> tuple[list[str], list[str]]:
    """List the names of the files and of the folders in a folder, if it can be read.

    Hidden ones are left out, such as those that macOS leaves on shared disks.
    """
    try:
        with os.scandir(folder) as entries:
            is_dir = {entry.name: entry.is_dir() for entry in entries if entry.name[0] != "."}
    except OSError:
        return [], []
    return sorted(name for name in is_dir if not is_dir[name]), sorted(filter(is_dir.get, is_dir))


def files_at(path: Path) -> list[Path]:
    """List one file, those in a folder, or those that match a pattern."""
    if path.is_dir():
        return [path / name for name in listing(path)[0]]
    return [file for file in matches(path) if file.is_file()]


def ending(path: Path) -> str:
    """Return the suffix, or the last two as in ``.nii.gz`` and ``.ome.zarr``."""
    is_double = path.name.lower().endswith((".gz", ".bz2", ".ome.zarr"))
    return "".join(path.suffixes[-2:]) if is_double else path.suffix


def reference_paths(path: Path, roles: tuple[str, ...] = ("flats", "darks")) -> list[Path]:
    """List the files of flats or darks that can lie beside an HDF5 scan: nabu's, then LNLS's."""
    of_nabu = (f"{role}{end}" for role in roles for end in (".hdf5", ".h5"))
    of_lnls = (f"{role[:-1]}_{when}{path.suffix}" for role in roles for when in ("before", "after"))
    return [path.with_name(f"{path.stem}_{name}") for name in (*of_nabu, *of_lnls)]
