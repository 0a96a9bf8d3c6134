"""``nabu-rings nabu``."""

from typing import Any

import click

from . import flags
from .printing import showing_log


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("config")
@click.argument("nabu_flags", nargs=-1, type=click.UNPROCESSED)
@click.option(
    "--method",
    type=flags.METHOD,
    help="Use this method, with its gentle defaults, in place of the one in CONFIG.",
)
@flags.option
@click.option(
    "--defects-from",
    metavar="MODEL",
    help="Use auto with this model from `nabu-rings fit`, and fit nothing.",
)
@flags.threads
def nabu(
    config: str,
    nabu_flags: tuple[str, ...],
    method: str | None,
    options: dict[str, Any],
    defects_from: str | None,
) -> None:
    """Run nabu's reconstruction with our ring removal in place of its own.

    CONFIG is a nabu configuration file, in which sino_rings_correction may also be auto. Other
    flags after it, such as --slice middle, go to nabu.
    """
    from ..pipeline.nabu.adapter import run_nabu

    if config.startswith("-"):
        raise click.UsageError(f"put nabu's flags, such as {config}, after CONFIG")
    if defects_from is not None:
        method, options = method or "auto", options | {"defects_from": defects_from}
    with showing_log():
        run_nabu(config, method, options, list(nabu_flags))
