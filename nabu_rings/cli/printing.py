"""Results go to standard output. Messages, the log and the progress bar go to standard error."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..errors import without_python_names
from ..report.words import printable


def show(text: str) -> None:
    print(printable(text), flush=True)


def say(text: str) -> None:
    print(printable(without_python_names(text)), file=sys.stderr)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        starts = {logging.ERROR: "error: ", logging.WARNING: "warning: "}
        say(starts.get(record.levelno, "  ") + record.getMessage())


@contextmanager
def showing_log(quiet: bool = False) -> Iterator[None]:
    log, handler = logging.getLogger("nabu_rings"), _Handler()
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


@contextmanager
def progress_bar(quiet: bool = False) -> Iterator[Callable[[str, int, int], None]]:
    """Yield a progress callback. Into a log file, it prints a line for each tenth."""
    from rich.console import Console
    from rich.progress import Progress, TaskID

    console = Console(stderr=True, soft_wrap=True)
    tasks: dict[str, TaskID] = {}
    tenths: dict[str, int] = {}
    is_drawn = console.is_terminal and not quiet

    def advance(stage: str, done: int, total: int) -> None:
        if is_drawn:
            if stage not in tasks:
                bar.start()
                tasks[stage] = bar.add_task(stage, total=total)
            bar.update(tasks[stage], completed=done, total=total)
        elif not quiet and tenths.get(stage, 0) < 10 * done // total:
            tenths[stage] = 10 * done // total
            say(f"  {stage}: {100 * done // total}%")

    bar = Progress(console=console, transient=True)
    try:
        yield advance
    finally:
        if tasks:
            bar.stop()
