"""``nabu-rings correct``."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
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
def correct(input: str, output: str, report: str | None, quiet: bool, **given: Any) -> None:
    """Remove the rings from a scan, and write it ready to reconstruct.

    INPUT is an HDF5 file (NXtomo, DXchange, ALS or plain); a TIFF, FITS or EDF file, folder or
    pattern in quotes; a Nikon, Bruker or Zeiss scan; a Zarr store; or a .npy file. It is never
    changed, and OUTPUT appears only when it is complete.
    """
    from ..api.correct import correct_scan
    from ..io.opening import open_scan

    scan = open_scan(input, **flags.take_scan_flags(given))
    with hinting_at_resume(output), showing_log(quiet), progress_bar(quiet) as progress:
        done = correct_scan(scan, output, report=report, progress=progress, **given)
    if done.n_filled:
        say(
            f"warning: {done.n_filled} values were NaN, infinite or not above the dark,"
            " and were filled from their neighbours"
        )
    if quiet:
        return
    if done.n_dead_pixels:
        fate = "left as they were" if given["like_input"] else "filled from their neighbours"
        say(f"  dead pixels in the flats, {fate}: {done.n_dead_pixels}")
    say_what_was_written(output, done, report)


@contextmanager
def hinting_at_resume(output: str) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        if os.path.isdir(os.path.expanduser(output).rstrip(os.sep) + ".partial"):
            raise KeyboardInterrupt("the same command with --resume will finish the job") from None
        raise


def say_what_was_written(output: str, done: "Correction", report: str | None) -> None:
    from rich.filesize import decimal

    say(
        f"wrote {output} ({done.format}): {decimal(int(done.n_bytes))} in {done.seconds:.1f} s,"
        f" {decimal(int(done.throughput))}/s"
    )
    if report is not None:
        say(f"wrote {report}")
