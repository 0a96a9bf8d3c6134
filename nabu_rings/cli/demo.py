"""``nabu-rings demo``."""

import math
import sys
from pathlib import Path

import click

from . import flags
from .printing import printable, progress_bar, say


@click.command()
@click.argument("folder", type=click.Path(path_type=Path), default="demo")
@flags.backend
@flags.threads
def demo(folder: Path, backend: str) -> None:
    """Simulate a scan with every kind of stripe, and correct it.

    The scan, its corrected copy, a figure and a report are left in FOLDER (by default ./demo),
    replacing those of an earlier demo.
    """
    say("simulating and correcting a scan (the first run also compiles the methods)")
    from ..demo.run import FILES, run_demo

    with progress_bar(quiet=not sys.stderr.isatty()) as progress:
        errors = run_demo(folder.expanduser(), backend, progress)
    gain = 20 * math.log10(errors.before / errors.after)
    click.echo("RMS error of the slices against a perfect detector, relative to the sample:")
    click.echo(f"  before  {errors.before:6.2%}")
    click.echo(
        f"  after   {errors.after:6.2%}  ({gain:+.1f} dB, with {errors.method} on {errors.backend})"
    )
    width = len(str(folder / max(FILES, key=len)))
    for name, meaning in FILES.items():
        click.echo(printable(f"{folder / name!s:<{width}}  {meaning}"))
