"""``nabu-rings batch``."""

import json
import os
import sys
from collections import Counter
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from ..errors import without_python_names
from ..report.words import describe_shape, duration, printable
from . import flags
from .printing import progress_bar, say, showing_log

if TYPE_CHECKING:
    from ..batch.ledger import ScanResult

PLANS = {"planned": "correct", "skipped": "skip", "failed": "fail"}


@click.command()
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option(
    "--output-dir", "-o", metavar="DIR", required=True, help="It mirrors the tree of the inputs."
)
@click.option("--dry-run", is_flag=True, help="List what would be done, and write nothing.")
@click.option("--watch", is_flag=True, help="Go on correcting scans as they are completed.")
@click.option(
    "--settle",
    type=float,
    default=30.0,
    show_default=True,
    metavar="SECONDS",
    help="With --watch, how long a scan must be unchanged. Longer than any pause within a scan.",
)
@click.option(
    "--slices",
    is_flag=True,
    help="The inputs are reconstructed volumes: do to each what the command slices does.",
)
@click.option(
    "--shard",
    metavar="I/N",
    help="Take only this share of the scans, as job I of N that have one output folder.",
)
@flags.job
@flags.scan
@flags.scheduler
@click.option("--report", is_flag=True, help="Also write each scan's report, beside its output.")
@click.option(
    "--overwrite",
    is_flag=True,
    help="Correct finished scans again, and replace outputs that have changed or hold more.",
)
@click.option("--resume", is_flag=True, help="Skip and resume even with --overwrite.")
@flags.as_json
@flags.quiet
def batch(
    inputs: tuple[str, ...],
    output_dir: str,
    dry_run: bool,
    watch: bool,
    settle: float,
    as_json: bool,
    quiet: bool,
    **given: Any,
) -> None:
    """Correct every scan of a beamtime, and write index.html and summary.csv about them.

    Each INPUT is a scan, a pattern, or a folder to search. A scan that fails does not stop the
    others, and makes the exit status 1. A second run skips what is finished, and resumes the rest.
    """
    from ..api.batch import make_batch, run_batch

    run = make_batch(inputs, output_dir, **given)
    if not (as_json if dry_run else quiet):
        run.on_result = _print_plan if dry_run else _print_result
    try:
        with showing_log(quiet), progress_bar(quiet) as run.progress:
            run_batch(run, dry_run, watch, settle)
    except KeyboardInterrupt:
        if not watch:  # there, it is the usual way to end
            again = " with --resume" * (given["overwrite"] and not given["resume"])
            raise KeyboardInterrupt(f"the same command{again} will finish the job") from None
    counts = Counter(result.status for result in run.results.values())
    if as_json:
        scans = [asdict(result) for _, result in sorted(run.results.items())]
        left_out = [{"path": path, "reason": reason} for path, reason in run.left_out.items()]
        summary = None if dry_run else run.ledger.output_dir / "index.html"
        content = {"counts": counts, "summary": summary, "scans": scans, "left_out": left_out}
        click.echo(without_python_names(json.dumps(content, indent=2, default=str)))
    if counts["failed"] or not quiet:
        words = {status: f"to {plan}" for status, plan in PLANS.items()} if dry_run else {}
        parts = [f"{count} {words.get(status, status)}" for status, count in sorted(counts.items())]
        page = f": see {os.path.join(output_dir, 'index.html')}" if parts and not dry_run else ""
        say((", ".join(parts) or "no scan to do") + page)
    sys.exit(1 if counts["failed"] else 0)


def _print_plan(result: "ScanResult") -> None:
    size = f" ({describe_shape(result.shape, result.is_volume)})" if result.shape else ""
    click.echo(printable(f"{PLANS[result.status]:<8}{result.source}{size} -> {result.output}"))


def _print_result(result: "ScanResult") -> None:
    if result.status == "skipped":
        from ..batch.one_scan import KEPT

        say(f"{result.name}: {KEPT if KEPT in result.notes else 'finished before'}")
    elif result.status == "corrected":
        before, after = result.stripes_before, result.stripes_after
        stripes = "" if before is None else f"stripes {before:.2%} -> {after:.2%}, "
        if result.rings_before is not None:
            stripes += f"wide rings {result.rings_before:.1%} -> {result.rings_after:.1%}, "
        say(f"{result.name}: {stripes}{duration(result.seconds)}")
