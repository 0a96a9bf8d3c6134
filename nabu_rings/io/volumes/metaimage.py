"""MetaImage, as ITK writes it: ``.mha``, or a header ``.mhd`` beside the voxels."""

import os
import re
from pathlib import Path

from ...errors import InputError
from ..messages import naming_damage, require
from ..reader import first_bytes
from .block import Block, BlockWriter
from .volume import Volume, spacing_in_metres

MAX_HEADER_BYTES = 2**20


class MetaImageWriter(BlockWriter):
    data_entry = rb"(?m)^(\s*ElementDataFile\s*=[ \t]*)[^\r\n]*"

    def edit_header(self, header: bytes, n_packed: int) -> bytes:
        return re.sub(rb"(CompressedDataSize\s*=\s*)\d+", rb"\g<1>%016d" % n_packed, header)


def read(path: Path) -> Volume:
    itk = require("SimpleITK", "metaimage")
    # ITK says what the image is. Where its voxels lie is only in the header's text.
    text = re.match(rb"(?s).*?ElementDataFile\s*=[^\n]*\n?", first_bytes(path, MAX_HEADER_BYTES))
    if not text:
        raise InputError(f"{path} is not a MetaImage, or is truncated: it names no ElementDataFile")
    entries = dict(re.findall(r"(\w+)[ \t]*=[ \t]*(.*\S)", os.fsdecode(text[0])))
    is_set = {key for key, value in entries.items() if value[0] in "Tt1"}
    name = entries.get("ElementDataFile", "")
    if re.search(r"^LIST|%\d*d", name) or entries.get("BinaryData", "T")[0] not in "Tt1":
        raise InputError(f"{path} is text, or has a file for each slice: save it again as .mha")
    with naming_damage(path, "MetaImage"):
        image = itk.ImageFileReader()
        image.SetImageIO("MetaImageIO")
        image.SetFileName(str(path))
        image.ReadImageInformation()
        if image.GetNumberOfComponents() > 1:
            raise InputError(f"{path} holds colours, and not grey levels")
        dtype = itk.GetArrayFromImage(itk.Image([1, 1], image.GetPixelID())).dtype
        is_big = is_set & {"BinaryDataByteOrderMSB", "ElementByteOrderMSB"}
        data, offset = (path, text.end()) if name.upper() == "LOCAL" else (path.parent / name, 0)
        offset = int(entries.get("HeaderSize", 0)) or offset
        packing = "zlib" if "CompressedData" in is_set else "raw"
        dtype = dtype.newbyteorder(">" if is_big else "<")
        block = Block(data, offset, image.GetSize(), dtype, packing)
    steps = image.GetSpacing() if {"ElementSpacing", "ElementSize"} & set(entries) else []
    spacing = spacing_in_metres(steps, "mm")
    return Volume(path, "metaimage", block, MetaImageWriter, spacing=spacing, headers=(path,))
