"""``nabu-rings doctor``."""

import sys

import click

from .printing import printable

TOPIC_WIDTH = 26


@click.command()
def doctor() -> None:
    """Check the installation, and say what to install or mend.

    It shows versions, cores, GPUs and FFT libraries, runs each method on a small sinogram, which
    also compiles it, and compares CUDA with the CPU. The exit status is 1 if something is broken.
    Having no GPU is not a fault.
    """
    from ..diagnosis import examine

    faults = []
    for finding in examine():
        mark = "FAULT" if finding.is_fault else "note" if finding.advice else "ok"
        click.echo(printable(f"{mark:<7}{finding.topic:<{TOPIC_WIDTH}}{finding.text}"))
        if finding.advice:
            click.echo(printable(f"{'':<{7 + TOPIC_WIDTH}}-> {finding.advice}"))
        faults += [finding.topic] * finding.is_fault
    click.echo(f"\nTo mend: {', '.join(faults)}." if faults else "\nEverything checked works.")
    sys.exit(1 if faults else 0)
