"""The names of a batch's outputs, which mirror the tree of its inputs."""

from collections import Counter
from pathlib import Path

from ..io import formats
from ..io.search import Found


def key_of(found: Found, root: Path) -> str:
    """Return what stays the same while a scan gains files: its first one, and its dataset."""
    first = (found.files or [found.path])[0]
    first = first.relative_to(root.parent) if first.is_relative_to(root) else first
    return f"{first.as_posix()}::{found.dataset or ''}" + "::joined" * found.is_joined


def output_names(
    scans: list[Found], root: Path, format: str | None, like_input: bool, earlier: dict[str, str]
) -> list[str]:
    """Name each scan's output, relative to the output folder. No name is another's, or in it.

    `earlier` has the names that are given already, by `key_of`. A scan keeps its name when flats
    or other scans arrive beside it, though it would get another in a new output folder.
    """
    wanted = [_mirrored(found, root, format, like_input) for found in scans]
    kept = {}
    for i, found in enumerate(scans):
        old = Path(earlier.get(key_of(found, root), ""))
        if old.name and _suffix(old) == _suffix(wanted[i]):
            kept[i] = old
    outputs = {_folded(name) for name in kept.values()}
    names = [kept.get(i) or _outside(name, outputs) for i, name in enumerate(wanted)]
    folders = {_folded(parent) for name in names for parent in name.parents}
    names = [name / name.name if _folded(name) in folders else name for name in names]
    counts, taken = Counter(map(_folded, names)), set[str]()
    for i, (found, name) in enumerate(zip(scans, names, strict=True)):
        if counts[_folded(name)] > 1 and i not in kept:  # as for a.h5 and a.nx in one format
            stem = f"{name.stem}_{found.path.suffix[1:] or 'folder'}"
            while (key := _folded(name.with_stem(stem))) in taken or key in counts:
                stem += "_"
            taken.add(key)
            names[i] = name.with_stem(stem)
    return [name.as_posix() for name in names]


def _mirrored(found: Found, root: Path, format: str | None, like_input: bool) -> Path:
    is_below = found.place != root and found.place.is_relative_to(root)
    name, suffix = found.place.relative_to(root) if is_below else Path(root.name), found.suffix
    if format is not None and not like_input:
        writer = formats.writers()[format]
        stays_folder = not suffix and writer.can_be_folder and not writer.is_always_folder
        suffix = "" if stays_folder else _suffix_of(format)
    elif found.output_format and suffix and not like_input:
        suffix = _suffix_of(found.output_format)
    if not suffix and _suffix(name):  # it would be read as the name of a format
        return name.with_name(f"{name.stem}_{name.suffix[1:]}")
    return name.with_name(name.name + suffix)


def _outside(name: Path, outputs: set[str]) -> Path:
    """Turn ``a/again`` into ``a_again`` if ``a`` is an output."""
    for parent in name.parents:
        if _folded(parent) in outputs:
            first, *rest = name.relative_to(parent).parts
            return _outside(parent.with_name(f"{parent.name}_{first}").joinpath(*rest), outputs)
    return name


def _suffix_of(format: str) -> str:
    writer = formats.writers()[format]
    return (writer.preferred_suffixes or writer.suffixes)[0]


def _suffix(name: Path) -> str:
    return name.suffix if name.suffix[1:2].isalpha() else ""


def _folded(name: Path) -> str:
    return str(name).casefold()  # some file systems ignore case
