"""The summary of a scan and of its job, which `inspect` prints. Scripts depend on its keys."""

from typing import Any

import numpy as np

from .job import Job
from .planning import Pass
from .processing import Processing
from .run import disk_bytes
from .runner import Runner
from .step import to_jsonable


def summarise(job: Job, limit: int) -> dict[str, Any]:
    step = job.step
    assert isinstance(step, Processing)
    scan, plan = step.source, Runner(limit).plan(Pass(step, job.output), [job.output.rows])
    angles = np.zeros(0) if scan.angles is None else scan.angles[np.isfinite(scan.angles)]
    return {
        "path": str(scan.path),
        "format": scan.format,
        "dataset": scan.dataset,
        "n_files": len(scan.files),
        "shape": list(scan.shape),
        "dtype": scan.dtype.name,
        "layout": scan.layout,
        "compressed": scan.projections.compressed_chunk_shape is not None,
        "flats": [len(series.frames) for series in scan.flats],
        "darks": [len(series.frames) for series in scan.darks],
        "angles": {"min": float(angles.min()), "max": float(angles.max())} if angles.size else None,
        "pixel_size_m": scan.pixel_size,
        "energy_kev": scan.energy,
        "distance_m": scan.distance,
        "source_distance_m": scan.source_distance,
        "data_kind": step.normalization.data_kind,
        "correct": {
            "method": step.method,
            "options": to_jsonable(step.options),
            "backend": step.backend,
            "flat_field": step.normalization.use_flats,
            "log": step.normalization.take_log,
            "rows": [job.output.rows.start, job.output.rows.stop],
            "format": job.output.format,
            "data_kind": job.output.data_kind,
            "dtype": job.output.dtype.name,
            "compression": "as the input" if job.output.writer.is_copy else job.output.compression,
            "n_slabs": len(plan.slabs),
            "rows_per_slab": max(len(slab.rows) for slab in plan.slabs),
            "unpacks": bool(plan.unpacked),
            "memory_bytes": plan.n_bytes,
            "max_memory": limit,
            "disk_bytes": disk_bytes(job, plan),
        },
        "notes": list(step.notes),
        "warnings": list(step.warnings),
    }
