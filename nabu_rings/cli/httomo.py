"""``nabu-rings httomo``."""

from importlib import import_module

import click

from ..errors import BackendError


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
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
