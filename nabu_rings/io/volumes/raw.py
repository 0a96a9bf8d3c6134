"""Raw voxels: with a ``.vgi`` of VGStudio, with GE's ``.pcr``, or with a given shape and type."""

import re
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from ... import validation
from ...errors import InputError, flag
from .. import record
from ..messages import naming_damage
from ..side_files import Settings, read_ini
from .block import Block, BlockWriter
from .volume import Spacing, Volume, spacing_in_metres

DATA_SUFFIXES = (".vol", ".raw")
VGI_KINDS = {"float": "f", "unsigned integer": "u", "signed integer": "i", "integer": "i"}
PCR_TYPES = {"1": "u1", "5": "<u2", "10": "<f4"}

# What a header says: the file of the voxels, their offset, sizes (x first), type and spacing.
Header = tuple[str, int, list[str], str, Spacing]


class RawWriter(BlockWriter):
    data_entry = rb"(?i)(\[file1\][^\[]*?[\r\n]\s*name\s*=[ \t]*|VOL_File\s*=[ \t]*)[^\r\n]*"


def read(path: Path) -> Volume:
    """Open a header, or the voxels beside one. All headers of those voxels are copied."""
    alike = sorted(file for file in path.parent.iterdir() if file.stem.lower() == path.stem.lower())
    headers = [file for file in alike if file.suffix.lower() in PARSERS]
    if not headers:
        return read_bare(path, None, None)
    headers.sort(key=lambda file: file != path)
    with naming_damage(headers[0], "the header of a raw volume"):
        parse = PARSERS[headers[0].suffix.lower()]
        name, offset, sizes, dtype, spacing = parse(read_ini(headers[0]))
        # Folders are moved, and files are renamed together with their headers.
        named = path.with_name(PureWindowsPath(name).name or f"{path.stem}.vol")
        found = [file for file in alike if file.suffix.lower() in DATA_SUFFIXES]
        data = path if path in found else named if named.is_file() or not found else found[0]
        block = _exactly(Block(data, offset, sizes, dtype), headers[0].name)
    return Volume(path, "raw", block, RawWriter, None, spacing, headers=(*headers,), is_stated=True)


def _vgi(own: Settings) -> Header:
    # [representation] has a size and a type too, but those are of the volume once it is loaded.
    if own.text("file2/name") or own.text("file1/FileFormat", "raw").lower() != "raw":
        raise ValueError("it lists a stack of images: name the folder of those")
    kind = VGI_KINDS[own.values["file1/datatype"].lower()]
    dtype = f"<{kind}{int(own.values['file1/bitsperelement']) // 8}"
    steps = own.text("geometry/resolution").replace(",", ".").split()
    spacing = spacing_in_metres(steps, own.text("geometry/unit", "mm"))
    sizes, offset = own.values["file1/size"].split(), int(own.number("file1/SkipHeader") or 0)
    return own.text("file1/name"), offset, sizes, dtype, spacing


def _pcr(own: Settings) -> Header:
    sizes = [own.values[f"volumedata/volume_size{axis}"] for axis in "xyz"]
    spacing = spacing_in_metres([own.size("VolumeData/VoxelSizeRec")] * 3, "mm")
    dtype = PCR_TYPES[own.values["volumedata/format"]]
    return own.text("VolumeData/VOL_File"), 0, sizes, dtype, spacing


PARSERS = {".vgi": _vgi, ".pcr": _pcr}


def read_bare(path: Path, shape: Any, dtype: Any) -> Volume:
    """Open a file that holds nothing but voxels. An output's record knows their shape and type."""
    if shape is None and dtype is None and (own := record.read(path)) and "shape" in own.items:
        shape, dtype = own.items["shape"].strip("[]"), own.items["dtype"]
    if shape is None or dtype is None:
        raise InputError(
            f"{path} has no .vgi or .pcr beside it: name its header, such as an .mhd, or give"
            f" {flag('shape')} and {flag('dtype')}"
        )
    try:
        parts = re.split(r"\s*[,x ]\s*", shape.strip().lower()) if isinstance(shape, str) else shape
        sizes = [int(str(part)) for part in parts]
    except (TypeError, ValueError):
        sizes = []
    if len(sizes) not in (2, 3) or min(sizes) < 1:
        validation.refuse("shape", "the number of slices, rows and columns, as Z,Y,X", shape)
    try:
        stored = np.dtype(dtype.lower() if isinstance(dtype, str) else dtype)
    except (TypeError, ValueError, SyntaxError):
        validation.refuse("dtype", "a type such as uint8, uint16, float32 or '>u2'", dtype)
    block = _exactly(Block(path, 0, sizes[::-1], stored), "the given shape and type")
    return Volume(path, "raw", block, RawWriter)


def _exactly(block: Block, source: str) -> Block:
    """Refuse a file that is too long: its shape or its type is then not the one stated."""
    if (found := block.path.stat().st_size) != (size := block.offset + block.n_bytes):
        raise InputError(f"{block.path} has {found} bytes, but should have {size} by {source}")
    return block
