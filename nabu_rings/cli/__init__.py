"""The command line: argument parsing and printing, nothing else.

Each command is a module with a Click command of the same name, which imports what it needs only
when it runs. To add one, list it in `COMMANDS`.
"""

import io
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import click

from .. import __version__
from ..errors import RingsError

COMMANDS = [
    "batch",
    "compare",
    "correct",
    "demo",
    "doctor",
    "fit",
    "httomo",
    "inspect",
    "nabu",
    "slices",
    "view",
]


class _Interrupts:
    """The handler of Ctrl-C. The first stops the run cleanly, and a second stops it at once.

    Stopping at once loses nothing, since an output can be resumed even after a crash.
    """

    def __init__(self) -> None:
        self.count, self.is_reported = 0, False

    def __call__(self, *_: Any) -> None:
        self.count += 1
        if self.count == 1:
            raise KeyboardInterrupt
        if not self.is_reported:
            # The progress bar may have hidden the cursor.
            os.write(2, b"\x1b[?25h\n" * os.isatty(2) + b"interrupted\n")
        os._exit(130)

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Handle Ctrl-C in this block. After one, stay in place until the process has ended."""
        is_main = threading.current_thread() is threading.main_thread()
        is_ours = is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if is_ours:
            signal.signal(signal.SIGINT, self)
        try:
            yield
        finally:
            if is_ours and not self.count:
                signal.signal(signal.SIGINT, signal.default_int_handler)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        return getattr(import_module(f"{__name__}.{cmd_name}"), cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        from .printing import say

        for library in ("tifffile", "fabio"):
            logging.getLogger(library).setLevel(logging.CRITICAL)  # our error names the damage
        if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may lack a name's letters
            sys.stdout.reconfigure(errors="backslashreplace")
        interrupts = _Interrupts()
        try:
            with interrupts.installed():
                return super().invoke(ctx)
        except RingsError as error:
            say(f"error: {error}")
            sys.exit(2)
        except MemoryError as error:
            say(f"error: out of memory: {error}")
            sys.exit(2)
        except KeyboardInterrupt as interrupt:
            interrupts.is_reported = True
            say(": ".join(["interrupted", *interrupt.args]))
            sys.exit(130)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="nabu-rings")
def main() -> None:
    """Remove ring artefacts from tomography scans."""
