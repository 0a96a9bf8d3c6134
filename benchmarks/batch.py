"""Many small scans: one batch against a shell loop over correct, and the batch's peak memory.

    python -m benchmarks.batch [--scans 200] [--method auto] [--folder DIR]

Both are timed from outside, start-up included, after one run that fills the compiler's cache. The
batch also makes its page and tables, which the loop does not. Linux only.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np

from .printing import print_table

COMMAND = [sys.executable, "-m", "nabu_rings.cli"]
LOOP = """for scan; do eval "$CORRECT" '"$scan" "$OUT/${scan##*/}"' || exit; done"""
LOOP_SCANS = 4  # each takes the same time


def make_scans(folder, count, shape):
    """DXchange scans of two discs, on one detector whose gains drift from scan to scan."""
    n_angles, n_z, n_x = shape
    rng, angles = np.random.default_rng(0), np.linspace(0, 180, n_angles, endpoint=False)
    beam, x = rng.normal(20000, 400, (n_z, n_x)), np.linspace(-1, 1, n_x)
    folder.mkdir()
    for number in range(count):
        sway = np.cos(np.radians(angles) + number)[:, None, None]
        discs = [(0.1, 0.7), (0.4, 0.15)]
        path = sum(np.sqrt(np.maximum(r**2 - (x - off * sway) ** 2, 0)) for off, r in discs)
        light = beam * rng.normal(1, 0.01, beam.shape) * np.exp(-path)
        frames = {"data": light, "data_white": [beam] * 5, "data_dark": [0 * beam] * 5}
        with h5py.File(folder / f"scan_{number:04}.h5", "w") as file:
            file["exchange/theta"] = angles
            for name, means in frames.items():
                file[f"exchange/{name}"] = rng.poisson(100 + np.array(means)).astype(np.uint16)
    return folder


def measured(label, command, **variables):
    started = time.perf_counter()
    with subprocess.Popen(command, env=os.environ | variables) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{label} failed")
    seconds, cpu = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    return {"run": label, "seconds": seconds, "CPU seconds": cpu, "peak MB": usage.ru_maxrss / 977}


def compare(folder, count, shape, method):
    scans = make_scans(folder / "scans", count, shape)
    few = sorted(scans.iterdir())[:LOOP_SCANS]
    flags = ["--method", method, "--backend", "cpu", "--quiet"]

    def batch(label, inputs, output):
        return measured(label, [*COMMAND, "batch", *inputs, "-o", folder / output, *flags])

    batch("warming up", few[:2], "warm")
    (folder / "loop").mkdir()
    loop = ["sh", "-c", LOOP, "sh", *few]
    variables = {"CORRECT": shlex.join([*COMMAND, "correct", *flags]), "OUT": str(folder / "loop")}
    rows = [
        measured(f"a loop over {len(few)} scans", loop, **variables),
        batch(f"batch, {count} scans", [scans], "batch"),
        batch("batch again, with all finished", [scans], "batch"),
    ]
    for row, n_scans in zip(rows, (len(few), count, count), strict=True):
        row["seconds a scan"] = row["seconds"] / n_scans
    print_table(f"{method} on scans of {' x '.join(map(str, shape))}", rows, ".3g")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scans", type=int, default=200)
    parser.add_argument("--shape", type=int, nargs=3, default=(180, 8, 256), help="angles, z, x")
    parser.add_argument("--method", default="auto")
    parser.add_argument("--folder", help="on the disk to measure; by default a temporary one")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        compare(Path(folder), arguments.scans, arguments.shape, arguments.method)


if __name__ == "__main__":
    main()
