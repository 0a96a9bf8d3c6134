"""The command line: argument parsing and printing, nothing else.

A command imports what it needs only when it runs, so that ``--help`` is instant.
"""

import atexit
import gc
import io
import logging
import os
import signal
import sys
import threading
from typing import Any

import click

from .. import __version__
from ..errors import RingsError
from .correcting import batch, correct, fit, httomo, nabu, slices
from .looking import compare, demo, doctor, inspect, view
from .printing import say

COMMANDS = [batch, compare, correct, demo, doctor, fit, httomo, inspect, nabu, slices, view]


def _stop_cleanly(*_: Any) -> None:
    """Handle the first Ctrl-C."""
    signal.signal(signal.SIGINT, _stop_at_once)
    raise KeyboardInterrupt


def _stop_at_once(*_: Any) -> None:
    """Handle the second. That loses nothing, since an output can be resumed even after a crash."""
    os.write(2, b"\x1b[?25h\n" * os.isatty(2) + b"interrupted\n")  # a progress bar hides the cursor
    os._exit(130)


class _Commands(click.Group):
    """Ends every command that fails, or is interrupted, with one line and its exit status."""

    def invoke(self, ctx: click.Context) -> Any:
        for library in ("tifffile", "fabio"):
            logging.getLogger(library).setLevel(logging.CRITICAL)  # our error names the damage
        if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may lack a name's letters
            sys.stdout.reconfigure(errors="backslashreplace")
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, _stop_cleanly)
        try:
            return super().invoke(ctx)
        except (RingsError, MemoryError) as error:
            say(f"error: {'out of memory: ' * isinstance(error, MemoryError)}{error}")
            sys.exit(2)
        except KeyboardInterrupt as interrupt:
            say(": ".join(["interrupted", *interrupt.args]))
            sys.exit(130)
        finally:
            if ctx.invoked_subcommand not in ("nabu", "httomo"):  # our own files are closed by now
                atexit.register(gc.freeze)  # collecting Numba's objects would take 0.2 s
            if is_main and signal.getsignal(signal.SIGINT) is _stop_cleanly:
                signal.signal(signal.SIGINT, signal.default_int_handler)


@click.group(
    cls=_Commands, commands=COMMANDS, context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(__version__, prog_name="nabu-rings")
def main() -> None:
    """Remove ring artefacts from tomography scans."""
