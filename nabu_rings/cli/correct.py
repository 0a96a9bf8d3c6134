"""``nabu-rings correct``."""

from typing import Any

import click

from . import flags
from .printing import progress_bar, say, showing_log


@click.command()
@click.argument("input")
@click.argument("output")
@flags.job
@flags.scan
@click.option(
    "--scheduler",
    metavar="ADDRESS",
    help="Send the work to a running Dask cluster: its address, or its scheduler file.",
)
@click.option(
    "--report", metavar="FILE.html", help="Also write a page that shows what was corrected."
)
@click.option("--overwrite", is_flag=True, help="Replace an existing output or report.")
@click.option("--resume", is_flag=True, help="Finish an interrupted run, if there is one.")
@click.option("--quiet", "-q", is_flag=True, help="Print warnings and errors only.")
def correct(
    input: str,
    output: str,
    max_memory: str | None,
    scheduler: str | None,
    report: str | None,
    overwrite: bool,
    resume: bool,
    quiet: bool,
    **given: Any,
) -> None:
    """Remove the rings from a scan, and write it ready to reconstruct.

    INPUT is an HDF5 file (NXtomo, DXchange or plain), a TIFF file, a folder of numbered TIFFs, or
    a pattern in quotes. It is never changed, and OUTPUT appears only when it is complete.
    """
    from ..io.opening import open_scan
    from ..pipeline.files import job_and_runner, run_job
    from ..pipeline.memory import in_words

    scan = open_scan(input, **flags.take_scan_flags(given))
    with (
        showing_log(quiet),
        job_and_runner(scan, output, max_memory, scheduler, **given) as (job, runner),
        progress_bar(quiet) as progress,
    ):
        if report is not None:
            from ..report import page

            report_path = page.checked_report_place(report, job, overwrite)
        try:
            done = run_job(job, runner, overwrite, resume, progress)
        except KeyboardInterrupt:
            say("the same command with --resume will finish the job")
            raise
    if done.n_filled:
        say(
            f"warning: {done.n_filled} values were NaN, infinite or not above the dark,"
            " and were filled from their neighbours"
        )
    if not quiet:
        if done.n_dead_pixels:
            say(f"  dead pixels in the flats, filled from their neighbours: {done.n_dead_pixels}")
        say(
            f"wrote {output} ({done.format}): {in_words(done.n_bytes)} in {done.seconds:.1f} s,"
            f" {in_words(done.throughput)}/s"
        )
    if report is not None:
        with progress_bar(quiet) as progress:
            page.save_report(job, done, report_path, max_memory, progress)
        if not quiet:
            say(f"wrote {report}")
