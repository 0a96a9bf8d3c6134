"""``nabu-rings inspect``."""

import json
from typing import Any

import click

from ..errors import without_python_names
from . import flags
from .printing import printable


@click.command()
@click.argument("input")
@click.argument("output", required=False)
@flags.job
@flags.scan
@click.option("--json", "as_json", is_flag=True, help="Print the same as JSON, for scripts.")
def inspect(
    input: str, output: str | None, max_memory: str | None, as_json: bool, **given: Any
) -> None:
    """Say what a scan holds, and what correct would do with it.

    It takes the flags of correct, and writes nothing.
    """
    from ..pipeline.files.job import make_job
    from ..pipeline.files.safety import check_destination
    from ..pipeline.files.summary import summarise
    from ..pipeline.inputs import as_scan
    from ..pipeline.memory import memory_limit

    limit = memory_limit(max_memory)
    scan = as_scan(input, given["like_input"], **flags.take_scan_flags(given))
    job = make_job(scan, output or "output", **given)
    if output:
        check_destination(job.output, overwrite=True)
    summary = summarise(job, limit)
    if as_json:
        click.echo(json.dumps(summary, indent=2, allow_nan=False))
        return
    for label, text in _lines(summary):
        click.echo(printable(f"{label:<13}{without_python_names(text)}"))


def _lines(summary: dict[str, Any]) -> list[tuple[str, str]]:
    from rich.filesize import decimal

    n_angles, n_z, n_x = summary["shape"]
    plan, angles = summary["correct"], summary["angles"]
    where = summary["dataset"] or f"{summary['n_files']} file(s)"
    lines = [
        ("scan", f"{summary['path']} ({summary['format']}, {where})"),
        ("projections", f"{n_angles} of {n_z} rows x {n_x} columns, {summary['dtype']}"),
        ("stored as", summary["layout"] + (", compressed" if summary["compressed"] else "")),
        *((role, " + ".join(map(str, summary[role])) or "none") for role in ("flats", "darks")),
        ("angles", "{min:g} to {max:g} degrees".format(**angles) if angles else "unknown"),
    ]
    for label, key, scale, unit in [
        ("pixel size", "pixel_size_m", 1e6, "um"),
        ("energy", "energy_kev", 1, "keV"),
        ("distance", "distance_m", 1e3, "mm"),
    ]:
        lines.append((label, f"{summary[key] * scale:g} {unit}" if summary[key] else "unknown"))
    if source := summary["source_distance_m"]:
        lines.append(("cone beam", f"the source is {1e3 * source:g} mm from the axis"))
    options = "".join(f", {name}={value!r}" for name, value in plan["options"].items())
    slabs = f"{plan['n_slabs']} of up to {plan['rows_per_slab']} rows"
    memory = (
        f"{decimal(int(plan['memory_bytes']))} of memory (limit {decimal(int(plan['max_memory']))})"
    )
    stored = f"{plan['format']}, {plan['dtype']}, compression {plan['compression']}"
    return [
        *lines,
        ("method", f"{plan['method']} on the {plan['backend']} back end{options}"),
        ("slabs", f"{slabs}, in {memory}" + (", after unpacking to disk" * plan["unpacks"])),
        ("output", f"{stored}, needs up to {decimal(int(plan['disk_bytes']))} of disk"),
        *(("note", note) for note in summary["notes"]),
        *(("warning", warning) for warning in summary["warnings"]),
    ]
