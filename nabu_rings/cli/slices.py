"""``nabu-rings slices``."""

from typing import Any

import click

from . import flags
from .correct import run_and_tell


@click.command()
@click.argument("input")
@click.argument("output")
@click.option(
    "--centre",
    "--center",
    metavar="Y,X",
    help="Of the rings, in pixels from the first. Y,X:Y,X gives it in the first and the last slice."
    " By default it is found.",
)
@click.option(
    "--strength", type=float, default=1, help="The share of the rings to subtract, from 0 to 2."
)
@click.option(
    "--protect", metavar="MASK", help="A TIFF or .npy file. Where it is not 0, nothing is changed."
)
@flags.dataset
@click.option("--shape", metavar="Z,Y,X", help="The slices, rows and columns of a bare raw file.")
@click.option("--dtype", metavar="TYPE", help="Its type, such as uint16, float32 or '>u2'.")
@flags.backend
@flags.max_memory
@flags.threads
@flags.run
def slices(input: str, output: str, **given: Any) -> None:
    """Remove the rings from reconstructed slices. If you have the projections, use correct.

    INPUT is a folder of TIFF, BMP, PNG, JPEG or DICOM slices, a pattern in quotes, or a volume in
    TIFF, NRRD, MetaImage, NIfTI, raw, HDF5, Zarr or .npy. OUTPUT is a copy of it, with the same
    type, names and metadata.
    """
    from ..api.slices import correct_slices

    run_and_tell(correct_slices, input, output, **given)
