"""The page of ``correct --report``. Every "after" on it is read back from the output file."""

import base64
import io
from dataclasses import replace
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from .. import __version__
from ..errors import InputError
from ..io.opening import open_scan
from ..io.scan import Scan
from ..pipeline.files import Correction, Progress
from ..pipeline.job import Job
from ..pipeline.memory import in_words, memory_limit
from ..pipeline.preparation import Recipe, read_attenuation
from .axis import find_geometry
from .detector_map import draw_map, mean_attenuation
from .drawing import Sheet, plain_style
from .geometry import Geometry
from .greys import GreyScale, about_zero, stretched
from .saving import checked_place, writing
from .views import SMALLEST_SIDE, make_views, zoom_width
from .words import describe_shape, duration, printable

SUFFIXES = (".html", ".htm")
ROW_PLACES = (0.5, 0.25, 0.75)  # shares of the height
IMAGE_SIZE = 720


def checked_report_place(name: str, job: Job, overwrite: bool) -> Path:
    path = checked_place(name, SUFFIXES, job.scan, overwrite)
    if job.output.path.resolve() in (path.resolve(), path.parent.resolve()):
        raise InputError(f"the report {path} would be the output, or in it: choose another name")
    return path


def save_report(
    job: Job,
    done: Correction,
    path: Path,
    max_memory: int | str | None = None,
    progress: Progress = lambda *_: None,
) -> None:
    scan, rows, limit = job.scan, done.rows, memory_limit(max_memory)
    output, output_recipe = _open_output(job)
    before = mean_attenuation(
        scan, job.recipe, rows, limit, lambda n: progress("reporting", n, 2 * len(rows))
    )
    after = mean_attenuation(
        output,
        output_recipe,
        range(len(rows)),
        limit,
        lambda n: progress("reporting", len(rows) + n, 2 * len(rows)),
    )
    with plain_style():
        detector_map = _sheet_uri(draw_map(before - after, rows, done.maps))

    pairs = {}
    if min(scan.shape[0], scan.shape[2]) >= SMALLEST_SIDE:
        for i in dict.fromkeys(int(place * len(rows)) for place in ROW_PLACES):
            pairs[rows[i]] = [
                read_attenuation(scan, job.recipe, rows[i : i + 1])[:, 0],
                read_attenuation(output, output_recipe, range(i, i + 1))[:, 0],
            ]
    geometries = [find_geometry(pair[0], job.recipe.angles) for pair in pairs.values()]
    # A row of air has no axis of its own.
    best = min(geometries, key=lambda geometry: len(geometry.warnings), default=None)
    sections = [
        _section(row, pair, best if own.warnings and best else own)
        for (row, pair), own in zip(pairs.items(), geometries, strict=True)
    ]
    text = _template().render(
        name=scan.path.name,
        counts=_counts(done),
        warnings=done.warnings,
        notes=done.notes,
        sections=sorted(sections, key=lambda section: section["row"]),
        first_row=next(iter(pairs), None),
        detector_map=detector_map,
        facts=_facts(job, done),
        version=__version__,
    )
    with writing(path) as unfinished:
        unfinished.write_text(text, encoding="utf-8")


def _open_output(job: Job) -> tuple[Scan, Recipe]:
    """The output, and how to turn it back into the attenuation that the method gave."""
    layout = job.output.layout if job.output.format in ("hdf5", "tiff") else None
    dataset = job.output.dataset if job.output.format == "hdf5" else None
    recipe = replace(
        job.recipe,
        data_kind=job.recipe.output_kind,
        use_flats=False,
        use_darks=False,
        beam_level=job.recipe.output_level or 1.0,
    )
    return open_scan(job.output.path, dataset=dataset, layout=layout), recipe


def _section(row: int, pair: list[np.ndarray], geometry: Geometry) -> dict[str, Any]:
    sinograms, slices, zooms = zip(*make_views(pair, geometry, IMAGE_SIZE), strict=True)
    removed = [slices[0] - slices[1]]
    return {
        "row": row,
        "notes": geometry.notes,
        "warnings": geometry.warnings,
        "panels": [
            _panel("Slice", slices, stretched(slices)),
            _panel(f"Centre, {zoom_width(geometry):g} pixels wide", zooms, stretched(zooms)),
            _panel("Sinogram", sinograms, stretched(sinograms)),
            _panel("Removed from the slice", removed, about_zero(removed)),
        ],
    }


def _panel(title: str, images: Any, scale: GreyScale) -> dict[str, Any]:
    black, white = scale.values[[0, -1]]
    uris = []
    for image in images:
        greys = np.rint(255 * np.nan_to_num(scale(image), nan=1)).astype(np.uint8)
        Image.fromarray(greys).save(buffer := io.BytesIO(), "png")
        uris.append(_uri(buffer))
    return {"title": title, "images": uris, "range": f"{black:.2g} to {white:.2g}"}


def _sheet_uri(sheet: Sheet) -> str:
    sheet.figure.savefig(buffer := io.BytesIO(), format="png")
    return _uri(buffer)


def _uri(png: io.BytesIO) -> str:
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()


def _counts(done: Correction) -> list[tuple[str, str]]:
    """The few figures at the top of the page, each with its caption."""
    counts = [
        (done.method, f"on the {done.backend.upper()} back end"),
        (f"{in_words(done.throughput)}/s", f"{in_words(done.n_bytes)} in {duration(done.seconds)}"),
    ]
    for name, caption in [
        ("dead_pixels", "dead pixel(s) in the flats, filled"),
        ("repaired", "faulty pixel(s) replaced by the method"),
    ]:
        counts += [(f"{done.maps[name].sum():,}", caption)] if name in done.maps else []
    return [*counts, (f"{done.n_filled:,}", "NaN, infinite or too dark values, filled")]


def _facts(job: Job, done: Correction) -> list[tuple[str, str]]:
    scan = job.scan
    options = ", ".join(f"{name}={value!r}" for name, value in done.options.items())
    return [
        ("Input", f"{scan.path} ({', '.join(filter(None, [scan.format, scan.dataset]))})"),
        ("Size", f"{describe_shape(scan.shape)}, {scan.dtype.name}"),
        ("Output", f"{done.output} ({done.format}, float32 {job.recipe.output_kind})"),
        ("Rows", f"{done.rows[0]} to {done.rows[-1]}"),
        ("Method", done.method),
        ("Options", options or "none"),
        ("Back end", done.backend),
        ("Date", job.description()["date"]),
    ]


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if str(value).isprintable() else printable(str(value)),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html")
