"""What a scan holds and what a job would do, as plain data. Scripts read these keys."""

from typing import Any

import numpy as np

from .files import disk_bytes
from .job import Job, plain
from .planning import plan_slabs
from .slabs import SlabWorker


def summarise(job: Job, limit: int) -> dict[str, Any]:
    scan = job.scan
    plan = plan_slabs(SlabWorker(job), limit)
    angles = np.zeros(0) if scan.angles is None else scan.angles[np.isfinite(scan.angles)]
    return {
        "path": str(scan.path),
        "format": scan.format,
        "dataset": scan.dataset,
        "n_files": len(scan.files),
        "shape": list(scan.shape),
        "dtype": scan.dtype.name,
        "layout": scan.layout,
        "compressed": scan.projections.packed is not None,
        "flats": [len(series.frames) for series in scan.flats],
        "darks": [len(series.frames) for series in scan.darks],
        "angles": {"min": float(angles.min()), "max": float(angles.max())} if angles.size else None,
        "pixel_size_m": scan.pixel_size,
        "energy_kev": scan.energy,
        "distance_m": scan.distance,
        "data_kind": job.recipe.data_kind,
        "correct": {
            "method": job.method,
            "options": plain(job.options),
            "backend": job.backend,
            "flat_field": job.recipe.use_flats,
            "log": job.recipe.take_log,
            "rows": [job.output.rows.start, job.output.rows.stop],
            "format": job.output.format,
            "data_kind": job.recipe.output_kind,
            "n_slabs": len(plan.slabs),
            "rows_per_slab": max(len(slab.rows) for slab in plan.slabs),
            "unpacks": plan.unpacks,
            "memory_bytes": plan.n_bytes,
            "max_memory": limit,
            "disk_bytes": disk_bytes(job, plan),
        },
        "notes": job.notes,
        "warnings": job.warnings,
    }
