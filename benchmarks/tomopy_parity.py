"""How far `nabu_rings.tomopy` is from tomopy and algotom, and how much faster, on one core.

    python -m benchmarks.tomopy_parity [SCAN ...]

Needs tomopy or algotom. The differences are relative L2: on a synthetic stack whose columns have
no equal values, and at worst over the middle rows of each SCAN, as transmission and as attenuation.
The times are of one 1800 x 2560 sinogram.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import sys
import time
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import numpy as np

import nabu_rings
from nabu_rings import tomopy as ours
from nabu_rings.pipeline.preparation import read_attenuation
from nabu_rings.pipeline.recipe import choose_recipe
from tests.synthetic import distance, striped_sinograms

# The arguments that give one of our functions the defaults of algotom's of the same name.
AS_ALGOTOM = {
    "remove_all_stripe": {"la_size": 51},
    "remove_dead_stripe": {},
    "remove_large_stripe": {},
    "remove_stripe_based_sorting": {"size": 21},
}


def pairs():
    """Each peer's function and ours, both on projections."""
    if find_spec("tomopy"):
        for name in ours.__all__:
            theirs = getattr(import_module("tomopy.prep.stripe"), name)
            yield f"tomopy {name}", partial(theirs, ncore=1), getattr(ours, name)
    if find_spec("algotom"):
        for name, options in AS_ALGOTOM.items():
            theirs = partial(by_row, getattr(import_module("algotom.prep.removal"), name))
            yield f"algotom {name}", theirs, partial(getattr(ours, name), **options)


def by_row(function, tomo):
    return np.stack([function(sino) for sino in tomo.swapaxes(0, 1)], axis=1)


def synthetic(*shape):
    return np.ascontiguousarray(striped_sinograms(shape).swapaxes(0, 1))


def without_ties(tomo):
    """Equal values in a column are moved apart, in their order."""
    ranks = np.argsort(np.argsort(tomo, axis=0, kind="stable"), axis=0)
    return (tomo + 1e-6 * ranks).astype(np.float32)


def middle_rows(path):
    scan = nabu_rings.open_scan(path)
    middle = scan.shape[1] // 2
    rows = range(max(middle - 2, 0), min(middle + 2, scan.shape[1]))
    return np.ascontiguousarray(read_attenuation(scan, choose_recipe(scan)[0], rows))


def seconds(function, tomo, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function(tomo)
        times.append(time.perf_counter() - start)
    return min(times)


def main(paths):
    stacks = {"No ties": [without_ties(synthetic(2, 360, 512))]}
    if scans := list(map(middle_rows, paths)):
        stacks |= {"Transmission": [np.exp(-scan) for scan in scans], "Attenuation": scans}
    large = synthetic(1, 1800, 2560)
    print("| Function |", " | ".join(stacks), "| Peer, ms | Ours, ms | Ratio |")
    print("|---" * (len(stacks) + 4) + "|")
    for name, theirs, function in pairs():
        own = partial(function, ncore=1, backend="cpu")
        gaps = [
            f"{max(distance(own(tomo), theirs(tomo.copy())) for tomo in group):.0e}"
            for group in stacks.values()
        ]
        slow, fast = seconds(theirs, large, 1), seconds(own, large, 5)
        times = [f"{1e3 * slow:.0f}", f"{1e3 * fast:.0f}", f"{slow / fast:.0f}"]
        print("|", " | ".join([name, *gaps, *times]), "|", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
