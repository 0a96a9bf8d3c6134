"""Laying out TIFF outputs: one file, or a folder of numbered images."""

import json
import math
import re
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import tifffile

from . import record, tiff
from .raw import RawImages
from .tiff_scans import RECORD_NAME
from .writing import Output

CLASSIC_TIFF_BYTES = 2**32 - 2**28  # leaves room for the headers of the pages
OUR_FILES = re.compile(rf"(projection|sinogram)_\d+\.tif|angles\.txt|{re.escape(RECORD_NAME)}")


def create(path: Path, record_path: Path, output: Output, description: dict[str, Any]) -> None:
    """Write everything but the corrected pixels."""
    scan = output.scan
    tags: dict[str, Any] = {"dtype": np.float32, "photometric": "minisblack", "metadata": None}
    tags["software"] = f"nabu_rings {description['version']}"
    tags["shape"] = output.shape[1 if output.is_folder else scan.is_2d :]
    # tifffile takes a description in JSON for its own, and needs the shape in it.
    tags["description"] = json.dumps({"shape": tags["shape"], "nabu_rings": description})
    if scan.pixel_size and 1e-11 < scan.pixel_size < 1:  # what a TIFF's fraction can hold
        tags |= {"resolution": (0.01 / scan.pixel_size,) * 2, "resolutionunit": "CENTIMETER"}
    if output.is_folder:
        path.mkdir()
        for image in _numbered(path, output):
            tifffile.imwrite(image, **tags)
        if scan.angles is not None:
            np.savetxt(path / "angles.txt", scan.angles, "%.17g", header="degrees")
    else:
        is_big = 4 * math.prod(output.shape) > CLASSIC_TIFF_BYTES
        tifffile.imwrite(path, bigtiff=is_big, **tags)
    with h5py.File(record_path, "w") as file:
        record.write(file, scan, description)


def pixels(path: Path, output: Output) -> RawImages:
    files = _numbered(path, output) if output.is_folder else [path]
    pages = [page for file in files for page in tiff.pages_of(file)]
    places = tuple((page.path, page.offset) for page in pages if page.offset is not None)
    if len(places) != output.shape[0]:
        raise OSError(f"{path} was not laid out as {output.shape[0]} plain images")
    return RawImages(places, output.shape, np.dtype(np.float32))


def _numbered(folder: Path, output: Output) -> list[Path]:
    """Sinograms are numbered by their detector row."""
    numbers = output.rows if output.layout == "sinograms" else range(output.shape[0])
    width = max(5, len(str(numbers[-1])))
    return [folder / f"{output.layout[:-1]}_{number:0{width}}.tif" for number in numbers]
