"""NIfTI 1 and 2: ``.nii``, ``.nii.gz``, or a header ``.hdr`` beside the voxels."""

from pathlib import Path

from ..messages import naming_damage, require
from .block import Block, BlockWriter
from .volume import Volume, spacing_in_metres


def read(path: Path) -> Volume:
    nibabel = require("nibabel", "nifti")
    with naming_damage(path, "NIfTI"):
        image = nibabel.load(path)
        stored, data = image.dataobj, Path(image.file_map["image"].filename)
        if data.suffix.lower() == ".gz":  # the header is compressed with the voxels
            block = Block(data, 0, stored.shape, stored.dtype, "gzip", skip=stored.offset)
        else:
            block = Block(data, stored.offset, stored.shape, stored.dtype)
        is_nifti = isinstance(image.header, nibabel.Nifti1Header)  # and not the older Analyze
        unit = image.header.get_xyzt_units()[0] if is_nifti else "mm"
    # Programs that leave the unit out mean millimetres.
    spacing = spacing_in_metres(image.header.get_zooms(), "mm" if unit == "unknown" else unit)
    own = tuple(Path(image.file_map[key].filename) for key in {"header"} & set(image.file_map))
    return Volume(path, "nifti", block, BlockWriter, spacing=spacing, headers=own)
