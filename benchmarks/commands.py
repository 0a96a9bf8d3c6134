"""Every command on one cached scan of 1200 x 256 x 2048, and a model applied in memory.

    python -m benchmarks.commands [--folder DIR] [--repeats 3] [--beside CHECKOUT]

Each run is a new process, timed from outside. `--beside` also times another checkout, in turn.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import tifffile

import nabu_rings

from .files import make_scan

ROOT = Path(__file__).parents[1]
PEER = "h5py reads it, and writes float32 to the disk"
COMMANDS = {
    "correct": "correct {scan} {out}/a.h5",
    "correct --report": "correct {scan} {out}/a.h5 --report {out}/a.html",
    "correct --method munch": "correct {scan} {out}/a.h5 --method munch",
    "correct --defects-from": "correct {scan} {out}/a.h5 --defects-from {model}",
    "correct --like-input, TIFF": "correct {tiffs} {out}/a --like-input",
    "fit": "fit {scan} {out}/a.h5",
    "compare": "compare {scan} {out}/a.png",
    "inspect": "inspect {scan}",
}


def seconds(words, checkout, out):
    """Time a command. It is NaN if that checkout does not have it."""
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir()
    os.sync()
    started = time.perf_counter()
    settings = {"cwd": checkout, "env": os.environ | {"PYTHONPATH": str(checkout)}}
    done = subprocess.run([sys.executable, "-m", *words], capture_output=True, **settings)
    return np.nan if done.returncode else time.perf_counter() - started


def write_tiffs(scan, folder):
    folder.mkdir(exist_ok=True)
    with h5py.File(scan) as file:
        for dataset, name in [("data", "proj"), ("data_white", "flat"), ("data_dark", "dark")]:
            for i, frame in enumerate(file["exchange"][dataset]):
                tifffile.imwrite(folder / f"{name}_{i:04}.tif", frame)
        np.savetxt(folder / "angles.txt", file["exchange/theta"])
    return folder


def time_apply(scan, model):
    """Print the time to apply a model on one core, in copies of its float32 result."""
    nabu_rings.set_num_threads(1)
    raw = nabu_rings.open_scan(scan).read(0, 64)
    out, other = np.ones((2, *raw.shape), np.float32)
    attenuation = -np.log(raw / np.float32(raw.max()))
    own = nabu_rings.fit_detector(attenuation, layout="projections", data_kind="attenuation")
    terms = model.defects.terms + np.float32([[0], [1e-3], [0]])  # most real scans have slopes
    sloped = replace(model, defects=replace(model.defects, terms=terms))
    calls = {
        "copy": partial(np.copyto, out, other),
        "raw counts": partial(model.apply, raw, rows=slice(0, 64), out=out),
        "raw counts, with slopes": partial(sloped.apply, raw, rows=slice(0, 64), out=out),
        "attenuation": partial(own.apply, attenuation, out=out),
    }
    best = {name: min(timeit.repeat(call, number=1, repeat=5)) for name, call in calls.items()}
    for name in list(calls)[1:]:
        print(f"model.apply on {name}: {best[name] / best['copy']:.1f} copies")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--folder", help="on the disk to measure; by default a temporary one")
    parser.add_argument("--repeats", type=int, default=3, help="the median is reported")
    parser.add_argument("--beside", type=Path, help="another checkout")
    parser.add_argument("--only", choices=COMMANDS, action="append", help="may be repeated")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as temporary:
        folder = Path(temporary)
        scan, out = make_scan(folder, 256, False, 1200, 2048), folder / "out"
        paths = {"scan": scan, "out": out, "model": folder / "model.h5"}
        paths["tiffs"] = write_tiffs(scan, folder / "tiffs")
        (model := nabu_rings.fit_detector(scan)).save(paths["model"])
        peer = ["benchmarks.files", "--call", "read_and_write", scan, out / "a.h5", "{}"]
        runs = {PEER: peer} | {
            name: ["nabu_rings.cli", *(word.format(**paths) for word in COMMANDS[name].split())]
            for name in arguments.only or COMMANDS
        }
        for name, words in runs.items():
            checkouts = [ROOT, *filter(None, [name != PEER and arguments.beside])]
            times = [[seconds(words, c, out) for c in checkouts] for _ in range(arguments.repeats)]
            medians = (f"{statistics.median(each):6.1f} s" for each in zip(*times, strict=True))
            print(f"{name:48}", *medians, flush=True)
        time_apply(scan, model)


if __name__ == "__main__":
    main()
