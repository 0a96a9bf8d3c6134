"""Raw voxels: with a ``.vgi`` of VGStudio, with GE's ``.pcr``, or with a given shape and type."""

import configparser
import re
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from ... import validation
from ...errors import InputError, flag
from .. import record
from .block import Block, BlockWriter
from .volume import Spacing, Volume, naming_damage, spacing_in_metres

DATA_SUFFIXES = (".vol", ".raw")
VGI_KINDS = {"float": "f", "unsigned integer": "u", "signed integer": "i", "integer": "i"}
PCR_TYPES = {"1": "u1", "5": "<u2", "10": "<f4"}


class Header(NamedTuple):
    """What a header says: the name of the file of voxels, and how they lie in it, x first."""

    name: str
    offset: int
    sizes: list[int]
    dtype: str
    spacing: Spacing


class RawWriter(BlockWriter):
    data_entry = rb"(?is)(\[file1\].*?\n\s*name\s*=[ \t]*|\n\s*VOL_File\s*=[ \t]*)[^\r\n]*"


def read(path: Path) -> Volume:
    """Open a header, or the voxels beside one. All headers of those voxels are copied."""
    alike = sorted(file for file in path.parent.iterdir() if file.stem.lower() == path.stem.lower())
    headers = [file for file in alike if file.suffix.lower() in PARSERS]
    if not headers:
        return read_bare(path, None, None)
    headers.sort(key=lambda file: file != path)
    with naming_damage(headers[0], "the header of a raw volume"):
        parser = configparser.ConfigParser(delimiters="=", interpolation=None, strict=False)
        lines = map(str.strip, headers[0].read_text("latin-1").removeprefix("ï»¿").splitlines())
        parser.read_file(s.lower() if s[0] == "[" else s for s in lines if re.match(r"\[|\w.*=", s))
        header = PARSERS[headers[0].suffix.lower()](parser)
    # Folders are moved, and files are renamed together with their headers.
    named = path.with_name(PureWindowsPath(header.name).name or f"{path.stem}.vol")
    found = [file for file in alike if file.suffix.lower() in DATA_SUFFIXES]
    data = path if path in found else named if named.is_file() or not found else found[0]
    block = _exactly(Block.of(data, header.offset, header.sizes, header.dtype), headers[0].name)
    return Volume(path, "raw", block, RawWriter, spacing=header.spacing, headers=tuple(headers))


def _vgi(parser: configparser.ConfigParser) -> Header:
    file = parser["file1"]
    if "file2" in parser or file.get("fileformat", "raw").lower() != "raw":
        raise ValueError("it lists a stack of images: name the folder of those")
    dtype = f"<{VGI_KINDS[file['datatype'].lower()]}{int(file['bitsperelement']) // 8}"
    steps = parser.get("geometry", "resolution", fallback="").replace(",", ".").split()
    unit = parser.get("geometry", "unit", fallback="mm").replace("Â", "")
    sizes, offset = [*map(int, file["size"].split())], file.getint("skipheader", 0)
    return Header(file.get("name", ""), offset, sizes, dtype, spacing_in_metres(steps, unit))


def _pcr(parser: configparser.ConfigParser) -> Header:
    volume = parser["volumedata"]
    sizes = [int(volume[f"volume_size{axis}"]) for axis in "xyz"]
    spacing = spacing_in_metres([volume.get("voxelsizerec", "0").replace(",", ".")] * 3, "mm")
    return Header(volume.get("vol_file", ""), 0, sizes, PCR_TYPES[volume["format"]], spacing)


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
    block = _exactly(Block.of(path, 0, sizes[::-1], stored), "the given shape and type")
    return Volume(path, "raw", block, RawWriter)


def _exactly(block: Block, source: str) -> Block:
    """Refuse a file that is too long: its shape or its type is then not the one stated."""
    size = block.offset + int(np.prod(block.shape)) * block.dtype.itemsize
    if (found := block.path.stat().st_size) != size:
        raise InputError(f"{block.path} has {found} bytes, but should have {size} by {source}")
    return block
