"""File to file: the time against moving the same bytes with h5py alone, and the peak memory.

    python -m benchmarks.files [--folder DIR] [--gigabytes 4.4] [--repeats 3] [--only CASE]

It needs free disk of five times the scan's size. Every run is a new process, timed from outside
(start-up included), and begins with its input out of the file cache and nothing waiting to be
written. The scans made in `--folder` stay there and are used again; `--repeats 0` only makes them.
Linux only.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

N_ANGLES, N_X, N_REFERENCES = 1800, 2560, 20
COUNTS, DARK = 20000, 100
RODS = [(0.7, 0.1, 0), (0.2, 0.3, 2), (0.1, 0.5, 4)]  # radius, distance from the axis, direction


class Case(NamedTuple):
    method: str
    is_compressed: bool = False
    max_memory: str | None = None
    like_input: bool = False


CASES = {
    "auto": Case("auto"),
    "auto-limited": Case("auto", max_memory="2.2GB"),
    "auto-gzip": Case("auto", is_compressed=True),
    "auto-gzip-like-input": Case("auto", is_compressed=True, like_input=True),
    "munch-limited": Case("munch", max_memory="1.1GB"),
    "munch-gzip-limited": Case("munch", is_compressed=True, max_memory="1.1GB"),
}


def frames(n_angles: int, n_z: int, n_x: int) -> Iterator[tuple[str, int, np.ndarray]]:
    """Yield the dataset, number and counts of each frame: three rods, with stripes and noise."""
    rng = np.random.default_rng(0)
    beam = rng.normal(COUNTS, 0.02 * COUNTS, (n_z, n_x)).astype("f")
    drifted = beam * rng.normal(1, 0.01, beam.shape).astype("f")
    noise, x = rng.standard_normal(beam.size + 2**20, "f"), np.linspace(-1, 1, n_x, dtype="f")
    radii, distances, phases = np.array(RODS, "f").T[..., None]

    def noisy(mean: np.ndarray) -> np.ndarray:
        drawn = noise[rng.integers(2**20) :][: mean.size].reshape(mean.shape)
        return (DARK + mean + np.sqrt(DARK + mean) * drawn).astype(np.uint16)

    for i in range(n_angles):
        centres = distances * np.cos(phases + np.float32(np.pi * i / n_angles))
        chords = np.sqrt(np.maximum(radii**2 - (x - centres) ** 2, 0))
        yield "data", i, noisy(drifted * np.exp(-chords.sum(axis=0)))
    for i in range(N_REFERENCES):
        yield "data_white", i, noisy(beam)
        yield "data_dark", i, noisy(0 * beam)


def make_scan(folder: Path, n_z: int, compressed: bool, n_angles=N_ANGLES, n_x=N_X) -> Path:
    """Write a DXchange scan of uint16 counts, unless it is there already."""
    from imagecodecs import deflate_encode  # h5py's own gzip takes three times as long

    path = folder / f"{'gzip' if compressed else 'contiguous'}_{n_z}_rows.h5"
    if path.exists():
        return path
    storage = {"chunks": (1, n_z, n_x), "compression": "gzip"} if compressed else {}
    counts = {"data": n_angles, "data_white": N_REFERENCES, "data_dark": N_REFERENCES}
    with h5py.File(folder / "unfinished.h5", "w") as file:
        file["exchange/theta"] = np.linspace(0, 180, n_angles, endpoint=False)
        for name, count in counts.items():
            file.create_dataset(f"exchange/{name}", (count, n_z, n_x), "u2", **storage)
        for name, i, frame in frames(n_angles, n_z, n_x):
            dataset = file["exchange"][name]
            if compressed:
                dataset.id.write_direct_chunk((i, 0, 0), deflate_encode(frame, 4))
            else:
                dataset[i] = frame
    return (folder / "unfinished.h5").rename(path)


def read_and_write(source: str, target: str) -> dict[str, float]:
    """Read every frame with h5py in the file's own order, and write as many bytes as we do."""
    with h5py.File(source, "r") as scan, h5py.File(target, "w") as output:
        data = scan["exchange/data"]
        block = np.empty((N_REFERENCES, *data.shape[1:]), np.uint16)
        result = np.ones(block.shape, np.float32)
        written = output.create_dataset("data", data.shape, np.float32)
        for name in ("data_white", "data_dark"):
            scan["exchange"][name].read_direct(block)
        for start in range(0, len(data), len(block)):
            data.read_direct(block, np.s_[start : start + len(block)])
            written.write_direct(result, dest_sel=np.s_[start : start + len(block)])
    return flush(target)


def copy_with_filter(source: str, target: str) -> dict[str, float]:
    """Read every frame with h5py, and write it with the same chunks and filter."""
    with h5py.File(source, "r") as scan, h5py.File(target, "w") as output:
        for name in ("data", "data_white", "data_dark"):
            data = scan["exchange"][name]
            written = output.create_dataset_like(name, data)
            for start in range(0, len(data), N_REFERENCES):
                written[start : start + N_REFERENCES] = data[start : start + N_REFERENCES]
    return flush(target)


def flush(target: str) -> dict[str, float]:
    started = time.perf_counter()
    with open(target, "r+b") as file:
        os.fsync(file.fileno())
    return {"flush": time.perf_counter() - started}


def correct(source: str, target: str, **arguments: Any) -> dict[str, float]:
    from nabu_rings import correct_file

    correct_file(source, target, **arguments)
    status = Path("/proc/self/status").read_text()
    return {"peak": 1024 * int(status.split("VmHWM:")[1].split()[0])}


CALLS = {call.__name__: call for call in (correct, read_and_write, copy_with_filter)}


def in_new_process(call: str, source: Path, **arguments: Any) -> dict[str, float]:
    target = source.with_name("output.h5")
    os.sync()
    with open(source, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    started = time.perf_counter()
    command = [sys.executable, "-m", "benchmarks.files", "--call", call, source, target]
    printed = subprocess.check_output([*command, json.dumps(arguments)])
    seconds = time.perf_counter() - started
    target.unlink()
    return json.loads(printed) | {"seconds": seconds}


def measure(folder: Path, n_z: int, name: str, backend: str, repeats: int) -> None:
    case = CASES[name]
    scan = make_scan(folder, n_z, case.is_compressed)
    if not repeats:
        return
    size = 2 * N_ANGLES * n_z * N_X
    arguments = {"method": case.method, "backend": backend, "like_input": case.like_input}
    # The idle process has corrected a toy scan, so that its libraries and code are loaded.
    toy = folder / "toy.h5"
    with h5py.File(toy, "w") as file:
        file["exchange/data"] = np.random.default_rng(0).integers(900, 999, (64, 16, 64), "u2")
        file["exchange/theta"] = np.linspace(0, 180, 64, endpoint=False)
    idle = [in_new_process("correct", toy, **arguments)["peak"] for _ in range(2)][-1]

    peers, runs = [], []
    for _ in range(repeats):
        peers.append(
            in_new_process("copy_with_filter" if case.like_input else "read_and_write", scan)
        )
        runs.append(in_new_process("correct", scan, max_memory=case.max_memory, **arguments))
    ours, flushed, our_cpu, their_cpu = (
        statistics.median(run[key] for run in which)
        for key in ("seconds", "cpu")
        for which in (runs, peers)
    )
    cached = statistics.median(peer["seconds"] - peer["flush"] for peer in peers)
    peak = max(run["peak"] for run in runs) - idle
    print(f"{name}: {N_ANGLES} x {n_z} x {N_X} uint16 ({size / 1e9:.2f} GB), {backend} back end")
    print(f"  ours, on disk at the end  {ours:6.1f} s", [round(run["seconds"], 1) for run in runs])
    print(f"  h5py, on disk at the end  {flushed:6.1f} s  ratio {ours / flushed:.2f}")
    print(f"  h5py, left in the cache   {cached:6.1f} s  ratio {ours / cached:.2f}")
    print(f"  CPU time of all threads: ours {our_cpu:.1f} s, h5py {their_cpu:.1f} s")
    stated = case.max_memory or "the default"
    print(f"  memory above the idle {idle / 1e6:.0f} MB: {peak / 1e6:.0f} MB (limit {stated})")
    sys.stdout.flush()


def main() -> None:
    if sys.argv[1:2] == ["--call"]:
        call, source, target, arguments = sys.argv[2:]
        result = CALLS[call](source, target, **json.loads(arguments))
        print(json.dumps(result | {"cpu": time.process_time()}))
        return
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--folder", help="on the disk to measure; by default a temporary one")
    parser.add_argument("--gigabytes", type=float, default=4.4, help="of the uint16 scan")
    parser.add_argument("--backend", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--repeats", type=int, default=3, help="the median is reported")
    parser.add_argument("--only", choices=CASES, action="append", help="may be repeated")
    arguments = parser.parse_args()
    n_z = max(1, round(arguments.gigabytes * 1e9 / (2 * N_ANGLES * N_X)))
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(arguments.folder or temporary)
        for name in arguments.only or CASES:
            measure(folder, n_z, name, arguments.backend, arguments.repeats)


if __name__ == "__main__":
    main()
