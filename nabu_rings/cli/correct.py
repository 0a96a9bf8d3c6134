"""``nabu-rings correct``."""

import json
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from . import flags
from .printing import progress_bar, say, showing_log

if TYPE_CHECKING:
    from ..pipeline.files.run import Correction


@click.command()
@click.argument("input")
@click.argument("output")
@flags.job
@flags.scan
@flags.run
def correct(input: str, output: str, **given: Any) -> None:
    """Remove the rings from a scan, and write it ready to reconstruct.

    INPUT is an HDF5 file (NXtomo, DXchange, ALS or plain); a TIFF, FITS or EDF file, folder or
    pattern in quotes; a lab scanner's folder; a Zarr store; or a .npy file. It is never changed,
    and OUTPUT appears only when it is complete.
    """
    from ..api.correct import correct_scan
    from ..pipeline.inputs import as_scan

    scan = as_scan(input, given["like_input"], **flags.take_scan_flags(given))
    run_and_tell(correct_scan, scan, output, **given)


def run_and_tell(
    run: Callable[..., "Correction"],
    input: Any,
    output: str,
    quiet: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Run `correct` or `slices`, with its log and progress, and say what it wrote."""
    from rich.filesize import decimal

    try:
        with showing_log(quiet), progress_bar(quiet) as progress:
            done = run(input, output, progress=progress, **given)
    except KeyboardInterrupt:
        if os.path.isdir(os.path.expanduser(output).rstrip(os.sep) + ".partial"):
            raise KeyboardInterrupt("the same command with --resume will finish the job") from None
        raise
    if done.n_filled:
        say(
            f"warning: {done.n_filled} values were NaN, infinite or not above the dark,"
            " and were filled from their neighbours"
        )
    if as_json:
        click.echo(json.dumps(done.as_json(), indent=2))
    if quiet or not done.n_bytes:
        return
    if done.n_dead_pixels:
        is_copy = done.job.output.writer.is_copy
        fate = "left as they were" if is_copy else "filled from their neighbours"
        say(f"  dead pixels in the flats, {fate}: {done.n_dead_pixels}")
    size, speed = decimal(done.n_bytes), decimal(int(done.throughput))
    say(f"wrote {output} ({done.format}): {size} in {done.seconds:.1f} s, {speed}/s")
    if given["report"] is not None:
        say(f"wrote {given['report']}")
