"""Each way to call the library, small and large, against a plain peer in the same run.

    python -m benchmarks.interfaces [--only TEXT] [--large 600 64 1024] [--folder DIR]

A figure is our time over the peer's, each the best of a few warm runs on all cores. Files are
corrected with the cheapest method, so that the format shows, and both sides end on the disk.
"""

import argparse
import logging
import os
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import dask.array as da
import fabio
import h5py
import hdf5plugin
import nibabel
import numpy as np
import tifffile
import zarr
from astropy.io import fits
from distributed import LocalCluster
from PIL import Image

import nabu_rings as nr
from nabu_rings import tomopy
from nabu_rings.report.geometry import Geometry
from nabu_rings.report.slices import round_slice

from .files import COUNTS, make_scan
from .printing import print_table

SMALL, LARGE = (180, 8, 256), (600, 64, 1024)
REPEATS, ENOUGH_SECONDS = 3, 1.0
CHEAP = "mean-subtraction"

Call = Callable[[], object]
Case = tuple[str, Call, str, Call]  # a name and our call, the peer's name and its call


def read_h5(path: Path) -> np.ndarray:
    with h5py.File(path) as file:
        return file["exchange/data"][()]


def write_h5(path: Path, values: np.ndarray, **storage: Any) -> None:
    chunks = (1, *values.shape[1:]) if storage else None
    with h5py.File(path, "w") as file:
        file.create_dataset("exchange/data", data=values, chunks=chunks, **storage)


def folder_of(suffix: str, read: Callable[..., Any], write: Callable[..., Any]) -> tuple[Any, ...]:
    def write_all(folder: Path, values: np.ndarray) -> None:
        folder.mkdir()
        for i, image in enumerate(values):
            write(folder / f"image_{i:04}{suffix}", image)

    return "", lambda folder: np.array([*map(read, sorted(folder.iterdir()))]), write_all


def write_zarr(path: Path, values: np.ndarray) -> None:
    zarr.create_array(path, data=values, chunks=(1, *values.shape[1:]), compressors=None)


def write_nifti(path: Path, values: np.ndarray) -> None:
    nibabel.save(nibabel.Nifti1Image(values.T, np.eye(4)), path)


# For each format: its ending, and how its own library reads and writes it.
FORMATS = {
    "HDF5": (".h5", read_h5, write_h5),
    "HDF5, gzip": (".h5", read_h5, partial(write_h5, compression="gzip", compression_opts=1)),
    "HDF5, zstd": (".h5", read_h5, partial(write_h5, **hdf5plugin.Zstd())),
    "TIFF file": (".tif", tifffile.imread, tifffile.imwrite),
    "TIFF folder": folder_of(".tif", tifffile.imread, tifffile.imwrite),
    "Zarr": (".zarr", lambda path: zarr.open_array(path)[:], write_zarr),
    "npy": (".npy", np.load, np.save),
    "FITS folder": folder_of(".fits", fits.getdata, fits.writeto),
    "EDF folder": folder_of(
        ".edf", lambda p: fabio.open(p).data, lambda p, v: fabio.edfimage.EdfImage(v).write(p)
    ),
    "PNG folder": folder_of(".png", Image.open, lambda p, v: Image.fromarray(v).save(p)),
    "NIfTI": (".nii", lambda path: np.array(nibabel.load(path).dataobj).T, write_nifti),
}
READ, VOLUMES = list(FORMATS)[:-2], ["HDF5", "TIFF folder", "PNG folder", "NIfTI"]
# Our outputs, each with the format of its peer and our arguments.
WRITTEN: dict[str, tuple[str, dict[str, Any]]] = {
    "NXtomo": ("HDF5", {"format": "nxtomo"}),
    "HDF5, uint16": ("HDF5", {"dtype": "uint16"}),
    "HDF5, like the input": ("HDF5", {"like_input": True}),
    "HDF5, gzip": ("HDF5, gzip", {"compression": "gzip"}),
    "HDF5, zstd": ("HDF5, zstd", {"compression": "zstd"}),
    "TIFF file": ("TIFF file", {}),
    "TIFF folder": ("TIFF folder", {"format": "tiff"}),
    "Zarr": ("Zarr", {}),
    "OME-Zarr": ("Zarr", {"format": "ome-zarr"}),
    "npy": ("npy", {}),
}


def arrays(scan: Path, out: Path) -> Iterator[Case]:
    raw, angles = read_h5(scan), nr.open_scan(scan).angles
    radios = -np.log(raw / np.float32(COUNTS))
    sinos, order = radios.swapaxes(0, 1).copy(), np.random.default_rng(0).permutation(len(raw))
    by_frame = {"layout": "projections"}
    forms: dict[str, tuple[Any, dict[str, Any]]] = {
        "projections": (radios, by_frame),
        "float64": (sinos.astype(float), {}),
        "Fortran order": (np.asfortranarray(sinos), {}),
        "uint16 counts": (raw, by_frame | {"data_kind": "counts"}),
        "shuffled angles": (radios[order], by_frame | {"angles": angles[order]}),
        "Dask by rows": (da.from_array(sinos, (16, -1, -1), name=False), {}),
        "Dask by frames": (da.from_array(radios, (32, -1, -1), name=False), by_frame),
    }

    def call(method: str, data: Any, options: dict[str, Any]) -> np.ndarray:
        return np.asarray(nr.remove_rings(data, method, **{"data_kind": "attenuation"} | options))

    def in_chunks(stage: nr.RingsStage, data: np.ndarray) -> None:
        for read, _ in stage.chunks(data.shape[1], 16):
            stage(data[:, read], np.empty(data[:, read].shape, "f"), read.start)

    peers = {method: partial(call, method, sinos, {}) for method in ("auto", "munch", "vo")}
    for method in ("auto", "munch"):
        for name, form in forms.items():
            yield f"{method}: {name}", partial(call, method, *form), "sinograms", peers[method]
    munch = nr.RingsStage("munch", "projections")
    yield "munch: a stage", partial(in_chunks, munch, radios), "sinograms", peers["munch"]
    yield "vo: tomopy's call", partial(tomopy.remove_all_stripe, radios), "sinograms", peers["vo"]
    model = nr.fit_detector(scan)
    stage, apply = nr.RingsStage(**by_frame, defects_from=model), partial(model.apply, raw)
    yield "model: a stage", partial(in_chunks, stage, raw), "apply", apply
    read = "h5py and apply", lambda: model.apply(read_h5(scan))
    yield "model: open_corrected", lambda: nr.open_corrected(scan, model)[:], *read


def formats(scan: Path, out: Path) -> Iterator[Case]:
    def stored(format: str, name: str, values: np.ndarray) -> Path:
        suffix, _, write = FORMATS[format]
        write(path := Path(tempfile.mkdtemp(dir=scan.parent), name + suffix), values)
        return path

    def plain(path: Path, old: str, new: str, change: Callable[[Any], Any]) -> None:
        FORMATS[new][2](out / f"a{FORMATS[new][0]}", change(FORMATS[old][1](path)))
        os.sync()

    raw, as_floats = read_h5(scan), partial(np.asarray, dtype=np.float32)
    for name in READ:
        path, target = stored(name, "scan", raw), out / "a.h5"
        ours = partial(nr.correct_file, path, target, CHEAP, layout="projections", format="hdf5")
        yield f"from {name}", ours, "its library", partial(plain, path, name, "HDF5", as_floats)
    for name, (format, options) in WRITTEN.items():
        ours = partial(nr.correct_file, scan, out / f"a{FORMATS[format][0]}", CHEAP, **options)
        change = np.asarray if options.keys() & {"dtype", "like_input"} else as_floats
        yield f"to {name}", ours, "its library", partial(plain, scan, "HDF5", format, change)

    _, n_z, n_x = raw.shape
    rng, radii = np.random.default_rng(0), np.hypot(*np.indices((n_x, n_x)) - n_x / 2)
    rings = np.interp(radii, range(n_x), rng.normal(0, 4, n_x))
    volume = (rng.normal(128, 4, (n_z // 4, n_x, n_x)) + rings).astype(np.uint8)

    def cleaned(values: np.ndarray) -> np.ndarray:
        return nr.remove_rings_from_slices(values, out=values)

    for name in VOLUMES:
        path = stored(name, "rec", volume)
        peer = "its library and our call", partial(plain, path, name, name, cleaned)
        yield f"slices in {name}", partial(nr.correct_slices, path, out / path.name), *peer


def programs(scan: Path, out: Path) -> Iterator[Case]:
    def command(*words: Any) -> Call:
        return partial(subprocess.check_output, [sys.executable, "-m", *words])

    def first_slices() -> None:
        with nr.view(scan) as viewer:
            while not (shown := viewer._session.shown) or shown[2].done < 1:
                time.sleep(0.005)

    def plain_slices() -> None:
        rows = -np.log((opened := nr.open_scan(scan)).read(0, 16) / np.float32(COUNTS))
        geometry = Geometry(opened.angles, (n_x := rows.shape[2]) / 2, n_x)
        for each in (rows, nr.remove_rings(rows, layout="projections")):
            round_slice(each[:, 4], geometry, n_x)

    target = out / "a.h5"
    peer = "h5py", command("benchmarks.files", "--call", "read_and_write", scan, target, "{}")
    for method in ("auto", "munch"):
        ours = command("nabu_rings", "correct", scan, target, "--quiet", "--method", method)
        yield f"the command: {method}", ours, *peer
    here = partial(nr.correct_file, scan, target)
    in_memory = partial(nr.remove_rings, layout="projections")
    yield "auto: a file", here, "h5py and the array", lambda: in_memory(read_h5(scan))
    yield "auto: a report", partial(here, report=out / "a.html"), "a file", here
    yield "auto: a batch", partial(nr.correct_files, scan, out), "a file", here
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=nr.get_num_threads(), threads_per_worker=1, **loopback) as cluster:
        for method in ("auto", "munch"):
            ours = partial(here, method, scheduler=cluster)
            yield f"{method}: Dask workers", ours, "a file", partial(here, method)
    yield "the viewer's first slices", first_slices, "16 rows, 2 slices", plain_slices


def best_seconds(out: Path, call: Call) -> float:
    times: list[float] = []
    while len(times) < 2 or (len(times) <= REPEATS and sum(times) < ENOUGH_SECONDS):
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir()
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default="", help="the cases with this text in their names")
    parser.add_argument("--large", type=int, nargs=3, default=LARGE, help="angles, z, x")
    parser.add_argument("--folder", help="on the disk to measure; by default a temporary one")
    given, rows = parser.parse_args(), dict[str, dict[str, Any]]()
    warnings.simplefilter("ignore")
    logging.getLogger("nabu_rings").setLevel(logging.ERROR)
    for size, (n_angles, n_z, n_x) in {"small": SMALL, "large": given.large}.items():
        with tempfile.TemporaryDirectory(dir=given.folder) as folder:
            scan, out = make_scan(Path(folder), n_z, False, n_angles, n_x), Path(folder, "out")
            seconds = cache(partial(best_seconds, out))
            cases = (case for group in (arrays, formats, programs) for case in group(scan, out))
            for name, ours, peer, theirs in (case for case in cases if given.only in case[0]):
                row = rows.setdefault(name, {"case": name, "peer": peer})
                row[f"{size}: ms"] = round(1000 * seconds(ours))
                row[f"{size}: ratio"] = seconds(ours) / seconds(theirs)
    sizes = (" x ".join(map(str, shape)) for shape in (SMALL, given.large))
    print_table("Scans of {} and {}".format(*sizes), list(rows.values()), ".1f")


if __name__ == "__main__":
    main()
