"""Reading the ledger of release 0.1, whose entries have no receipt."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import RingsError
from ..io import record
from ..io.stamps import Stamps, stamps_of
from ..pipeline.files.job import Job
from ..pipeline.files.safety import Receipt
from .ledger import Entry

SETTINGS = ["the method", "the rows", "the format", "the kind of data", "the pixel size"]
SETTINGS += ["the choice of a copy like the input", "the type", "the compression"]


def upgraded(entry: Entry, file: Path, job: Job, options: dict[str, Any]) -> Entry:
    """Give a finished entry a receipt, and the identity of `job` if that is the same work.

    What has not changed since the entry's `file` was written is as that run saw it.
    """
    result, output, then = entry.result, job.output.path, file.stat().st_mtime_ns

    def is_older(stamps: Stamps) -> bool:
        return all(time <= then for _, time in stamps.values())

    own, now = None, Receipt.of(job.output)
    with suppress(RingsError):
        own = record.read(output)
    old, made = (own.source if own else {}), job.description()["source"]
    size = sum(size for size, _ in stamps_of([output], output).values())
    taken = max(path.stat().st_mtime for path in job.output.frames.images.files)
    is_same_scan = abs(taken - entry.taken) < 1e-5
    is_same_scan &= all(old.get(key) == made[key] for key in ("shape", "dataset"))
    receipt = Receipt(
        now.files if size == entry.n_bytes and is_older(now.files) else {},
        now.sources if is_same_scan or old.get("path") == made["path"] else [result.source],
        result.shape[0] if result.shape else 0,
        old.get("rows", now.rows),
        [role for role in ("flats", "darks") if old.get(role)],
    )
    angles = getattr(job.step.source, "angles", None)
    is_same = (
        own is not None
        and is_same_scan
        and is_older(stamps_of([*job.step.source.files, *job.step.option_files], output))
        and all(_names(old, role) == _names(made, role) for role in ("flats", "darks"))
        and (angles is None) == (own.angles is None)
        and (angles is None or np.allclose(angles, np.asarray(own.angles), equal_nan=True))
        and _has_settings(entry.fingerprint or {}, job, options)
    )
    report = stamps_of([f"{output}.html"], output.parent)
    report = report if entry.has_report and is_older(report) else {}
    return Entry(result, job.identity() if is_same else "", receipt, report, taken=entry.taken)


def _names(source: dict[str, Any], role: str) -> list[str]:
    return [Path(path).name for path in source.get(role, [])]


def _has_settings(old: dict[str, str], job: Job, given: dict[str, Any]) -> bool:
    """Compare the settings. An option that was off by default may have another default now."""
    new = job.fingerprint()
    before, after = (json.loads(each.get("the options", "{}")) for each in (old, new))
    names = {name for name, value in before.items() if value} | set(given)
    if job.step.method == "slices":  # its axis is found anew, unless the centre is given
        names -= {"axis", "rounds"} if "centre" not in given else {"rounds"}
        new["the kind of data"] = "attenuation"
    has_options = all(before.get(name) == after.get(name) for name in names)
    return has_options and all(old.get(key) == new.get(key) for key in SETTINGS)
