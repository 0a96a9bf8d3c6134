"""The reader of TIFF files and folders."""

from pathlib import Path

from ..folders.reader import FolderReader
from ..frames import Images
from ..reader import first_bytes
from ..scan import Scan
from . import images as tiff

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


class TiffReader(FolderReader):
    suffixes = tiff.SUFFIXES
    copy_writer = "nabu_rings.io.tiff.copy_writer:TiffCopyWriter"

    def accepts(self, path: Path) -> bool:
        """Accept every folder and pattern: if it has no TIFFs, `read` says so."""
        return not path.is_file() or self.accepts_file(path)

    def accepts_file(self, path: Path) -> bool:
        return first_bytes(path, 4) in SIGNATURES

    def open_images(self, files: list[Path]) -> Images:
        return tiff.TiffImages.of([page for file in files for page in tiff.pages_of(file)])

    def read_metadata(self, scan: Scan) -> None:
        scan.pixel_size = scan.pixel_size or tiff.pixel_size(scan.projections.images.files[0])
