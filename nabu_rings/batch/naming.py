"""The names of a batch's outputs, which mirror the tree of its inputs."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

from ..io import formats
from ..io.search import Findings, Found


class Item(NamedTuple):
    """A scan and the `name` of its output. Its `key` stays the same while the scan gains files."""

    found: Found
    name: str
    key: str


def name_outputs(
    findings: Findings, format: str | None, like_input: bool, earlier: dict[str, str]
) -> list[Item]:
    """Name each scan's output, relative to the output folder. No name is another's, or in it.

    `earlier` has the names that are given already, by key. A scan keeps its name when flats or
    other scans arrive beside it, though it would get another in a new output folder.
    """
    scans, root = findings.scans, findings.root
    keys = [_key(found, root) for found in scans]
    wanted = [_mirrored(found, root, format, like_input) for found in scans]
    olds = [Path(earlier.get(key, "")) for key in keys]
    kept = {i: old for i, old in enumerate(olds) if old.name and _suffix(old) == _suffix(wanted[i])}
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
    return list(map(Item, scans, (name.as_posix() for name in names), keys))


def _key(found: Found, root: Path) -> str:
    first = (found.files or [found.path])[0]
    first = first.relative_to(root.parent) if first.is_relative_to(root) else first
    return f"{first.as_posix()}::{found.dataset or ''}" + "::joined" * found.is_joined


def _mirrored(found: Found, root: Path, format: str | None, like_input: bool) -> Path:
    is_below = found.place != root and found.place.is_relative_to(root)
    name, suffix = found.place.relative_to(root) if is_below else Path(root.name), found.suffix
    if not like_input and (format := format or (suffix and found.output_format)):
        writer = formats.writers()[format]
        stays_folder = not suffix and writer.can_be_folder and not writer.is_always_folder
        suffix = "" if stays_folder else (writer.preferred_suffixes or writer.suffixes)[0]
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


def _suffix(name: Path) -> str:
    return name.suffix if name.suffix[1:2].isalpha() else ""


def _folded(name: Path) -> str:
    return str(name).casefold()  # some file systems ignore case
