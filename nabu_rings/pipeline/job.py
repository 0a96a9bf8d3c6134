"""A job: everything that decides the values of an output, checked and ready to send to a worker."""

import hashlib
import json
import os
from dataclasses import dataclass
from datetime import datetime, timezone
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from .. import __version__
from ..errors import OptionError
from ..io import record
from ..io.frames import ArrayImages
from ..io.scan import Scan
from ..io.writing import Output, choose_format
from ..methods import options as checks
from ..methods.base import Deringer
from . import table
from .preparation import Recipe
from .recipe import choose_recipe

FULL_TURN = 300  # degrees, at least. A shorter scan cannot be a half-acquisition


@dataclass(frozen=True, eq=False)
class Job:
    """It pickles, and holds no open file and no plan.

    Attributes
    ----------
    scan
        Where to read. A runner may get a copy that points to unpacked frames.
    options
        Every option of the method, but for those that the scan decides.
    """

    scan: Scan
    output: Output
    recipe: Recipe
    method: str
    options: dict[str, Any]
    backend: str
    notes: list[str]
    warnings: list[str]

    def make_deringer(self) -> Deringer:
        from_scan = {"angles": self.recipe.angles, "data_kind": "attenuation"}
        accepted = table.full_options(self.method, {}, self.backend)
        options = self.options | {name: from_scan[name] for name in from_scan.keys() & accepted}
        n_angles, _, n_x = self.scan.shape
        return table.make_deringer(self.method, (1, n_angles, n_x), options, self.backend)

    def description(self) -> dict[str, Any]:
        """What the output records of its making."""
        scan, output, recipe = self.scan, self.output, self.recipe
        return {
            "format_version": record.FORMAT_VERSION,
            "version": __version__,
            "date": datetime.now(timezone.utc).isoformat(timespec="seconds"),
            "method": self.method,
            "options": plain(self.options),
            "backend": self.backend,
            "dataset": output.dataset or "",
            "layout": output.layout,
            "data_kind": recipe.output_kind,
            "source": {
                "path": str(scan.path),
                "format": scan.format,
                "dataset": scan.dataset,
                "layout": scan.layout,
                "shape": list(scan.shape),
                "rows": [output.rows.start, output.rows.stop],
                "data_kind": recipe.data_kind,
                "flats": [
                    str(s.frames.images.files[0]) for s in scan.flats if s.frames.images.files
                ],
                "darks": [
                    str(s.frames.images.files[0]) for s in scan.darks if s.frames.images.files
                ],
            },
            "steps": {"flat_field": recipe.use_flats, "log": recipe.take_log},
            "notes": self.notes,
            "warnings": self.warnings,
        }

    def fingerprint(self) -> dict[str, str]:
        """What must be unchanged for a run to go on from another, by the name to tell the user."""
        scan = self.scan
        parts: list[Any] = [scan.dataset, scan.layout, scan.angles]
        parts += [(str(p), (stat := p.stat()).st_size, stat.st_mtime_ns) for p in scan.files]
        for frames in scan.all_frames:
            images = frames.images
            parts += [
                frames.indices,
                getattr(images, "dataset", None),
                list(map(str, images.files)),
            ]
            if isinstance(images, ArrayImages):
                parts.append(
                    [hashlib.sha256(image.tobytes()).hexdigest() for image in images.array]
                )
        parts += [len(scan.flats), len(scan.darks)]
        return {
            "the version of nabu_rings": __version__,
            "the input": hashlib.sha256(json.dumps(plain(parts)).encode()).hexdigest(),
            "the method": self.method,
            "the back end": self.backend,
            "the options": json.dumps(plain(self.options), sort_keys=True),
            "the rows": str(self.output.rows),
            "the format": self.output.format,
            "the kind of data": self.recipe.data_kind,
        }


def make_job(
    scan: Scan,
    output: str | os.PathLike[str],
    *,
    method: str | None = None,
    options: dict[str, Any] | None = None,
    backend: str = "auto",
    rows: Any = None,
    format: str | None = None,
    data_kind: str | None = None,
) -> Job:
    """Check every choice against the scan. Nothing is written."""
    method = table.method_name(table.DEFAULT_METHOD if method is None else method)
    backend = table.choose_backend(backend)
    for name in {"angles", "data_kind"} & set(options or {}):
        raise OptionError(
            f"for a file, give {name} as --{name.replace('_', '-')}, not as an option"
        )
    chosen = table.full_options(method, options or {}, backend)
    chosen = {name: value for name, value in chosen.items() if name not in ("angles", "data_kind")}

    path = Path(os.path.abspath(os.path.expanduser(output)))
    target = Output(path, choose_format(scan, path, format), scan, _rows(rows, scan.shape[1]))
    if os.fspath(output).endswith(os.sep) and not target.is_folder:
        raise OptionError(f"{output} is a folder: name a file in it, or give --format tiff")
    recipe, notes = choose_recipe(scan, data_kind, target.format in ("nxtomo", "dxchange"))
    warnings = scan.warnings + _output_warnings(target) + _window_warnings(chosen, scan.shape[2])
    return Job(scan, target, recipe, method, chosen, backend, scan.notes + notes, warnings)


def _rows(rows: Any, n_z: int) -> range:
    """From ``"A:B"``, a pair, a slice or a range. B is not included; either may be left out."""
    given = rows
    if isinstance(rows, slice | range) and rows.step in (None, 1):
        rows = rows.start, rows.stop
    elif isinstance(rows, str):
        parts = [part.strip() for part in rows.split(":")]
        rows = [int(part) if part.isdecimal() else part or None for part in parts]
    elif rows is None:
        rows = None, None
    if isinstance(rows, tuple | list) and len(rows) == 2:
        start, stop = 0 if rows[0] is None else rows[0], n_z if rows[1] is None else rows[1]
        if all(isinstance(end, Integral) for end in (start, stop)) and 0 <= start < stop <= n_z:
            return range(start, stop)
    checks.refuse("rows", f"A:B with 0 <= A < B <= {n_z}", given)


def _window_warnings(options: dict[str, Any], n_x: int) -> list[str]:
    """Vo's default windows are meant for thousands of columns."""
    return [
        f"{name}={size} is over a fifth of the {n_x} columns, and may erase the sample: lower it"
        for name in ("la_size", "sm_size")
        if checks.is_number(size := options.get(name, 0)) and 5 * size > n_x
    ]


def _output_warnings(output: Output) -> list[str]:
    if output.format == "dxchange" and output.scan.angles is None:
        return ["the angles are unknown, so the output has no theta: give them with --angles"]
    if output.format != "nxtomo":
        return []
    warnings = []
    angles = output.scan.angles
    if output.assumes_full_field and angles is not None and np.ptp(angles) > FULL_TURN:
        warnings.append(
            "the field of view is unknown, and Full is written: for a half-acquisition, set"
            " enable_halftomo = 1 in nabu"
        )
    if output.scan.angles is None:
        warnings.append("the angles are unknown, so the NXtomo has zeros: give them with --angles")
    if output.scan.pixel_size is None:
        warnings.append("the pixel size is unknown, and NXtomo readers need one: 1 um is written")
    for kind in ("flats", "darks"):
        for suffix in ("hdf5", "h5"):
            cache = output.path.with_name(f"{output.path.stem}_{kind}.{suffix}")
            if os.path.exists(cache):
                warnings.append(f"nabu would use {cache} instead of the output's {kind}: remove it")
    return warnings


def plain(value: Any) -> Any:
    """`value` in the types that JSON has."""

    def convert(item: Any) -> Any:
        return item.tolist() if isinstance(item, np.ndarray | np.generic) else str(item)

    return json.loads(json.dumps(value, default=convert))
