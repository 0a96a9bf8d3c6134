"""The commands that show a scan, the methods or the installation."""

import json
import math
import sys
import tempfile
from pathlib import Path
from typing import Any

import click

from ..errors import without_python_names
from ..report.words import duration
from . import flags
from .flags import command, flag
from .printing import progress_bar, say, show, showing_log


@command("input", click.Argument(["output"], required=False), *flags.JOB, flags.JSON)
def inspect(input: str, as_json: bool, output: str = "", **given: Any) -> None:
    """Say what a scan holds, and what correct would do with it.

    It takes the flags of correct, and writes nothing.
    """
    from ..pipeline.choices import Choices
    from ..pipeline.files.safety import check_destination
    from ..pipeline.files.summary import summarise
    from ..pipeline.memory import memory_limit

    limit, choices = memory_limit(given.pop("max_memory", None)), Choices.of(**given)
    job = choices.job(choices.open(input), output or "output")
    if output:
        check_destination(job.output, overwrite=True)
    summary = summarise(job, limit)
    if as_json:
        return click.echo(json.dumps(summary, indent=2, allow_nan=False))
    for label, text in _lines(summary):
        show(f"{label:<13}{without_python_names(text)}")


def _lines(summary: dict[str, Any]) -> list[tuple[str, str]]:
    from rich.filesize import decimal

    def measure(key: str, scale: float, unit: str) -> str:
        return f"{summary[key] * scale:g} {unit}" if summary[key] else "unknown"

    plan, shape, angles = summary["correct"], summary["shape"], summary["angles"]
    where = summary["dataset"] or f"{summary['n_files']} file(s)"
    source = f"the source is {measure('source_distance_m', 1e3, 'mm')} from the axis"
    options = "".join(f", {name}={value!r}" for name, value in plan["options"].items())
    memory, limit, disk = (decimal(plan[k]) for k in ("memory_bytes", "max_memory", "disk_bytes"))
    slabs = f"{plan['n_slabs']} of up to {plan['rows_per_slab']} rows, in {memory} of memory"
    stored = f"{plan['format']}, {plan['dtype']}, compression {plan['compression']}"
    return [
        ("scan", f"{summary['path']} ({summary['format']}, {where})"),
        ("projections", "{} of {} rows x {} columns, {}".format(*shape, summary["dtype"])),
        ("stored as", summary["layout"] + ", compressed" * summary["compressed"]),
        *((role, " + ".join(map(str, summary[role])) or "none") for role in ("flats", "darks")),
        ("angles", "{min:g} to {max:g} degrees".format(**angles) if angles else "unknown"),
        ("pixel size", measure("pixel_size_m", 1e6, "um")),
        ("energy", measure("energy_kev", 1, "keV")),
        ("distance", measure("distance_m", 1e3, "mm")),
        *([("cone beam", source)] if summary["source_distance_m"] else []),
        ("method", f"{plan['method']} on the {plan['backend']} back end{options}"),
        ("slabs", f"{slabs} (limit {limit})" + ", after unpacking to disk" * plan["unpacks"]),
        ("output", f"{stored}, needs up to {disk} of disk"),
        *(("note", note) for note in summary["notes"]),
        *(("warning", warning) for warning in summary["warnings"]),
    ]


def _value_lists(texts: tuple[str, ...]) -> dict[str, list]:
    each = [flags.options_of((text,)) for text in texts]
    return {name: [one[name] for one in each if name in one] for one in each for name in one}


@command(
    "input",
    "figure",
    flag("--row N", "The detector row. By default the middle one.", type=int),
    flag(flags.METHOD, "One to show. May be repeated. By default, all.", "methods", multiple=True),
    flags.repeated(
        "--option KEY=VALUE",
        "For the methods that have it. Repeat a key to try values.",
        _value_lists,
        "options",
    ),
    flag("--axis COLUMN", "The rotation axis. By default it is found.", type=float),
    flag("--span DEGREES", "Reconstruct with even steps over this angle.", type=float),
    *(flags.IS_VOLUME, *flags.SCAN, flags.BACKEND, flags.THREADS),
    flag("--overwrite", "Replace an existing figure."),
)
def compare(**given: Any) -> None:
    """Show one row corrected by each method, to choose between them.

    FIGURE is a .png, .pdf or .svg file. It has the sinogram, the slice, the slice's centre and
    what was removed, with each method's time and the command that applies it to the whole scan.
    For a reconstructed volume, it shows what the command slices does.
    """
    from ..api.compare import compare

    with showing_log(), progress_bar(quiet=not sys.stderr.isatty()) as progress:
        comparison = compare(**given, progress=progress)
    unit = "sinogram" if comparison.geometry else "slice"
    for result in comparison.results:
        show(f"{duration(result.seconds):>9} a {unit}:  {result.command}")
    say(f"wrote {given['figure']}")


@command(
    "input",
    flag("--port N", "The port to listen on. By default a free one.", type=int),
    flag("--no-browser", "Only print the address."),
    flag(flags.METHOD, "The method to start with."),
    flags.OPTION,
    *(flags.IS_VOLUME, *flags.RAW_VOLUME, *flags.SCAN, *flags.MACHINE),
)
def view(no_browser: bool, **given: Any) -> None:
    """Look through a scan or a volume before and after, and steer the correction by pointing.

    It needs the extra "view". Only this machine can open the address that it prints.
    """
    import webbrowser

    from ..viewer import view

    with view(**given) as viewer, tempfile.TemporaryDirectory() as private:
        click.echo(viewer.url)
        say(f"from another machine, first run: ssh -L {viewer.port}:127.0.0.1:{viewer.port} HOST")
        say("Ctrl-C stops the viewer")
        if not no_browser:
            # Other users can read a browser's command line, so the token goes through a file.
            page = Path(private, "viewer.html")
            page.write_text(f'<meta http-equiv="refresh" content="0;url={viewer.url}">')
            webbrowser.open(page.as_uri())
        viewer.wait()


@command(click.Argument(["folder"], type=Path, default="demo"), flags.BACKEND, flags.THREADS)
def demo(folder: Path, backend: str = "auto") -> None:
    """Simulate a scan with every kind of stripe, and correct it.

    The scan, its corrected copy, a figure and a report are left in FOLDER (by default ./demo),
    replacing those of an earlier demo.
    """
    say("simulating and correcting a scan (the first run also compiles the methods)")
    from ..demo.run import FILES, run_demo

    with progress_bar(quiet=not sys.stderr.isatty()) as progress:
        done, before, after = run_demo(folder.expanduser(), backend, progress)
    gain = f"{20 * math.log10(before / after):+.1f} dB, with {done.method} on {done.backend}"
    show("RMS error of the slices against a perfect detector, relative to the sample:")
    show(f"  before  {before:6.2%}")
    show(f"  after   {after:6.2%}  ({gain})")
    width = len(str(folder / max(FILES, key=len)))
    for name, meaning in FILES.items():
        show(f"{folder / name!s:<{width}}  {meaning}")


@command(flag("--warm", "Also compile everything, for a container or a shared installation."))
def doctor(warm: bool) -> None:
    """Check the installation, and say what to install or fix.

    It shows versions, cores, GPUs and FFT libraries. It runs each method on a small sinogram. On
    each GPU it repeats every method's self-check. The exit status is 1 if something is broken.
    Having no GPU is not a fault.
    """
    from ..diagnosis import examine

    faults = []
    with showing_log():
        for topic, (text, advice, is_fault) in examine(warm):
            show(f"{'FAULT' if is_fault else 'note' if advice else 'ok':<7}{topic:<28}{text}")
            if advice:
                show(f"{'':<35}-> {advice}")
            faults += [topic] * is_fault
    click.echo(f"\nTo fix: {', '.join(faults)}." if faults else "\nEverything checked works.")
    sys.exit(1 if faults else 0)
