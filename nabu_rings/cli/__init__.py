"""The command line: argument parsing and printing, nothing else.

Each command is a module with a Click command of the same name, which imports what it needs only
when it runs. To add one, list it in `COMMANDS`.
"""

import logging
import sys
from importlib import import_module
from typing import Any

import click

from .. import __version__
from ..errors import RingsError

COMMANDS = ["compare", "correct", "demo", "doctor", "inspect", "nabu"]


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        return getattr(import_module(f"{__name__}.{cmd_name}"), cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        from .printing import say

        logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # our error names the damage
        try:
            return super().invoke(ctx)
        except RingsError as error:
            say(f"error: {error}")
            sys.exit(2)
        except MemoryError as error:
            say(f"error: out of memory: {error}")
            sys.exit(2)
        except KeyboardInterrupt:
            say("interrupted")
            sys.exit(130)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="nabu-rings")
def main() -> None:
    """Remove ring artefacts from tomography scans."""
