"""`auto` in memory: few and many angles, steady and changing stripes, one core and all.

    python -m benchmarks.auto [--rows 144] [--beside CHECKOUT]

Each figure is the best of three calls in a new process. `--beside` times another checkout in turn.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from .printing import print_table
from .speed.stacks import striped_stack

N_X = 2560
TIMER = """
import sys, time, numpy as np, nabu_rings
nabu_rings.set_num_threads(int(sys.argv[2]))
given = np.load(sys.argv[1])
degrees = np.linspace(0, 180, given.shape[1], endpoint=False)
deringer, work = nabu_rings.AutoDeringer(given.shape, degrees, "attenuation"), given.copy()
copies, calls = [], []
for _ in range(4):
    start = time.perf_counter()
    work[:] = given
    copies.append((middle := time.perf_counter()) - start)
    deringer.remove_rings(work)
    calls.append(time.perf_counter() - middle)
print(min(calls), min(copies))
"""


def make_stack(n_z, n_angles, changes):
    """If it `changes`, each pixel drifts and has a response error, as in the real scans."""
    stack, rng = striped_stack(n_z, n_angles, N_X), np.random.default_rng(1)
    for sino in stack[: n_z * changes]:
        sino += np.outer(np.linspace(0, 1, n_angles), rng.normal(0, 0.006, N_X))
        sino *= rng.normal(1, 0.003, N_X)
    return stack


def seconds(checkout, path, n_threads):
    """Return the time of a call, and of a copy."""
    words = [sys.executable, "-c", TIMER, str(path), str(n_threads)]
    settings = {"cwd": checkout, "env": os.environ | {"PYTHONPATH": str(checkout)}}
    return list(map(float, subprocess.check_output(words, **settings).split()))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=144)
    parser.add_argument("--beside", type=Path, help="another checkout")
    arguments, here, table = parser.parse_args(), Path(__file__).parents[1], []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "stack.npy")
        for n_angles, changes in [(1800, False), (1800, True), (180, False)]:
            np.save(path, make_stack(arguments.rows, n_angles, changes))
            own, copy = seconds(here, path, 1)
            row = {"angles": n_angles, "stripes": "changing" if changes else "steady"}
            row |= {"ms a sinogram": 1e3 * own / arguments.rows, "copies": own / copy}
            row["all cores x"] = own / seconds(here, path, os.cpu_count())[0]
            if arguments.beside:
                row["of the other"] = own / seconds(arguments.beside, path, 1)[0]
            table.append(row)
    print_table("auto on one core", table, ".2f")


if __name__ == "__main__":
    main()
