"""``nabu-rings view``."""

import tempfile
import webbrowser
from pathlib import Path
from typing import Any

import click

from . import flags
from .printing import say


@click.command()
@click.argument("input")
@click.option("--port", type=int, metavar="N", help="The port to listen on. By default a free one.")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@click.option("--method", type=flags.METHOD, help="The method to start with.")
@click.option(
    "--option", "pairs", metavar="KEY=VALUE", multiple=True, help="An option to start with."
)
@click.option("--slices", is_flag=True, help="INPUT is a reconstructed volume.")
@click.option("--shape", metavar="Z,Y,X", help="The slices, rows and columns of a bare raw volume.")
@click.option("--dtype", metavar="TYPE", help="Its type, such as uint16.")
@flags.backend
@flags.data_kind
@flags.max_memory
@flags.threads
@flags.scan
def view(input: str, no_browser: bool, pairs: tuple[str, ...], **given: Any) -> None:
    """Look through a scan or a volume before and after, and steer the correction by pointing.

    It needs the extra "view". Only this machine can open the address that it prints.
    """
    from ..viewer import view as open_viewer

    viewer = open_viewer(input, **given | flags.parse_options(pairs))
    with viewer, tempfile.TemporaryDirectory() as private:
        click.echo(viewer.url)
        say(f"from another machine, first run: ssh -L {viewer.port}:127.0.0.1:{viewer.port} HOST")
        say("Ctrl-C stops the viewer")
        if not no_browser:
            # Other users can read a browser's command line, so the token goes through a file.
            page = Path(private, "viewer.html")
            page.write_text(f'<meta http-equiv="refresh" content="0;url={viewer.url}">')
            webbrowser.open(page.as_uri())
        viewer.wait()
