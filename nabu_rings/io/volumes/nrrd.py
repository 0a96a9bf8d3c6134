"""NRRD, as 3D Slicer writes it: ``.nrrd``, or a header ``.nhdr`` beside the voxels."""

import io
from pathlib import Path

import numpy as np

from ...errors import InputError
from ..messages import naming_damage, require
from .block import Block, BlockWriter
from .volume import Volume, spacing_in_metres

PACKINGS = {"gz": "gzip", "bz2": "bzip2", "ascii": "text", "txt": "text"}


class NrrdWriter(BlockWriter):
    data_entry = rb"(?im)^(data ?file: *)[^\r\n]*"


def read(path: Path) -> Volume:
    nrrd = require("nrrd", "nrrd")
    with naming_damage(path, "NRRD"), open(path, "rb") as file:
        fields = nrrd.read_header(file)
        offset, entries = file.tell(), {key.replace(" ", ""): v for key, v in fields.items()}
        if any(kind not in ("domain", "space", "none", "???") for kind in fields.get("kinds", [])):
            raise InputError(f"{path} holds colours or a series: its axes are {fields['kinds']}")
        data, skip = path, entries.get("byteskip", 0)
        if "datafile" in entries:
            data, offset = path.parent / entries["datafile"], 0
        packing = PACKINGS.get(fields["encoding"].lower(), fields["encoding"].lower())
        if entries.get("lineskip") or (skip and packing != "raw"):
            raise InputError(f"{path} skips lines or packed bytes: save it again without them")
        # pynrrd tells the type only of what it has read, so it is given one voxel of zeros.
        one = {key: fields[key] for key in ("type", "endian") if key in fields}
        one |= {"dimension": 1, "sizes": np.ones(1, int), "encoding": "ascii"}
        dtype = nrrd.read_data(one, io.BytesIO(b"0")).dtype
        dtype = dtype.newbyteorder(">" if fields.get("endian") == "big" else "<")
        offset = -1 if skip < 0 else offset + skip
        block = Block(data, offset, fields["sizes"], dtype, packing)
        if packing not in ("raw", "gzip"):
            block.loaded = nrrd.read(str(path), index_order="C")[0]
        steps = fields.get("spacings", [])
        if "space directions" in fields:
            steps = np.linalg.norm(np.array(fields["space directions"], float), axis=1)
    # Programs that leave the unit out mean millimetres.
    unit = [*fields.get("space units", []), *fields.get("units", []), "mm"][0] or "mm"
    spacing = spacing_in_metres(steps, unit)
    return Volume(path, "nrrd", block, NrrdWriter, spacing=spacing, headers=(path,))
