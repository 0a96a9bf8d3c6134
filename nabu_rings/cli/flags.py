"""Flags that several commands share, in groups that match the calls that take them."""

import ast
from collections.abc import Callable
from typing import Any

import click

from ..errors import OptionError
from ..pipeline import table
from ..threads import set_num_threads

WORDS = {"true": True, "false": False, "none": None}


def parse_options(pairs: tuple[str, ...]) -> dict[str, Any]:
    """``KEY=VALUE`` pairs. A value is a Python literal, or else text."""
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


def _choice(*names: str) -> click.Choice:
    return click.Choice(names, case_sensitive=False)


def _source(context: Any, parameter: Any, text: str | None) -> Any:
    try:
        return None if text is None else float(text)
    except ValueError:
        return text


def _together(*flags: Callable[..., Any]) -> Callable[..., Any]:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for flag in reversed(flags):
            command = flag(command)
        return command

    return decorate


# The arguments of `open_scan`.
SCAN_FLAGS = ("dataset", "layout", "flats", "darks", "angles")
scan = _together(
    click.option(
        "--dataset", metavar="PATH", help="The dataset or entry, if the file has several."
    ),
    click.option(
        "--layout",
        type=_choice("sinograms", "projections"),
        help="What the first axis holds, if the file does not say.",
    ),
    click.option(
        "--flats",
        metavar="SRC",
        callback=_source,
        help="Flats: a TIFF file, folder or pattern, FILE.h5[::/dataset], a number, or none.",
    ),
    click.option("--darks", metavar="SRC", callback=_source, help="Darks, as for --flats."),
    click.option(
        "--angles", metavar="SRC", help="Angles: a text file, FILE.h5[::/dataset], or none."
    ),
)
data_kind = click.option(
    "--data-kind",
    type=_choice("counts", "transmission", "attenuation"),
    help="What the values are. By default, the values decide.",
)
backend = click.option(
    "--backend",
    type=_choice(*table.BACKENDS),
    default="auto",
    help="By default, CUDA where it can run.",
)
threads = click.option(
    "--threads",
    type=click.IntRange(1),
    metavar="N",
    expose_value=False,
    callback=lambda context, parameter, count: set_num_threads(count) if count else None,
    help="CPU threads. By default, every core.",
)

# The arguments of `make_job`, and the limits on running it.
job = _together(
    click.option(
        "--method",
        type=_choice(*table.METHODS),
        default=table.DEFAULT_METHOD,
        show_default=True,
        help="How the stripes are removed.",
    ),
    click.option(
        "--option",
        "options",
        metavar="KEY=VALUE",
        multiple=True,
        callback=lambda context, parameter, pairs: parse_options(pairs),
        help="An option of the method. May be repeated.",
    ),
    backend,
    data_kind,
    click.option("--rows", metavar="A:B", help="Only detector rows A up to, but not with, B."),
    click.option(
        "--format",
        type=_choice("nxtomo", "dxchange", "hdf5", "tiff"),
        help="Of the output. By default the input's, unless the output's name says otherwise.",
    ),
    click.option(
        "--max-memory", metavar="SIZE", help="Such as 2GB. By default, half of what is free."
    ),
    threads,
)


def take_scan_flags(given: dict[str, Any]) -> dict[str, Any]:
    """Remove the arguments of `open_scan` from a command's, and return them."""
    return {name: given.pop(name) for name in SCAN_FLAGS}
