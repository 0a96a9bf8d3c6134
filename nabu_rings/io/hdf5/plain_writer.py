"""Writing plain HDF5: one dataset in the input's layout and units."""

from ..writer import Output
from . import metadata
from .carry_over import TreeCopy
from .safe_file import SafeFile
from .writer import HdfWriter


class PlainWriter(HdfWriter):
    def dataset(self, output: Output) -> str | None:
        return output.scan.dataset if output.keeps_format else "/data"

    def lay_out(self, file: SafeFile, output: Output, copy: TreeCopy | None) -> None:
        data = file[output.dataset]
        if copy:
            copy.run()
        # The columns are always the last axis here, whatever they were in the input.
        if data.ndim == 3 and (not copy or metadata.stated_axes(data)[1] != (0, 1, 2)):
            data.attrs["axes"] = "theta:y:x" if output.layout == "projections" else "y:theta:x"
