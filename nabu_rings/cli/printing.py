"""Results go to standard output. Messages, the log and the progress bar go to standard error."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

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
    stages: dict[str, Any] = {}

    def write(stage: str, done: int, total: int) -> None:
        if not quiet and stages.get(stage, 0) < 10 * done // total:
            stages[stage] = 10 * done // total
            say(f"  {stage}: {100 * done // total}%")

    def draw(stage: str, done: int, total: int) -> None:
        if stage not in stages:
            stages[stage] = bar.add_task(stage)
        bar.update(stages[stage], completed=done, total=total)

    if quiet or not sys.stderr.isatty():
        yield write
        return
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True, soft_wrap=True)
    with Progress(console=console, transient=True, redirect_stdout=False) as bar:
        yield draw
