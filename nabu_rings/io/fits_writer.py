"""Writing copies of FITS files, whose checksums must follow their new pixels."""

from pathlib import Path

from ..errors import InputError
from . import fits
from .folders.copy_writer import PlaneCopyWriter, Read
from .writer import Output


class FitsCopyWriter(PlaneCopyWriter):
    suffixes = fits.SUFFIXES

    def rewrite(
        self, source: Path, target: Path, images: range, output: Output, read: Read
    ) -> None:
        super().rewrite(source, target, images, output, read)
        with fits.opened(target) as units:
            unit = fits.image_unit(target, units)
            if "DATASUM" not in unit.header and "CHECKSUM" not in unit.header:
                return
            start, size = unit.fileinfo()["hdrLoc"], len(unit.header.tostring())
            (unit.add_checksum if "CHECKSUM" in unit.header else unit.add_datasum)()
            header = unit.header.tostring().encode("ascii")
        if len(header) != size:
            raise InputError(f"the header of {source} has no room for its new checksums")
        with open(target, "r+b") as file:
            file.seek(start)
            file.write(header)
