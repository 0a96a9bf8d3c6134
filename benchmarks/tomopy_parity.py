"""How far `nabu_rings.tomopy` is from tomopy and algotom, and how much faster, on one core.

    python -m benchmarks.tomopy_parity [SCAN ...]

Needs tomopy or algotom. The differences are relative L2: on a synthetic stack whose columns have
no equal values, and at worst over the middle rows of each SCAN, as transmission and as attenuation.
The times are for one of 4 sinograms of 1800 x 2560, or of 4 slices of 2048 x 2048.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import re
import time
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import click
import numpy as np

import nabu_rings
from nabu_rings import tomopy as ours
from nabu_rings.pipeline.files.processing import make_processing
from tests.synthetic import distance, striped_sinograms

# The arguments that give one of our functions the defaults of algotom's of the same name.
AS_ALGOTOM = {
    "remove_all_stripe": {"la_size": 51},
    "remove_dead_stripe": {},
    "remove_large_stripe": {},
    "remove_stripe_based_sorting": {"size": 21},
    "remove_stripe_based_filtering": {"size": 21},
    "remove_stripe_based_interpolation": {"size": 51},
}


def pairs():
    """Yield each peer's function and ours."""
    if find_spec("tomopy"):
        for name in ours.__all__:
            module = "tomopy.misc.corr" if name == "remove_ring" else "tomopy.prep.stripe"
            theirs = partial(getattr(import_module(module), name), ncore=1)
            function = getattr(ours, name)
            if name == "stripes_mask3d":
                theirs, function = (partial(f, min_stripe_depth=3) for f in (theirs, function))
            yield f"tomopy {name}", theirs, function
    if find_spec("algotom"):
        for name, options in AS_ALGOTOM.items():
            theirs = partial(by_row, getattr(import_module("algotom.prep.removal"), name))
            yield f"algotom {name}", theirs, partial(getattr(ours, name), **options)


def by_row(function, tomo):
    return np.stack([function(sino) for sino in tomo.swapaxes(0, 1)], axis=1)


def synthetic(*shape):
    return np.ascontiguousarray(striped_sinograms(shape).swapaxes(0, 1))


def without_ties(tomo):
    """Move equal values in a column apart, and keep their order."""
    ranks = np.argsort(np.argsort(tomo, axis=0, kind="stable"), axis=0)
    return (tomo + 1e-6 * ranks).astype(np.float32)


def middle_rows(path):
    scan = nabu_rings.open_scan(path)
    middle = scan.shape[1] // 2
    rows = range(max(middle - 4, 0), min(middle + 4, scan.shape[1]))
    return np.ascontiguousarray(make_processing(scan, "munch").attenuation(rows))


def input_for(name, tomo):
    """Turn projections into what the function takes: themselves, weights, or slices."""
    if name.endswith("stripes_mask3d"):
        return ours.stripes_detect3d(tomo, backend="cpu")
    if name.endswith("remove_ring"):  # each row of the first frame, turned about the centre
        n = min(tomo.shape[2], 2048)
        radius = np.hypot(*(np.indices((n, n)) - (n - 1) / 2)).astype(int)
        noise = np.random.default_rng(0).normal(0, 0.01, (tomo.shape[1], n, n))
        return (tomo[0][:, radius] + noise).astype(np.float32)
    return tomo


def is_large_enough(name, tomo):
    """Return False where tomopy would read out of bounds."""
    if name.endswith("remove_ring"):
        return tomo.shape[2] >= 400
    return "3d" not in name or tomo.shape[1] >= 8


def seconds(function, tomo, repeats):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        function(tomo)
        times.append(time.process_time() - start)
    return min(times)


@click.command(help=__doc__)
@click.argument("paths", nargs=-1)
@click.option("--only", default="", help="A pattern for the names of the functions.")
def main(paths, only):
    stacks = {"No ties": [without_ties(synthetic(8, 360, 512))]}
    if scans := list(map(middle_rows, paths)):
        stacks |= {"Transmission": [np.exp(-scan) for scan in scans], "Attenuation": scans}
    large = synthetic(4, 1800, 2560)
    print("| Function |", " | ".join(stacks), "| Peer, ms | Ours, ms | Ratio |")
    print("|---" * (len(stacks) + 4) + "|")
    for name, theirs, function in pairs():
        if not re.search(only, name):
            continue
        own = partial(function, ncore=1, backend="cpu")
        gaps = []
        for group in stacks.values():
            usable = [input_for(name, tomo) for tomo in group if is_large_enough(name, tomo)]
            found = [distance(own(tomo), theirs(tomo.copy())) for tomo in usable]
            gaps.append(f"{max(found):.0e}" if found else "")
        timed = input_for(name, np.tile(large, (1, 2, 1)) if "3d" in name else large)
        n_rows = len(timed) if name.endswith("remove_ring") else timed.shape[1]
        slow, fast = seconds(theirs, timed.copy(), 1) / n_rows, seconds(own, timed, 3) / n_rows
        times = [f"{1e3 * slow:.0f}", f"{1e3 * fast:.0f}", f"{slow / fast:.1f}"]
        print("|", " | ".join([name, *gaps, *times]), "|", flush=True)


if __name__ == "__main__":
    main()
