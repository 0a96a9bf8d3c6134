"""The flags that several commands share. Each has the name of its keyword in Python."""

from collections.abc import Callable
from typing import Any

import click

from ..errors import OptionError
from ..io import formats
from ..pipeline import table
from ..pipeline.backends import BACKENDS
from ..report.words import literal
from ..threads import set_num_threads


class _Command(click.Command):
    """Passes on only the flags that are given, so that the defaults are those of Python's calls."""

    def invoke(self, ctx: click.Context) -> Any:
        ctx.params = {name: value for name, value in ctx.params.items() if value is not None}
        return super().invoke(ctx)


def command(*parameters: click.Parameter | str, **settings: Any) -> Callable[..., click.Command]:
    """Make a function a command. A text among its `parameters` is the name of an argument."""
    params = [click.Argument([each]) if isinstance(each, str) else each for each in parameters]
    return click.command(cls=_Command, params=params, **settings)


def value(names: str, metavar: str | None, help: str, **more: Any) -> click.Option:
    """Make a flag that takes a value."""
    return click.Option(names.split(), metavar=metavar, help=help, **more)


def choice(name: str, choices: tuple[str, ...], help: str) -> click.Option:
    return value(name, None, help, type=click.Choice(choices, case_sensitive=False))


def switch(names: str, help: str) -> click.Option:
    return value(names, None, help, is_flag=True)


def method(help: str, names: str = "--method", **more: Any) -> click.Option:
    """Make a flag that names a method. Plug-ins are looked up only when a command runs."""
    metavar = f"[{'|'.join(table.BUILT_IN_NAMES)}|PLUG-IN]"
    return value(names, metavar, help, type=lambda name: table.find_method(name).name, **more)


def option(help: str, gather: Callable[[Any], dict[str, Any]] = dict) -> click.Option:
    """Make ``--option``. `gather` makes one dictionary of its pairs."""

    def parse(context: Any, parameter: Any, texts: tuple[str, ...]) -> dict[str, Any]:
        return gather(map(_pair, texts))

    return value("--option options", "KEY=VALUE", help, multiple=True, callback=parse)


def _pair(text: str) -> tuple[str, Any]:
    name, equals, rest = (part.strip() for part in text.partition("="))
    if not name or not equals:
        raise OptionError(f"an option is written KEY=VALUE, as in sigma=2, not {text!r}")
    return name.replace("-", "_"), literal(rest)


def _sources(name: str, help: str) -> click.Option:
    """Make --flats or --darks, whose values are numbers where they can be."""

    def source(text: str) -> float | str:
        try:
            return float(text)
        except ValueError:
            return text

    return value(
        name,
        "SRC",
        help,
        multiple=True,
        callback=lambda _, __, texts: [*map(source, texts)] or None,
    )


INPUTS = click.Argument(["inputs"], metavar="INPUT...", nargs=-1, required=True)
OPTION = option("An option of the method. May be repeated.")
DATASET = value("--dataset", "PATH", "The dataset or entry, if the file has several.")
BACKEND = choice("--backend", BACKENDS, "Where to compute. By default, on a GPU if one works.")
THREADS = value(
    "--threads",
    "N",
    "CPU threads. By default, every core.",
    type=click.IntRange(1),
    expose_value=False,
    callback=lambda _, __, count: count and set_num_threads(count),
)
MAX_MEMORY = value(
    "--max-memory", "SIZE", "The memory limit, such as 2GB. By default, half of the free memory."
)
SCHEDULER = value(
    "--scheduler", "ADDRESS", "Work on a running Dask cluster: its address, or its scheduler file."
)
QUIET = switch("--quiet -q", "Print warnings and errors only.")
JSON = switch("--json as_json", "Print the result as JSON.")
IS_VOLUME = switch("--slices", "INPUT is a reconstructed volume.")

MACHINE = BACKEND, MAX_MEMORY, THREADS
RAW_VOLUME = (
    value("--shape", "Z,Y,X", "The slices, rows and columns of a raw volume with no header."),
    value("--dtype", "TYPE", "Its type, such as uint16, float32 or '>u2'."),
)
# How a scan is read.
SCAN = (
    DATASET,
    choice(
        "--layout", ("sinograms", "projections"), "What the first axis holds, if it is not stated."
    ),
    _sources(
        "--flats",
        "Flats: a file, folder or pattern, FILE.h5[::/dataset], frames A:B of the scan, a number,"
        " or none. Repeat it for those before and after the scan.",
    ),
    _sources("--darks", "Darks, as for --flats."),
    value(
        "--angles",
        "SRC",
        "Angles: a text file[::column], FILE.h5[::/dataset], a range of degrees such as 0:180 or"
        " 0:180:inclusive, or none.",
    ),
    value("--pixel-size", "LENGTH", "The pixel size at the sample, such as 1.2um."),
    choice(
        "--data-kind",
        ("counts", "transmission", "attenuation"),
        "What the values are. By default, what the file states or its values show.",
    ),
)
# How a scan is corrected and stored.
JOB = (
    method(f"How the stripes are removed. By default {table.DEFAULT_METHOD}."),
    OPTION,
    value(
        "--defects-from",
        "MODEL|OUTPUT",
        "Apply a model from `fit`, or what auto found for an earlier output, and fit none.",
    ),
    value("--rows", "A:B", "Only detector rows A to B. B is not included."),
    value(
        "--format",
        f"[{'|'.join(formats.WRITERS)}]",
        "The output's format. By default it follows from its name, or from the input.",
    ),
    switch(
        "--like-input", "Write a copy of the input in which only the projections' values differ."
    ),
    choice("--dtype", formats.DTYPES, "The output's data type. By default float32."),
    choice("--compression", formats.COMPRESSIONS, "The output's compression. By default none."),
    *SCAN,
    *MACHINE,
)
# How one job is run.
RUN = (
    SCHEDULER,
    value("--report", "FILE.html", "Also write a page that shows what was corrected."),
    switch("--overwrite", "Replace an earlier output or report."),
    switch("--resume", "Finish an interrupted run, if there is one."),
    QUIET,
    JSON,
)
