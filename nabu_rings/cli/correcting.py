"""The commands that correct, or fit a model."""

import json
import os
import sys
from collections import Counter
from dataclasses import asdict
from importlib import import_module
from typing import Any

import click

from ..errors import BackendError, without_python_names
from ..report.words import describe_shape, duration
from . import flags
from .flags import command, flag
from .printing import progress_bar, say, show, showing_log

PLANS = {"planned": "correct", "skipped": "skip", "failed": "fail"}
THEIR_FLAGS = click.Argument(["arguments"], nargs=-1, type=click.UNPROCESSED)


@command("input", "output", *flags.JOB, *flags.RUN)
def correct(**given: Any) -> None:
    """Remove the rings from a scan, and write it ready to reconstruct.

    INPUT is an HDF5 file (NXtomo, DXchange, ALS or plain); a TIFF, FITS or EDF file, folder or
    pattern in quotes; a lab scanner's folder; a Zarr store; or a .npy file. It is never changed,
    and OUTPUT appears only when it is complete.
    """
    _correct(**given)


@command(
    "input",
    "output",
    flag(
        "--centre --center Y,X",
        "Of the rings, in pixels from the first. Y,X:Y,X gives it in the first and the last slice."
        " By default it is found.",
    ),
    flag("--strength SHARE", "The share of the rings to subtract, from 0 to 2.", default=1.0),
    flag("--protect MASK", "A TIFF or .npy file. Where it is not 0, nothing is changed."),
    *(flags.DATASET, *flags.RAW_VOLUME, *flags.MACHINE, *flags.RUN),
)
def slices(**given: Any) -> None:
    """Remove the rings from reconstructed slices. If you have the projections, use correct.

    INPUT is a folder of TIFF, BMP, PNG, JPEG or DICOM slices, a pattern in quotes, or a volume in
    TIFF, NRRD, MetaImage, NIfTI, raw, HDF5, Zarr or .npy. OUTPUT is a copy of it, with the same
    type, names and metadata.
    """
    _correct(**given, slices=True)


def _correct(output: str, quiet: bool, as_json: bool, **given: Any) -> None:
    """Run one job with its log and progress, and say what it wrote."""
    from rich.filesize import decimal

    from ..api.correct import correct

    try:
        with showing_log(quiet), progress_bar(quiet) as progress:
            done = correct(output=output, progress=progress, **given)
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
    if "report" in given:
        say(f"wrote {given['report']}")


@command(
    *(flags.INPUTS, "model", flags.OPTION, *flags.SCAN, *flags.MACHINE, flags.SCHEDULER),
    *(flag("--overwrite", "Replace an earlier model."), flags.QUIET, flags.JSON),
)
def fit(inputs: Any, model: str, overwrite: bool, quiet: bool, as_json: bool, **given: Any) -> None:
    """Read scans once, and write only the model of their detector.

    Each INPUT is a scan, as for correct. Several scans of one detector give what they share. MODEL
    is an HDF5 file for --defects-from, and for open_corrected in Python.
    """
    from ..pipeline.model.fit import fit_detector
    from ..pipeline.model.storing import checked_path

    path = checked_path(model, overwrite)
    with showing_log(quiet), progress_bar(quiet) as progress:
        given |= given.pop("options") | {"scratch": path.parent, "progress": progress}
        found = fit_detector(inputs, **given)
    found.save(path, overwrite)
    if as_json:
        click.echo(json.dumps({"model": str(path)} | found.as_json(), indent=2))
    for line in [] if quiet else [*repr(found).splitlines(), f"wrote {model}"]:
        say(line)


@command(
    flags.INPUTS,
    flag("--output-dir -o DIR", "It mirrors the tree of the inputs.", required=True),
    flag("--dry-run", "List what would be done, and write nothing."),
    flag("--watch", "Go on correcting scans as they are completed."),
    flag(
        "--settle SECONDS",
        "With --watch, how long a scan must be unchanged. By default 30.",
        type=float,
    ),
    flag("--slices", "The inputs are reconstructed volumes: do to each what slices does."),
    flag("--shard I/N", "Take a share of the scans, as job I of N with one output folder."),
    *(*flags.JOB, flags.SCHEDULER, flags.JSON, flags.QUIET),
    flag("--report", "Also write each scan's report, beside its output."),
    flag("--overwrite", "Redo finished scans, and replace outputs that have changed or hold more."),
    flag("--resume", "Skip and resume even with --overwrite."),
)
def batch(dry_run: bool, watch: bool, as_json: bool, quiet: bool, **given: Any) -> None:
    """Correct every scan of a beamtime, and write index.html and summary.csv about them.

    Each INPUT is a scan, a pattern, or a folder to search. A scan that fails does not stop the
    others, and makes the exit status 1. A second run skips what is finished, and resumes the rest.
    """
    from ..batch.run import SETTLE_SECONDS, Batch

    settle, is_silent = given.pop("settle", SETTLE_SECONDS), as_json if dry_run else quiet
    on_result = None if is_silent else _print_plan if dry_run else _print_result
    with showing_log(quiet), progress_bar(quiet) as progress:
        run = Batch(**given, progress=progress, on_result=on_result)
        try:
            run.run(dry_run, watch, settle)
        except KeyboardInterrupt:
            if not watch:  # there, it is the usual way to end
                again = " with --resume" * run.work.starts_over
                raise KeyboardInterrupt(f"the same command{again} will finish the job") from None
    counts = Counter(result.status for result in run.results.values())
    if as_json:
        scans = [asdict(result) for _, result in sorted(run.results.items())]
        left_out = [{"path": path, "reason": reason} for path, reason in run.left_out.items()]
        summary = None if dry_run else run.ledger.output_dir / "index.html"
        content = {"counts": counts, "summary": summary, "scans": scans, "left_out": left_out}
        click.echo(without_python_names(json.dumps(content, indent=2, default=str)))
    if counts["failed"] or not quiet:
        parts = [f"{n} {f'to {PLANS[s]}' if dry_run else s}" for s, n in sorted(counts.items())]
        page = "" if dry_run else f": see {os.path.join(given['output_dir'], 'index.html')}"
        say(", ".join(parts) + page if parts else "no scan to do")
    sys.exit(1 if counts["failed"] else 0)


def _print_plan(result: Any) -> None:
    size = f" ({describe_shape(result.shape, result.is_volume)})" if result.shape else ""
    show(f"{PLANS[result.status]:<8}{result.source}{size} -> {result.output}")


def _print_result(result: Any) -> None:
    from ..batch.one_scan import KEPT

    if result.status == "skipped":
        say(f"{result.name}: {KEPT if KEPT in result.notes else 'finished before'}")
    elif result.status == "corrected":
        before, after = result.stripes_before, result.stripes_after
        stripes = "" if before is None else f"stripes {before:.2%} -> {after:.2%}, "
        if result.rings_before is not None:
            stripes += f"wide rings {result.rings_before:.1%} -> {result.rings_after:.1%}, "
        say(f"{result.name}: {stripes}{duration(result.seconds)}")


@command(
    *("config", THEIR_FLAGS, flags.OPTION, flags.THREADS),
    flag(flags.METHOD, "Use this method, with its gentle defaults, in place of the one in CONFIG."),
    flag("--defects-from MODEL", "Use auto with this model from `fit`, and fit nothing."),
    context_settings={"ignore_unknown_options": True},
)
def nabu(config: str, arguments: Any, options: Any, **given: str) -> None:
    """Run nabu's reconstruction with our ring removal in place of its own.

    CONFIG is a nabu configuration file, in which sino_rings_correction may also be auto. Other
    flags after it, such as --slice middle, go to nabu.
    """
    from ..pipeline.nabu.adapter import run_nabu

    if config.startswith("-"):
        raise click.UsageError(f"put nabu's flags, such as {config}, after CONFIG")
    method = given.pop("method", "auto" if given else None)  # a model is auto's
    with showing_log():
        run_nabu(config, method, options | given, list(arguments))


@command(THEIR_FLAGS, context_settings={"ignore_unknown_options": True})
def httomo(arguments: tuple[str, ...]) -> None:
    """Run httomo with our methods among its own.

    ARGUMENTS are httomo's, such as: run SCAN PIPELINE FOLDER.
    """
    try:
        import_module("nabu_rings.httomo")
        from httomo.cli import main
    except ImportError as error:
        raise BackendError(f"httomo cannot be imported ({error}): install httomo 3.3") from error
    main(arguments, prog_name="nabu-rings httomo")
