"""The readers of TIFF files and folders, and of the laboratory scanners that write those."""

from dataclasses import replace
from pathlib import Path

from .. import side_files
from ..folders.reader import FolderReader
from ..frames import Images
from ..planes import PlaneImages
from ..reader import Reader, Wanted, first_bytes
from ..scan import Scan
from . import images as tiff

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


class TiffReader(FolderReader):
    suffixes = tiff.SUFFIXES
    copy_writer = "nabu_rings.io.tiff.copy_writer:TiffCopyWriter"

    def accepts(self, path: Path) -> bool:
        return first_bytes(path, 4) in SIGNATURES

    def open_images(self, files: list[Path]) -> Images:
        return PlaneImages.of(tiff.pages_of_all(files), tiff.decode)

    def with_metadata(self, scan: Scan, wanted: Wanted) -> Scan:
        size = scan.pixel_size or tiff.pixel_size(scan.projections.images.files[0])
        return replace(scan, pixel_size=size)


class ScannerReader(Reader):
    """A scan that is named by its settings file: see `side_files.SCANNERS`."""

    formats = tuple(dict.fromkeys(scanner.format for scanner in side_files.SCANNERS))
    output_format = "tiff"
    copy_writer = TiffReader.copy_writer

    def accepts(self, path: Path) -> bool:
        return side_files.is_settings(path)

    def read(self, path: Path, wanted: Wanted) -> Scan:
        return TiffReader("TIFF").read(path, wanted)
