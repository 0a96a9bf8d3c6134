"""``nabu-rings compare``."""

import sys
from typing import Any

import click

from . import flags
from .printing import printable, progress_bar, say, showing_log


def _values_of_options(context: Any, parameter: Any, pairs: tuple[str, ...]) -> dict[str, list]:
    values: dict[str, list] = {}
    for pair in pairs:
        [(name, value)] = flags.parse_options((pair,)).items()
        values.setdefault(name, []).append(value)
    return values


@click.command()
@click.argument("input")
@click.argument("figure")
@click.option("--row", type=int, metavar="N", help="The detector row. By default the middle one.")
@click.option(
    "--method",
    "methods",
    type=flags.METHOD,
    multiple=True,
    help="A method to show. May be repeated. By default, all.",
)
@click.option(
    "--option",
    "values",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_values_of_options,
    help="For the methods that have this option. Repeat a key to see each of its values.",
)
@click.option(
    "--axis", type=float, metavar="COLUMN", help="The rotation axis. By default it is found."
)
@click.option(
    "--span",
    type=float,
    metavar="DEGREES",
    help="Reconstruct with even steps over this angle, such as 360, not with the scan's angles.",
)
@click.option("--slices", is_flag=True, help="INPUT is a reconstructed volume.")
@flags.backend
@flags.data_kind
@flags.threads
@flags.scan
@click.option("--overwrite", is_flag=True, help="Replace an existing figure.")
def compare(
    input: str,
    figure: str,
    methods: tuple[str, ...],
    values: dict[str, list],
    overwrite: bool,
    **given: Any,
) -> None:
    """Show one row corrected by each method, to choose between them.

    FIGURE is a .png, .pdf or .svg file. It has the sinogram, the slice, the slice's centre and
    what was removed, with each method's time and the command that applies it to the whole scan.
    For a reconstructed volume, it shows what the command slices does.
    """
    from ..api.compare import compare_subject
    from ..api.subject import READING, open_subject
    from ..report.words import duration

    opening = {name: given.pop(name, None) for name in (*READING, "slices", "backend")}
    subject = open_subject(input, **opening)
    with showing_log(), progress_bar(quiet=not sys.stderr.isatty()) as progress:
        comparison = compare_subject(
            subject, figure, methods, values, overwrite, progress=progress, **given
        )
    unit = "slice" if subject.is_volume else "sinogram"
    for result in comparison.results:
        click.echo(printable(f"{duration(result.seconds):>9} a {unit}:  {result.command}"))
    say(f"wrote {figure}")
