"""``nabu-rings doctor``."""

import sys

import click

from .printing import printable, showing_log

TOPIC_WIDTH = 28


@click.command()
@click.option(
    "--warm",
    is_flag=True,
    help="Also compile everything now, for a container or a shared installation.",
)
def doctor(warm: bool) -> None:
    """Check the installation, and say what to install or fix.

    It shows versions, cores, GPUs and FFT libraries. It runs each method on a small sinogram. On
    each GPU it repeats every method's self-check. The exit status is 1 if something is broken.
    Having no GPU is not a fault.
    """
    from ..diagnosis import examine

    click.get_current_context().with_resource(showing_log())
    faults = []
    for finding in examine(warm):
        mark = "FAULT" if finding.is_fault else "note" if finding.advice else "ok"
        click.echo(printable(f"{mark:<7}{finding.topic:<{TOPIC_WIDTH}}{finding.text}"))
        if finding.advice:
            click.echo(printable(f"{'':<{7 + TOPIC_WIDTH}}-> {finding.advice}"))
        faults += [finding.topic] * finding.is_fault
    click.echo(f"\nTo fix: {', '.join(faults)}." if faults else "\nEverything checked works.")
    sys.exit(1 if faults else 0)
