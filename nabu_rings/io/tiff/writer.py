"""Writing TIFF: one file, or a folder of numbered images."""

import itertools
import json
import math
import re
from pathlib import Path
from typing import Any, cast

import numpy as np
import tifffile

from ..raw import RawImages, copy_around
from ..writer import Corrected, Output, Target, Writer
from . import images as tiff

CLASSIC_TIFF_BYTES = 2**32 - 2**28  # leaves room for the headers of the pages
OWN_FILES = re.compile(r"(projection|sinogram)_\d+\.tif|angles\.txt")
CODECS = {"gzip": "adobe_deflate", "zstd": "zstd"}


class TiffWriter(Writer):
    suffixes = tiff.SUFFIXES
    can_be_folder = True
    compressions = ("none", *CODECS)  # TIFF has no code for LZ4

    def extra_bytes(self, output: Output) -> int:
        return 2**13 * output.shape[0]

    def is_own_file(self, name: str) -> bool:
        return bool(OWN_FILES.fullmatch(name))

    def takes_slabs(self, output: Output) -> bool:
        return output.compression == "none"

    def create(self, path: Path, output: Output, description: dict[str, Any]) -> None:
        _make_folder(path, output)
        first, *others = _files(path, output)
        settings = _settings(output, description)
        pixels = tifffile.imwrite(first, returnoffset=True, **settings)
        for file in others:  # they differ only in their pixels
            copy_around(first, file, [cast(tuple[int, int], pixels)])

    def open(self, path: Path, output: Output) -> Target:
        files = _files(path, output)
        offsets = [page.offset for page in tiff.pages_of(files[0]) if page.offset is not None]
        places = tuple(itertools.product(files, offsets))
        if len(places) != output.shape[0] or len({file.stat().st_size for file in files}) > 1:
            raise OSError(f"{path} was not laid out as {output.shape[0]} plain images")
        return Target(RawImages(places, output.shape, output.dtype), output.layout)

    def write(
        self, path: Path, output: Output, description: dict[str, Any], corrected: Corrected
    ) -> None:
        _make_folder(path, output)
        files, numbers = _files(path, output), range(output.shape[0])
        settings = _settings(output, description)
        settings["compression"] = CODECS[output.compression]
        image_bytes = math.prod(output.shape[1:]) * output.dtype.itemsize

        def write_file(number: int) -> None:
            tifffile.imwrite(files[number], corrected.image(number), maxworkers=1, **settings)

        if output.is_folder:
            for _ in corrected.map(write_file, numbers, image_bytes):
                pass
        else:  # tifffile compresses the strips of a page in several threads
            tifffile.imwrite(path, corrected.map(corrected.image, numbers, image_bytes), **settings)


def _settings(output: Output, description: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments of `tifffile.imwrite` for each file."""
    scan = output.scan
    shape = output.shape[1 if output.is_folder else scan.is_2d :]
    settings: dict[str, Any] = {"shape": shape, "dtype": output.dtype, "metadata": None}
    settings |= {"photometric": "minisblack", "software": f"nabu_rings {description['version']}"}
    settings["bigtiff"] = math.prod(shape) * output.dtype.itemsize > CLASSIC_TIFF_BYTES
    # tifffile takes a description in JSON for its own, and needs the shape in it.
    settings["description"] = json.dumps({"shape": shape, "nabu_rings": description})
    if scan.pixel_size and 1e-11 < scan.pixel_size < 1:  # what a TIFF's fraction can hold
        settings |= {"resolution": (0.01 / scan.pixel_size,) * 2, "resolutionunit": "CENTIMETER"}
    return settings


def _make_folder(path: Path, output: Output) -> None:
    if output.is_folder:
        path.mkdir()
        if output.scan.angles is not None:
            np.savetxt(path / "angles.txt", output.scan.angles, "%.17g", header="degrees")


def _files(path: Path, output: Output) -> list[Path]:
    """List the output's image files. The numbers skip the rows and frames that are missing."""
    if not output.is_folder:
        return [path]
    numbers = output.rows if output.layout == "sinograms" else output.scan.steps.tolist()
    width = max(5, len(str(numbers[-1])))
    return [path / f"{output.layout[:-1]}_{number:0{width}}.tif" for number in numbers]
