"""Flags that several commands share, in groups that match the calls that take them."""

import ast
from collections.abc import Callable
from typing import Any

import click

from ..errors import OptionError
from ..io import formats
from ..pipeline import table
from ..pipeline.backends import BACKENDS
from ..threads import set_num_threads

WORDS = {"true": True, "false": False, "none": None}
OPTIONS = "nabu_rings.options"  # the key in Click's context


def parse_options(pairs: tuple[str, ...]) -> dict[str, Any]:
    """Parse ``KEY=VALUE`` pairs. A value is a Python literal, or else text."""
    options = {}
    for pair in pairs:
        name, equals, text = (part.strip() for part in pair.partition("="))
        if not name or not equals:
            raise OptionError(f"an option is written KEY=VALUE, as in sigma=2, not {pair!r}")
        try:
            value = ast.literal_eval(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            value = WORDS.get(text.lower(), text)
        options[name.replace("-", "_")] = value
    return options


class _MethodName(click.ParamType):
    """The name of a method. Plug-ins are looked up only when a command runs."""

    name = "method"

    def get_metavar(self, *arguments: Any, **keywords: Any) -> str:
        return f"[{'|'.join(table.BUILT_IN_NAMES)}|PLUG-IN]"

    def convert(self, value: Any, param: Any, ctx: Any) -> str:
        return table.find_method(value).name


METHOD = _MethodName()


def _choice(*names: str) -> click.Choice:
    return click.Choice(names, case_sensitive=False)


def _sources(context: Any, parameter: Any, texts: tuple[str, ...]) -> list[Any] | None:
    """Turn the values of --flats or --darks into numbers where they are numbers."""
    sources: list[Any] = []
    for text in texts:
        try:
            sources.append(float(text))
        except ValueError:
            sources.append(text)
    return sources or None


def _as_option(context: Any, parameter: Any, value: str | None) -> None:
    """Pass on a flag that is short for an option of the method. It must be read first."""
    context.meta[OPTIONS] = {} if value is None else {parameter.name: value}


def _together(*flags: Callable[..., Any]) -> Callable[..., Any]:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for flag in reversed(flags):
            command = flag(command)
        return command

    return decorate


dataset = click.option(
    "--dataset", metavar="PATH", help="The dataset or entry, if the file has several."
)

# The arguments of `open_scan`.
SCAN_FLAGS = ("dataset", "layout", "flats", "darks", "angles", "pixel_size")
scan = _together(
    dataset,
    click.option(
        "--layout",
        type=_choice("sinograms", "projections"),
        help="What the first axis holds, if the file does not say.",
    ),
    click.option(
        "--flats",
        metavar="SRC",
        multiple=True,
        callback=_sources,
        help="Flats: a file, folder or pattern, FILE.h5[::/dataset], frames A:B of the scan, a"
        " number, or none. Repeat it for those before and after the scan.",
    ),
    click.option(
        "--darks", metavar="SRC", multiple=True, callback=_sources, help="Darks, as for --flats."
    ),
    click.option(
        "--angles",
        metavar="SRC",
        help="Angles: a text file[::column], FILE.h5[::/dataset], a range of degrees such as 0:180"
        " or 0:180:inclusive, or none.",
    ),
    click.option(
        "--pixel-size", metavar="LENGTH", help="The pixel size at the sample, such as 1.2um."
    ),
)
data_kind = click.option(
    "--data-kind",
    type=_choice("counts", "transmission", "attenuation"),
    help="What the values are. By default, what the file states or its values show.",
)
backend = click.option(
    "--backend",
    type=_choice(*BACKENDS),
    default="auto",
    help="Where to compute. By default, on a GPU if one works.",
)
threads = click.option(
    "--threads",
    type=click.IntRange(1),
    metavar="N",
    expose_value=False,
    callback=lambda context, parameter, count: set_num_threads(count) if count else None,
    help="CPU threads. By default, every core.",
)
max_memory = click.option(
    "--max-memory",
    metavar="SIZE",
    help="The memory limit, such as 2GB. By default, half of the free memory.",
)

option = click.option(
    "--option",
    "options",
    metavar="KEY=VALUE",
    multiple=True,
    callback=lambda context, parameter, pairs: parse_options(pairs) | context.meta.get(OPTIONS, {}),
    help="An option of the method. May be repeated.",
)

# The arguments of `make_job`, and the limits on running it.
job = _together(
    click.option(
        "--method",
        type=METHOD,
        default=table.DEFAULT_METHOD,
        show_default=True,
        help="How the stripes are removed.",
    ),
    option,
    click.option(
        "--defects-from",
        metavar="MODEL|OUTPUT",
        is_eager=True,
        expose_value=False,
        callback=_as_option,
        help="Apply a model from `fit`, or what auto found for an earlier output, and fit none.",
    ),
    backend,
    data_kind,
    click.option("--rows", metavar="A:B", help="Only detector rows A to B. B is not included."),
    click.option(
        "--format",
        metavar=f"[{'|'.join(formats.WRITERS)}]",
        help="The output's format. By default it follows from its name, or from the input.",
    ),
    click.option(
        "--like-input",
        is_flag=True,
        help="Write a copy of the input in which only the values of the projections differ.",
    ),
    click.option(
        "--dtype", type=_choice(*formats.DTYPES), help="The output's data type. By default float32."
    ),
    click.option(
        "--compression",
        type=_choice(*formats.COMPRESSIONS),
        help="The output's compression. By default none.",
    ),
    max_memory,
    threads,
)

scheduler = click.option(
    "--scheduler",
    metavar="ADDRESS",
    help="Send the work to a running Dask cluster: its address, or its scheduler file.",
)
quiet = click.option("--quiet", "-q", is_flag=True, help="Print warnings and errors only.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")

# How one job is run.
run = _together(
    scheduler,
    click.option(
        "--report", metavar="FILE.html", help="Also write a page that shows what was corrected."
    ),
    click.option("--overwrite", is_flag=True, help="Replace an earlier output or report."),
    click.option("--resume", is_flag=True, help="Finish an interrupted run, if there is one."),
    quiet,
    as_json,
)


def take_scan_flags(given: dict[str, Any]) -> dict[str, Any]:
    """Remove the arguments of `open_scan` from a command's, and return them."""
    return {name: given.pop(name) for name in SCAN_FLAGS}
