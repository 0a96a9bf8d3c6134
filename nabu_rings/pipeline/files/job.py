"""A job: a step and its output, checked and ready to send to a worker."""

import hashlib
import json
import os
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from functools import partial
from typing import Any

import numpy as np

from ... import __version__
from ...io import record
from ...io.folders.parts import open_whole
from ...io.frames import ArrayImages
from ...io.output import output_for_scan
from ...io.paths import absolute
from ...io.scan import Scan
from ...io.volumes.volume import Volume
from ...io.writer import Output
from ..flatfield.timing import Timing
from .processing import Processing, make_processing
from .runner import Runner
from .safety import refuse_replacing
from .step import Step, digest, file_states, to_jsonable
from .volumes import make_volume_step

VERSION_KEY = "the version of nabu_rings"
# A finished output stays good if only these parts of the fingerprint change.
INCIDENTAL = (VERSION_KEY, "the back end")


@dataclass(frozen=True, eq=False)
class Job:
    """Every decision about one output. `date` is the start of the run, in UTC."""

    step: Step
    output: Output
    date: str

    def description(self) -> dict[str, Any]:
        """Return the items of the output's record that say how it was made."""
        step, output, source = self.step, self.output, self.step.source
        origin: dict[str, Any]
        origin = {"path": str(source.path), "format": source.format, "dataset": source.dataset}
        origin |= {"layout": step.frames.layout, "shape": list(step.frames.shape)}
        origin |= {"rows": [output.rows.start, output.rows.stop]}
        items = {
            "format_version": record.FORMAT_VERSION,
            "version": __version__,
            "date": self.date,
            "job": self.identity(),
            "source": origin,
            "method": step.method,
            "options": to_jsonable(step.options),
            "backend": step.backend,
            "notes": list(step.notes),
            "warnings": list(step.warnings),
            "dataset": output.dataset or "",
            "layout": output.layout,
            "data_kind": output.data_kind,
            "air_level": output.air_level,
            "like_input": int(output.writer.is_copy),
        }
        if not isinstance(step, Processing):
            return items
        origin["data_kind"] = (chosen := step.normalization).data_kind
        for role in ("flats", "darks"):
            files = [series.frames.images.files for series in getattr(source, role)]
            origin[role] = [str(each[0]) for each in files if each]
        steps = {"flat_field": chosen.use_flats, "log": chosen.take_log}
        steps |= dict.fromkeys(("eigen_flats",) * bool(chosen.motion) + chosen.normalised_by, True)
        return items | {"data_kind_is_doubtful": int(chosen.is_doubtful), "steps": steps}

    def fingerprint(self) -> dict[str, str]:
        """Return the settings that a resumed run must share, each under its name in messages.

        It is stored with an interrupted run, and by a batch. What has its default is left out.
        """
        step, output = self.step, self.output
        items: dict[str, Any] = {
            "the input": _input_digest(step.source),
            "the method": step.method,
            "the back end": step.backend,
            "the options": json.dumps(to_jsonable(step.options), sort_keys=True),
            "a file that an option names": file_states(step.option_files),
            VERSION_KEY: __version__,
            "the rows": str(output.rows),
            "the format": output.format,
            "the choice of a copy like the input": output.writer.is_copy,
            "the type": output.dtype != np.float32 and output.dtype.name,
            "the compression": output.compression != "none" and output.compression,
        }
        if isinstance(step, Processing):
            scan = step.source
            items["the kind of data"] = step.normalization.data_kind
            items["the pixel size"] = "pixel_size" in scan.storage.overridden and scan.pixel_size
            items["the dose"] = step.normalization.normalised_by
            items["the domain of the method"] = step.entry.domain == "transmission"
        return {name: str(value) for name, value in items.items() if value}

    def identity(self) -> str:
        """Return a hash that is the same for all runs whose finished outputs serve alike."""
        return digest({k: v for k, v in sorted(self.fingerprint().items()) if k not in INCIDENTAL})

    def written(self) -> Processing:
        """Open the finished output of a scan, as a step whose `attenuation` is what was written.

        Its rows are counted from the output's first.
        """
        step, output = self.step, self.output
        assert isinstance(step, Processing)
        ignored = dict.fromkeys(("flats", "darks", "angles"), "none")
        stored = open_whole(output.path, dataset=output.dataset, layout=output.layout, **ignored)
        step = replace(step, measured_field=None)
        normalization = replace(step.normalization, motion=None)
        if output.writer.is_copy:  # it needs the flats and darks of the input
            frames = replace(step.source.projections, images=stored.projections.images)
            return replace(step, frames=frames, normalization=normalization)
        normalization = replace(
            normalization,
            data_kind=output.data_kind,
            timing=Timing.without_references(len(step.frames)),
            beam_level=output.air_level or 1.0,
        )
        return replace(step, frames=stored.projections, normalization=normalization)


def _input_digest(source: Scan | Volume) -> str:
    """Hash the state of the input's files, and what is taken from them. Arrays count by value."""
    if isinstance(source, Volume):
        return digest([source.dataset, *file_states(source.files)])
    parts: list[Any] = [source.dataset, source.layout, source.angles, *file_states(source.files)]
    for frames in source.all_frames:
        images = frames.images
        parts += [frames.indices, getattr(images, "dataset", None), [*map(str, images.files)]]
        if isinstance(images, ArrayImages):
            parts.append([hashlib.sha256(each.tobytes()).hexdigest() for each in images.array])
    return digest([*parts, len(source.flats), len(source.darks)])


def make_job(
    source: Scan | Volume,
    output: str | os.PathLike[str],
    runner: Runner | None = None,
    *,
    method: Any = None,
    options: dict[str, Any] | None = None,
    backend: str = "auto",
    data_kind: str | None = None,
    **storing: Any,
) -> Job:
    """Check the user's choices against the source, and return the job.

    The back end is chosen for the machines of `runner`, by default for this one. `storing` has
    the options of `output_for_scan`.
    """
    runner = runner or Runner()
    step: Step
    if isinstance(source, Volume):
        step = runner.step_for(partial(make_volume_step, source, options or {}), backend)
        target = Output.copy_of(source, absolute(output))
    else:
        make = partial(make_processing, source, method, options, data_kind=data_kind)
        step = processing = runner.step_for(make, backend)
        target = output_for_scan(source, output, processing.normalization, **storing)
        filtered = "after -log" if processing.normalization.take_log else "as it is"
        level = target.air_level if target.dtype.kind == "u" else None
        written = target.data_kind + (f", with air at {level:g}" if level else "")
        step = step.noting([f"the data is filtered {filtered}, and written as {written}"])
    refuse_replacing(step.option_files, target)
    date = datetime.now(timezone.utc).isoformat(timespec="seconds")
    return Job(step.noting(warnings=target.writer.check(target)), target, date)
