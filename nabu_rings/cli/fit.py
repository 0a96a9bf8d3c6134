"""``nabu-rings fit``."""

import json
from typing import Any

import click

from . import flags
from .printing import progress_bar, say, showing_log


@click.command()
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.argument("model")
@flags.option
@flags.backend
@flags.data_kind
@flags.max_memory
@flags.threads
@flags.scan
@flags.scheduler
@click.option("--overwrite", is_flag=True, help="Replace an earlier model.")
@flags.quiet
@flags.as_json
def fit(
    inputs: tuple[str, ...],
    model: str,
    options: dict[str, Any],
    overwrite: bool,
    quiet: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Read scans once, and write only the model of their detector.

    Each INPUT is a scan, as for correct. Several scans of one detector give what they share. MODEL
    is an HDF5 file for --defects-from, and for open_corrected in Python.
    """
    from ..pipeline.model.fit import fit_detector
    from ..pipeline.model.storing import checked_path

    path = checked_path(model, overwrite)
    with showing_log(quiet), progress_bar(quiet) as progress:
        found = fit_detector(inputs, scratch=path.parent, progress=progress, **given | options)
    found.save(path, overwrite)
    if as_json:
        click.echo(json.dumps({"model": str(path)} | found.as_json(), indent=2))
    if not quiet:
        for line in [*repr(found).splitlines(), f"wrote {model}"]:
            say(line)
