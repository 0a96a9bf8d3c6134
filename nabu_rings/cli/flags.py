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


def flag(usage: str, help: str, *keyword: str, **more: Any) -> click.Option:
    """Make a flag from what the help shows: its names, then the name of its value if it has one."""
    *names, metavar = words = usage.split()
    if metavar.startswith("-"):
        return click.Option([*words, *keyword], help=help, is_flag=True)
    return click.Option([*names, *keyword], help=help, metavar=metavar, **more)


def choice(name: str, choices: Any, help: str) -> click.Option:
    return click.Option([name], help=help, type=click.Choice([*choices], case_sensitive=False))


def repeated(usage: str, help: str, gather: Callable[[Any], Any], *keyword: str) -> click.Option:
    """Make a flag that may be repeated. `gather` makes one value of its texts."""
    return flag(usage, help, *keyword, multiple=True, callback=lambda _, __, texts: gather(texts))


def options_of(texts: tuple[str, ...]) -> dict[str, Any]:
    options = {}
    for text in texts:
        name, equals, value = map(str.strip, text.partition("="))
        if not name or not equals:
            raise OptionError(f"an option is written KEY=VALUE, as in sigma=2, not {text!r}")
        options[name.replace("-", "_")] = literal(value)
    return options


def _sources(texts: tuple[str, ...]) -> list[float | str] | None:
    """Turn the values of --flats or --darks into numbers where they are numbers."""
    sources: list[float | str] = []
    for text in texts:
        try:
            sources.append(float(text))
        except ValueError:
            sources.append(text)
    return sources or None


METHOD = f"--method [{'|'.join(table.BUILT_IN_NAMES)}|PLUG-IN]"
INPUTS = click.Argument(["inputs"], metavar="INPUT...", nargs=-1, required=True)
OPTION = repeated(
    "--option KEY=VALUE", "An option of the method. May be repeated.", options_of, "options"
)
DATASET = flag("--dataset PATH", "The dataset or entry, if the file has several.")
BACKEND = choice("--backend", BACKENDS, "Where to compute. By default, on a GPU if one works.")
THREADS = flag(
    "--threads N",
    "CPU threads. By default, every core.",
    type=click.IntRange(1),
    expose_value=False,
    callback=lambda _, __, count: set_num_threads(count) if count else None,
)
MAX_MEMORY = flag(
    "--max-memory SIZE", "The memory limit, such as 2GB. By default half of what is free."
)
SCHEDULER = flag(
    "--scheduler ADDRESS", "Use a running Dask cluster: its address or scheduler file."
)
QUIET = flag("--quiet -q", "Print warnings and errors only.")
JSON = flag("--json", "Print the result as JSON.", "as_json")
IS_VOLUME = flag("--slices", "INPUT is a reconstructed volume.")

MACHINE = BACKEND, MAX_MEMORY, THREADS
RAW_VOLUME = (
    flag("--shape Z,Y,X", "The slices, rows and columns of a raw volume with no header."),
    flag("--dtype TYPE", "Its type, such as uint16, float32 or '>u2'."),
)
# How a scan is read.
SCAN = (
    DATASET,
    choice("--layout", ("sinograms", "projections"), "What the first axis holds, if not stated."),
    repeated(
        "--flats SRC",
        "Flats: a file, folder or pattern, FILE.h5[::/dataset], frames A:B of the scan, a number,"
        " or none. Repeat it for those before and after the scan.",
        _sources,
    ),
    repeated("--darks SRC", "Darks, as for --flats.", _sources),
    flag(
        "--angles SRC",
        "Angles: a text file[::column], FILE.h5[::/dataset], a range of degrees such as 0:180 or"
        " 0:180:inclusive, or none.",
    ),
    flag("--pixel-size LENGTH", "The pixel size at the sample, such as 1.2um."),
    choice(
        "--data-kind",
        ("counts", "transmission", "attenuation"),
        "What the values are. By default, what the file states or its values show.",
    ),
)
# How a scan is corrected and stored.
JOB = (
    flag(METHOD, f"How the stripes are removed. By default {table.DEFAULT_METHOD}."),
    OPTION,
    flag("--defects-from FILE", "Apply a model from `fit`, or an earlier output's, and fit none."),
    flag("--rows A:B", "Only detector rows A to B. B is not included."),
    flag(
        f"--format [{'|'.join(formats.WRITERS)}]",
        "The output's format. By default it follows from its name, or from the input.",
    ),
    flag("--like-input", "Write a copy of the input in which only the projections' values differ."),
    choice("--dtype", formats.DTYPES, "The output's data type. By default float32."),
    choice("--compression", formats.COMPRESSIONS, "The output's compression. By default none."),
    *SCAN,
    *MACHINE,
)
# How one job is run.
RUN = (
    SCHEDULER,
    flag("--report FILE.html", "Also write a page that shows what was corrected."),
    flag("--overwrite", "Replace an earlier output or report."),
    flag("--resume", "Finish an interrupted run, if there is one."),
    QUIET,
    JSON,
)
